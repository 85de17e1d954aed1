"""Code generation and loading: LLVM compiles IR to object code, and its JIT links that into this process."""

import ctypes
import hashlib
import os
import threading
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from goldnn import __version__
from goldnn.native import cache as disk
from goldnn.native.kernels import SYMBOL
from goldnn.native.targets import Target, triple_of

FUNCTIONS_PER_LIBRARY = 256

# In this process, a function, its constants and what it calls may lie any distance apart, which LLVM's own model for
# JITs allows. An exported object goes through a linker, which keeps them within the small model's 2 GiB.
JIT_CODE_MODEL = {"reloc": "default", "codemodel": "jitdefault"}
_LINKED_CODE_MODEL = {"reloc": "pic", "codemodel": "small"}

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of another thread's work
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _new_machine(target: Target, jit: bool) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join([*(f"+{name}" for name in target.features), *target.tuning])
    family = llvm.Target.from_triple(triple_of(target))
    code_model = JIT_CODE_MODEL if jit else _LINKED_CODE_MODEL
    return family.create_target_machine(features=features, opt=2, jit=jit, **code_model)


_machine = cache(_new_machine)


def _parse(text: str, target: Target, jit: bool, context: llvm.ContextRef | None = None) -> llvm.ModuleRef:
    # LLVM's global context would keep every constant that it has ever seen.
    module = llvm.parse_assembly(text, context or llvm.create_context())
    module.triple = triple_of(target)
    # It depends on `jit`: on Windows, a JIT's objects are ELF and others COFF.
    module.data_layout = str(_machine(target, jit=jit).target_data)
    return module


def assembly(text: str, target: Target) -> str:
    with _lock:
        return str(_machine(target, jit=False).emit_assembly(_parse(text, target, jit=False)))


def object_file(text: str, helpers: Mapping[str, str], target: Target) -> bytes:
    """A relocatable object of the function in `text`. The named functions that it calls are private to it."""
    with _lock:
        context = llvm.create_context()
        module = _parse(text, target, jit=False, context=context)
        for name, helper in helpers.items():
            module.link_in(_parse(helper, target, jit=False, context=context))
            module.get_function(name).linkage = "internal"
        return bytes(_machine(target, jit=False).emit_object(module))


class LoadedFunction(NamedTuple):
    """A function in this process. It stays there for as long as something refers to its `owner`."""

    address: int
    owner: object


class _Library:
    """A JIT engine and the functions in it, by their keys. They can be freed only all together."""

    def __init__(self, target: Target) -> None:
        self.addresses: dict[str, int] = {}
        self.engine = llvm.create_mcjit_compiler(_parse("", target, jit=True), _new_machine(target, jit=True))

    def add(self, key: str, symbol: str, object_code: bytes) -> None:
        self.engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        self.engine.finalize_object()
        self.addresses[key] = self.engine.get_function_address(symbol)

    def has_room_for(self, key: str) -> bool:
        return key in self.addresses or len(self.addresses) < FUNCTIONS_PER_LIBRARY


_libraries: dict[Target, _Library] = {}


def _cache_key(text: str, target: Target) -> str:
    machine = (triple_of(target), target.features, target.tuning, JIT_CODE_MODEL)
    return hashlib.sha256(f"{__version__} {llvm.llvm_version_info} {machine}\n{text}".encode()).hexdigest()


def _object_code(key: str, text: str, target: Target) -> bytes:
    if cached := disk.fetch(key):
        return bytes(cached)
    module = _parse(text, target, jit=True)
    compiled: bytes = _machine(target, jit=True).emit_object(module)
    disk.keep(key, compiled)
    return compiled


def load(text: str, target: Target) -> LoadedFunction:
    """The function that `text` defines: from this process, or else from the disk cache, or else from LLVM."""
    key = _cache_key(text, target)
    with _lock:
        library = _libraries.get(target)
        # Models share a library. A full one is left to those that use it, and is freed with the last of them.
        if library is None or not library.has_room_for(key):
            library = _libraries[target] = _Library(target)
        if key not in library.addresses:
            symbol = f"goldnn_{key[:24]}"
            library.add(key, symbol, _object_code(key, text.replace(SYMBOL, symbol), target))
        return LoadedFunction(library.addresses[key], library)


def load_for_good(text: str, target: Target) -> int:
    """The address of a function that is never freed: idle workers may be in theirs while the interpreter exits."""
    code = load(text, target)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code.owner))
    return code.address
