"""What this machine offers the native engine."""

import ctypes
import os
import sys
from functools import cache

import llvmlite.binding as llvm

from goldnn.cores import allowed_cores, usable_cores

MAX_THREADS = 64

_AT_HWCAP = 16
_HWCAP_ASIMDDP = 1 << 20


def thread_count(asked: int | None) -> int:
    """More threads than cores would only wait for each other."""
    return int(min(asked or usable_cores(), MAX_THREADS, allowed_cores()))


def _has_arm_dot_product() -> bool:
    """LLVM reports it neither on Linux nor on macOS."""
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDDP)
    return sys.platform == "darwin"  # every Apple Silicon Mac has it


@cache
def host_cpu() -> tuple[str, frozenset[str]]:
    """This machine's architecture, and its CPU's features."""
    architecture = llvm.get_process_triple().partition("-")[0].replace("arm64", "aarch64")
    features = {name for name, present in llvm.get_host_cpu_features().items() if present}
    if architecture == "aarch64":
        features.add("neon")
        if _has_arm_dot_product():
            features.add("dotprod")
    return architecture, frozenset(features)


def forced_target() -> str | None:
    return os.environ.get("GOLDNN_TARGET")


def host_facts(threads: int | None) -> object:
    """All that this machine decides of the code for a graph, found without importing the compiler."""
    _, features = host_cpu()
    return llvm.get_process_triple(), sorted(features), forced_target(), llvm.llvm_version_info, thread_count(threads)
