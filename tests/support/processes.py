"""Watching processes, on any system."""

import subprocess
import time
from contextlib import contextmanager, suppress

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


@contextmanager
def running(command, **options):
    """A process that is killed, with those that it started, if it is still running when the block ends."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                root = psutil.Process(process.pid)
                for member in [*root.children(recursive=True), root]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
