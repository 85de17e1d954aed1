"""How many cores this process may use. Apart from `parallel`, so that a session need not import its pools."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def allowed_cores() -> int:
    """How many cores this process may run on at one moment."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores() -> int:
    """How many it can keep busy: a container's CPU quota may pay for fewer than are allowed."""
    return math.ceil(min(allowed_cores(), _quota()))


@cache
def _quota() -> float:
    """The tightest quota, in cores, of this process's control groups."""
    quotas = [math.inf]
    for files in _quota_files():
        with suppress(OSError):
            runtime, period = " ".join(file.read_text() for file in files).split()
            if runtime.isdigit():  # no limit is "max" or "-1"
                quotas.append(int(runtime) / int(period))
    return min(quotas)


def _quota_files() -> Iterator[list[Path]]:
    """For each group that may limit this process, the files that give its runtime and its period.

    A group's ancestors limit it too. A container sees its own group at the top, whatever its path on the host.
    """
    try:
        memberships = os.fsdecode(_MEMBERSHIPS.read_bytes()).splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:  # cgroup v2
                yield [_CGROUPS / level / "cpu.max"]
            elif "cpu" in controllers.split(","):
                yield [_CGROUPS / "cpu" / level / name for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")]
