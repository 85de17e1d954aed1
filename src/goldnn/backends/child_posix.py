"""A child process and all that it starts, on Linux and macOS: a process group."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO

assert sys.platform != "win32"


class ProcessTree:
    """Runs `command`, which must call `join_tree(channel, folder)`. It ends with this process at the latest."""

    def __init__(
        self, command: Sequence[str], channel: int, folder: str, log: IO[bytes], env: Mapping[str, str]
    ) -> None:
        self.root = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=env, pass_fds=[channel], start_new_session=True
        )

    def end(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a group of zombies
            os.killpg(self.root.pid, signal.SIGKILL)
        self.root.communicate()


def join_tree(channel: int, folder: str) -> Connection:
    """The child's side. It gives the connection to the parent."""
    if os.fork() == 0:
        os.close(channel)
        _watch_parent(folder)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(channel, False)
    return Connection(channel)


def _watch_parent(folder: str) -> None:
    """Stdin closes when the parent ends, however it does. A process waits for that, as a hung runtime stops threads."""
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
