"""Watching processes, on any system."""

import time
from contextlib import suppress

import psutil


def soon(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


def has_ended(pid):
    """A process that has not is ended here, so that a failing test leaves none behind."""
    if not (ended := soon(lambda: not is_running(pid), 10)):
        psutil.Process(int(pid)).kill()
    return ended
