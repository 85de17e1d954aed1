"""What a process's exit status means, on any system."""

import signal

_WINDOWS_EXCEPTIONS = range(0xC000_0000, 0xD000_0000)  # exit codes such as that of an access violation


def is_crash(status: int) -> bool:
    return status < 0 or status in _WINDOWS_EXCEPTIONS


def ending(status: int) -> str:
    """How a process ended, given its return code."""
    if status in _WINDOWS_EXCEPTIONS:
        return f"was ended by exception 0x{status:X}"
    if status >= 0:
        return f"exited with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), "a signal")
    return f"was ended by {name}"
