"""A child process and all that it starts, on Windows: a job object.

Only the parent holds the job open, and the system ends a job's processes when its last handle closes.
"""

import ctypes
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from ctypes import wintypes
from multiprocessing import connection
from pathlib import Path
from typing import IO

assert sys.platform == "win32"

_EXTENDED_LIMIT_INFORMATION = 9
_DIE_ON_UNHANDLED_EXCEPTION = 0x400  # a crash would otherwise wait for someone to close its dialog
_KILL_ON_JOB_CLOSE = 0x2000
_ASSIGN_PROCESS_RIGHT = 0x1

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)


class _ExtendedLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION on 64-bit Windows. Only the flags are used."""

    _fields_ = (("time_limits", ctypes.c_int64 * 2), ("flags", wintypes.DWORD), ("other_limits", ctypes.c_uint64 * 15))


def _call(name: str, *arguments: object) -> wintypes.HANDLE:
    """Call a function that gives a handle or a truth value, and zero if it fails."""
    if not (result := getattr(_kernel32, name)(*arguments)):
        raise ctypes.WinError(ctypes.get_last_error())
    return wintypes.HANDLE(result)  # a handle has 32 significant bits


class ProcessTree:
    """Runs `command`, which must call `join_tree(channel, folder)`. It ends with this process at the latest."""

    def __init__(
        self, command: Sequence[str], channel: int, folder: str, log: IO[bytes], env: Mapping[str, str]
    ) -> None:
        self._job = _call("CreateJobObjectW", None, Path(folder).name)
        limits = _ExtendedLimits(flags=_KILL_ON_JOB_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION)
        _call(
            "SetInformationJobObject",
            self._job,
            _EXTENDED_LIMIT_INFORMATION,
            ctypes.byref(limits),
            ctypes.sizeof(limits),
        )
        os.set_handle_inheritable(channel, True)
        self.root = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=env,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [channel]}),
            creationflags=subprocess.CREATE_NO_WINDOW,
        )

    def end(self) -> None:
        _call("CloseHandle", self._job)
        self.root.kill()  # it may not have joined the job yet
        self.root.wait()


def join_tree(channel: int, folder: str) -> connection.PipeConnection:
    """The child's side. It gives the connection to the parent.

    The child joins the job by name, since the process that the parent started may be a virtual environment's launcher.
    """
    job = _call("OpenJobObjectW", _ASSIGN_PROCESS_RIGHT, False, Path(folder).name)
    _call("AssignProcessToJobObject", job, _call("GetCurrentProcess"))
    _call("CloseHandle", job)
    os.set_handle_inheritable(channel, False)
    return connection.PipeConnection(channel)
