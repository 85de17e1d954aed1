"""From IR to object code, and from there into this process."""

import ctypes
import hashlib
import os
import threading
from collections.abc import Mapping
from functools import cache

import llvmlite.binding as llvm

from goldnn import __version__
from goldnn.native import cache as disk
from goldnn.native.kernels import SYMBOL
from goldnn.native.targets import Target, triple_of

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of another thread's work
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _new_machine(target: Target, jit: bool) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join([*(f"+{name}" for name in target.features), *target.tuning])
    family = llvm.Target.from_triple(triple_of(target))
    return family.create_target_machine(features=features, opt=2, reloc="pic", codemodel="small", jit=jit)


machine = cache(_new_machine)


def parse(text: str, target: Target) -> llvm.ModuleRef:
    module = llvm.parse_assembly(text)
    module.triple = triple_of(target)
    module.data_layout = str(machine(target, False).target_data)
    return module


def assembly(text: str, target: Target) -> str:
    with _lock:
        return str(machine(target, False).emit_assembly(parse(text, target)))


def object_file(text: str, helpers: Mapping[str, str], target: Target) -> bytes:
    """A relocatable object of the function in `text`. The named functions that it calls are private to it."""
    with _lock:
        module = parse(text, target)
        for name, helper in helpers.items():
            module.link_in(parse(helper, target))
            module.get_function(name).linkage = "internal"
        return bytes(machine(target, False).emit_object(module))


class Library:
    """The code that one target has in this process. Models share it, so it stays until the process ends."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._salt = f"{__version__} {llvm.llvm_version_info} {triple_of(target)} {target.features} {target.tuning}\n"
        self._addresses: dict[str, int] = {}
        self._engine = llvm.create_mcjit_compiler(parse("", target), _new_machine(target, True))
        # Never freed: idle workers may still be spinning in its code when the interpreter exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._engine))

    def address(self, text: str) -> int:
        """Where the function that `text` defines has been loaded."""
        key = hashlib.sha256((self._salt + text).encode()).hexdigest()
        with _lock:
            if key not in self._addresses:
                symbol = f"goldnn_{key[:24]}"
                if (code := disk.fetch(key)) is None:
                    code = machine(self._target, True).emit_object(parse(text.replace(SYMBOL, symbol), self._target))
                    disk.keep(key, code)
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
                self._engine.finalize_object()
                self._addresses[key] = self._engine.get_function_address(symbol)
            return self._addresses[key]


_libraries: dict[Target, Library] = {}


def library(target: Target) -> Library:
    with _lock:
        if target not in _libraries:
            _libraries[target] = Library(target)
        return _libraries[target]
