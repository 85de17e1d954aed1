"""The process in which a back end runs, so that its crash or hang cannot take ours with it."""

import os
import shutil
import sys
import tempfile
import weakref
from multiprocessing.connection import Pipe
from typing import IO, Any

import cloudpickle
import numpy as np

from goldnn.backends.exit_status import ending
from goldnn.backends.protocol import Backend, DeviceError, Mishap
from goldnn.errors import InputError

if sys.platform == "win32":
    from goldnn.backends.child_windows import ProcessTree, join_tree
else:
    from goldnn.backends.child_posix import ProcessTree, join_tree

_START = """
import sys
_, channel, folder, *sys.path[:] = sys.argv
from goldnn.backends.child import serve
serve(int(channel), folder)
"""
_START_SECONDS = 120.0
_QUOTED_LINES = 3


class Child:
    """The parent's side. After a crash, a hang or an interruption the child is no longer `alive`."""

    def __init__(self, backend: Backend) -> None:
        try:
            pickled = cloudpickle.dumps(backend)
        except Exception as error:  # pickling runs the object's own code
            raise _unmovable(error) from error
        folder = tempfile.mkdtemp(prefix="goldnn-")
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (_stop closes it)
        # What a killed child leaves in its temporary folder is removed too.
        env = {**os.environ, "TMPDIR": folder, "TEMP": folder, "TMP": folder, "PYTHONIOENCODING": "utf-8"}
        self._connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-u", "-c", _START, str(theirs.fileno()), folder, *sys.path]
            self._tree = ProcessTree(command, theirs.fileno(), folder, self._log, env)
        self._owner = os.getpid()
        self.close = weakref.finalize(self, _stop, self._owner, self._tree, self._log, folder)
        self.ask("start", pickled, _START_SECONDS)

    @property
    def alive(self) -> bool:
        return self.close.alive and self._owner == os.getpid()

    def ask(self, verb: str, argument: object, timeout: float) -> Any:
        self._log.seek(0)  # the child shares this position
        self._log.truncate()
        try:
            answer = self._exchange(cloudpickle.dumps((verb, argument)), timeout)
        except BaseException:
            self.close()
            raise
        if isinstance(answer, DeviceError):
            raise self._finding(answer.problem, answer.kind, answer.fix)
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
            raise self._finding(f"its process {ending(self._tree.root.wait())}", "crashed") from None

    def _finding(self, problem: str, kind: Mishap, fix: str = "") -> DeviceError:
        self._log.seek(0)
        lines = [line.strip() for line in self._log.read().decode(errors="replace").splitlines() if line.strip()]
        printed = " | ".join([line for line in lines if not line.startswith("INFO:")][-_QUOTED_LINES:])
        return DeviceError(f"{problem} (it printed: {printed})" if printed else problem, fix, kind)


def _unmovable(error: Exception) -> InputError:
    return InputError(
        f"the back end cannot be copied into its own process: {error}",
        fix="define it in a module that can be imported, and connect to hardware in its method load",
    )


def _stop(owner: int, tree: ProcessTree, log: IO[bytes], folder: str) -> None:
    if owner == os.getpid():
        tree.end()
        log.close()
        shutil.rmtree(folder, ignore_errors=True)


def serve(channel: int, folder: str) -> None:
    """The child's side."""
    connection = join_tree(channel, folder)
    while True:
        verb, argument = connection.recv()
        answer: object = None
        try:
            if verb == "start":
                backend = cloudpickle.loads(argument)
            elif verb == "load":
                runner: Any = None  # the last model gives up its memory and its hardware first
                runner = backend.load(argument)
            elif verb == "sequence":
                answer = [[np.asarray(output) for output in outputs] for outputs in backend.run_sequence(*argument)]
            else:
                answer = [np.asarray(output) for output in runner(argument)]
        except (DeviceError, InputError) as error:
            answer = error
        except Exception as error:
            reason = " ".join(str(error).split()) or type(error).__name__
            if verb == "start":
                answer = _unmovable(error)
            elif verb == "load":
                answer = DeviceError(f"it refused the model: {reason}", kind="refused")
            else:
                answer = DeviceError(f"it failed: {reason}")
        connection.send(answer)
