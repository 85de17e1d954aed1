"""Code generation: LLVM compiles IR to object code, for this process or for an exported file."""

import hashlib
from collections.abc import Mapping
from functools import cache

import llvmlite.binding as llvm

from goldnn import __version__
from goldnn.native import cache as disk
from goldnn.native.kernels import SYMBOL
from goldnn.native.linker import JIT_CODE_MODEL, LINKER, LLVM_LOCK, LoadedFunction, symbol_of
from goldnn.native.targets import Target, triple_of

_LINKED_CODE_MODEL = {"reloc": "pic", "codemodel": "small"}
"""An exported object goes through a linker, which keeps code and constants within the small model's 2 GiB."""


def new_machine(target: Target, jit: bool) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join([*(f"+{name}" for name in target.features), *target.tuning])
    family = llvm.Target.from_triple(triple_of(target))
    code_model = JIT_CODE_MODEL if jit else _LINKED_CODE_MODEL
    return family.create_target_machine(features=features, opt=2, jit=jit, **code_model)


_machine = cache(new_machine)


def _parse(text: str, target: Target, jit: bool, context: llvm.ContextRef | None = None) -> llvm.ModuleRef:
    # LLVM's global context would keep every constant that it has ever seen.
    module = llvm.parse_assembly(text, context or llvm.create_context())
    module.triple = triple_of(target)
    # It depends on `jit`: on Windows, a JIT's objects are ELF and others COFF.
    module.data_layout = str(_machine(target, jit=jit).target_data)
    return module


def assembly(text: str, target: Target) -> str:
    with LLVM_LOCK:
        return str(_machine(target, jit=False).emit_assembly(_parse(text, target, jit=False)))


def object_file(text: str, helpers: Mapping[str, str], target: Target) -> bytes:
    """A relocatable object of the function in `text`. The named functions that it calls are private to it."""
    with LLVM_LOCK:
        context = llvm.create_context()
        module = _parse(text, target, jit=False, context=context)
        for name, helper in helpers.items():
            module.link_in(_parse(helper, target, jit=False, context=context))
            module.get_function(name).linkage = "internal"
        return bytes(_machine(target, jit=False).emit_object(module))


def cache_key(text: str, target: Target) -> str:
    machine = (triple_of(target), target.features, target.tuning, JIT_CODE_MODEL)
    return hashlib.sha256(f"{__version__} {llvm.llvm_version_info} {machine}\n{text}".encode()).hexdigest()


def parse_function(text: str, key: str, target: Target) -> llvm.ModuleRef:
    """For this process, in a context of its own, and under the name that the linker looks for."""
    return _parse(text.replace(SYMBOL, symbol_of(key)), target, jit=True)


def load(text: str, target: Target) -> LoadedFunction:
    """The function that `text` defines: from this process, or else from the disk cache, or else from LLVM."""
    key = cache_key(text, target)
    with LLVM_LOCK:
        if function := LINKER.find(key):
            return function
        object_code: bytes = _machine(target, jit=True).emit_object(parse_function(text, key, target))
        disk.keep(key, object_code)
        return LINKER.link(key, object_code)
