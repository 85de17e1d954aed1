"""Compiling kernels on other cores while the next nodes are lowered, which hides most of LLVM's time."""

import ctypes
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import NamedTuple, Self

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from goldnn.cores import usable_cores
from goldnn.native import cache as disk
from goldnn.native.code import cache_key, load, new_machine, parse_function
from goldnn.native.linker import LINKER, LLVM_LOCK, LoadedFunction
from goldnn.native.targets import Target

_MAX_LANES = 3
"""Lowering cannot keep more threads busy."""
_LOCKS = [threading.Lock() for _ in range(_MAX_LANES)]
_AS_OBJECT = 1

for _lock in _LOCKS if hasattr(os, "register_at_fork") else ():  # as for `LLVM_LOCK`
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Lane(NamedTuple):
    """A target machine, which one thread may use at a time."""

    lock: "threading.Lock"
    machine: llvm.TargetMachine


@cache
def _lane(target: Target, number: int) -> _Lane:
    return _Lane(_LOCKS[number], new_machine(target, jit=True))


def _emit(module: llvm.ModuleRef, idle: SimpleQueue[_Lane]) -> object:
    """LLVM's buffer of object code, or null. It is one foreign call, since each has to wait for the GIL afterwards."""
    # llvmlite lets one thread into LLVM at a time. That is needless for one with its own context and machine.
    emit_unlocked = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
    lane = idle.get()
    try:
        with lane.lock, ffi.OutputString() as error:
            return emit_unlocked(lane.machine, module, _AS_OBJECT, error)
    finally:
        idle.put(lane)


class _Job(NamedTuple):
    key: str
    module: llvm.ModuleRef
    """Held here, so that the thread which made it frees it."""
    buffer: Future[object]


class Loader:
    """Loads the functions of one graph, by their texts. Those that it has been told of in time are ready by then."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._loaded: dict[str, LoadedFunction] = {}
        self._jobs: dict[str, _Job] = {}
        lanes = min(usable_cores(), _MAX_LANES)
        self._executor = ThreadPoolExecutor(lanes, "goldnn compiler") if lanes > 1 else None
        self._idle: SimpleQueue[_Lane] = SimpleQueue()
        self._unused_lanes = [*range(lanes)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
        self._link_finished()

    def expect(self, text: str) -> None:
        if not (self._executor and text) or text in self._loaded or text in self._jobs:
            return
        self._link_finished()
        key = cache_key(text, self._target)
        if function := LINKER.find(key):
            self._loaded[text] = function
            return
        with LLVM_LOCK:
            module = parse_function(text, key, self._target)
            if self._unused_lanes:
                self._idle.put(_lane(self._target, self._unused_lanes.pop()))
        with suppress(RuntimeError):  # no thread can be started, so `load` does the work
            self._jobs[text] = _Job(key, module, self._executor.submit(_emit, module, self._idle))

    def load(self, text: str, target: Target) -> LoadedFunction:
        if text in self._jobs:
            self._link(text)
        return self._loaded.get(text) or load(text, target)

    def _link_finished(self) -> None:
        for text, job in [*self._jobs.items()]:
            if job.buffer.done() and not job.buffer.cancelled():
                self._link(text)

    def _link(self, text: str) -> None:
        """If LLVM has failed, `load` tries again and raises its error."""
        job = self._jobs.pop(text)
        if buffer := job.buffer.result():
            object_code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
            ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
            disk.keep(job.key, object_code)
            self._loaded[text] = LINKER.link(job.key, object_code)
