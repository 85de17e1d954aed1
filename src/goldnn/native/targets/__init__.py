"""The CPUs that code is generated for, and the choice among them."""

import llvmlite.binding as llvm

from goldnn.errors import InputError
from goldnn.native.host import forced_target, host_cpu
from goldnn.native.targets.arm import ARM_TARGETS
from goldnn.native.targets.generic import FLOATS, Dot, Target
from goldnn.native.targets.x86 import X86_TARGETS

__all__ = ["FLOATS", "TARGETS", "Dot", "Target", "host_target", "named_target", "runs_here", "triple_of"]

TARGETS = {target.name: target for target in (*X86_TARGETS, *ARM_TARGETS, Target("generic"))}
"""The best of each architecture comes first."""


def named_target(name: str) -> Target:
    if name not in TARGETS:
        raise InputError(f"there is no target {name!r}", fix=f"use one of {', '.join(TARGETS)}")
    return TARGETS[name]


def triple_of(target: Target) -> str:
    """This system's triple, or Linux's for another architecture."""
    architecture, _ = host_cpu()
    if target.architecture in ("", architecture):
        return str(llvm.get_process_triple())
    return f"{target.architecture}-unknown-linux-gnu"


def runs_here(target: Target) -> bool:
    architecture, features = host_cpu()
    return target.architecture in ("", architecture) and features.issuperset(target.features)


def host_target() -> Target:
    """The best target for this CPU, unless GOLDNN_TARGET names another."""
    usable = [target for target in TARGETS.values() if runs_here(target)]
    name = forced_target()
    if not name:
        return usable[0]
    if named_target(name) not in usable:
        choices = ", ".join(target.name for target in usable)
        raise InputError(f"GOLDNN_TARGET is {name}, which this CPU cannot run", fix=f"use one of {choices}")
    return TARGETS[name]
