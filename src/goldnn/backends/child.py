"""The process in which a back end runs, so that its crash or hang cannot take ours with it."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from goldnn.backends.command import ending
from goldnn.backends.protocol import Backend, DeviceError, Mishap
from goldnn.errors import InputError

_START = """
import sys
_, descriptor, folder, *sys.path[:] = sys.argv
from goldnn.backends.child import serve
serve(int(descriptor), folder)
"""
_START_SECONDS = 120.0
_QUOTED_LINES = 3


class Child:
    """The parent's side. After a crash, a hang or an interruption the child is no longer `alive`."""

    def __init__(self, backend: Backend) -> None:
        folder = tempfile.mkdtemp(prefix="goldnn-")
        self._log = Path(folder, "log")
        self._connection, theirs = Pipe()
        with theirs, self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), folder, *sys.path],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "TMPDIR": folder},  # what a killed child leaves is removed too
                start_new_session=True,
            )
        self._owner = os.getpid()
        self.close = weakref.finalize(self, _stop, self._owner, self._process, folder)
        self.ask("start", backend, _START_SECONDS)

    @property
    def alive(self) -> bool:
        return self.close.alive and self._owner == os.getpid()

    def ask(self, verb: str, argument: object, timeout: float) -> Any:
        os.truncate(self._log, 0)
        try:
            answer = self._exchange(cloudpickle.dumps((verb, argument)), timeout)
        except BaseException:
            self.close()
            raise
        if isinstance(answer, DeviceError):
            raise self._finding(answer.problem, answer.kind)
        if isinstance(answer, InputError):
            raise answer
        return answer

    def _exchange(self, request: bytes, timeout: float) -> Any:
        try:
            self._connection.send_bytes(request)
            if not self._connection.poll(timeout):
                raise self._finding(f"it gave no answer in {timeout:g} s", "hung")
            return self._connection.recv()
        except (EOFError, ConnectionError):
            raise self._finding(f"its process {ending(self._process.wait())}", "crashed") from None

    def _finding(self, problem: str, kind: Mishap) -> DeviceError:
        lines = [line.strip() for line in self._log.read_text(errors="replace").splitlines() if line.strip()]
        printed = " | ".join([line for line in lines if not line.startswith("INFO:")][-_QUOTED_LINES:])
        return DeviceError(f"{problem} (it printed: {printed})" if printed else problem, kind=kind)


def _stop(owner: int, process: "subprocess.Popen[bytes]", folder: str) -> None:
    if owner == os.getpid():
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        shutil.rmtree(folder, ignore_errors=True)


def _watch_parent(folder: str) -> None:
    """Stdin closes when the parent ends, however it does. A process waits for that, as a hung runtime stops threads."""
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def serve(descriptor: int, folder: str) -> None:
    """The child's side."""
    if os.fork() == 0:
        os.close(descriptor)
        _watch_parent(folder)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    while True:
        verb, argument = connection.recv()
        answer: object = None
        try:
            if verb == "start":
                backend = argument
            elif verb == "load":
                runner = backend.load(argument)
            else:
                answer = [np.asarray(output) for output in runner(argument)]
        except (DeviceError, InputError) as error:
            answer = error
        except Exception as error:
            reason = " ".join(str(error).split()) or type(error).__name__
            if verb == "load":
                answer = DeviceError(f"it refused the model: {reason}", kind="refused")
            else:
                answer = DeviceError(f"it failed: {reason}")
        connection.send(answer)
