"""Linking object code into this process, with LLVM's JIT. A function is known by its key in the disk cache."""

import ctypes
import os
import threading
from typing import NamedTuple

import llvmlite.binding as llvm

from goldnn.native import cache as disk

FUNCTIONS_PER_LIBRARY = 256

# In this process, a function, its constants and what it calls may lie any distance apart, which LLVM's own model for
# JITs allows.
JIT_CODE_MODEL = {"reloc": "default", "codemodel": "jitdefault"}

LLVM_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of another thread's work
    os.register_at_fork(before=LLVM_LOCK.acquire, after_in_parent=LLVM_LOCK.release, after_in_child=LLVM_LOCK.release)


def symbol_of(key: str) -> str:
    return f"goldnn_{key[:24]}"


class LoadedFunction(NamedTuple):
    """A function in this process. It stays there for as long as something refers to its `owner`."""

    key: str
    address: int
    owner: object


class _Library:
    """A JIT engine and the functions in it, by their keys. They can be freed only all together."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        triple = llvm.get_process_triple()
        machine = llvm.Target.from_triple(triple).create_target_machine(jit=True, **JIT_CODE_MODEL)
        empty = llvm.parse_assembly("", llvm.create_context())
        empty.triple = triple
        empty.data_layout = str(machine.target_data)
        self.engine = llvm.create_mcjit_compiler(empty, machine)
        self.addresses: dict[str, int] = {}

    def add(self, key: str, object_code: bytes) -> None:
        self.engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
        self.engine.finalize_object()
        self.addresses[key] = self.engine.get_function_address(symbol_of(key))


class _Linker:
    """Models share a library. A full one is left to those that use it, and is freed with the last of them."""

    def __init__(self) -> None:
        self._library: _Library | None = None
        self._permanent: dict[str, LoadedFunction] = {}

    def link(self, key: str, object_code: bytes) -> LoadedFunction:
        with LLVM_LOCK:
            if self._library is None or len(self._library.addresses) >= FUNCTIONS_PER_LIBRARY:
                self._library = _Library()
            if key not in self._library.addresses:
                self._library.add(key, object_code)
            return LoadedFunction(key, self._library.addresses[key], self._library)

    def find(self, key: str) -> LoadedFunction | None:
        """In this process, or else in the disk cache."""
        with LLVM_LOCK:
            if key in self._permanent:
                return self._permanent[key]
            if self._library and key in self._library.addresses:
                return LoadedFunction(key, self._library.addresses[key], self._library)
            object_code = disk.fetch(key)
            return None if object_code is None else self.link(key, bytes(object_code))

    def permanent_address(self, function: LoadedFunction) -> int:
        """That of a copy which is never freed: idle workers may be in theirs while the interpreter exits."""
        with LLVM_LOCK:
            if function.key not in self._permanent:
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(function.owner))
                self._permanent[function.key] = function
            return self._permanent[function.key].address


LINKER = _Linker()
