"""The files are laid out as the kernel's documentation of cgroup v1 and v2 has them."""

import os

import pytest

from goldnn import cores
from goldnn.native import thread_count

V1 = "5:cpuset:/\n4:cpu,cpuacct:/docker/3f:a\n1:name=systemd:/\n0::/\n"


def v1_quota(group, microseconds):
    return {f"cpu/{group}/cpu.cfs_quota_us": microseconds, f"cpu/{group}/cpu.cfs_period_us": 100000}


@pytest.fixture
def contain(tmp_path, monkeypatch):
    """Puts the process on 16 cores, in these control groups."""

    def arrange(memberships, files):
        for name, content in {"memberships": memberships, **files}.items():
            if content is not None:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(f"{content}".rstrip() + "\n")
        cores._quota.cache_clear()

    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    monkeypatch.setattr(cores, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    yield arrange
    cores._quota.cache_clear()


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        (None, {}, 16),
        ("0::/", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "125000 50000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/job", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "800000 100000"}, 3),
        ("0::/pod/job", {"pod/job/cpu.max": "400000 100000", "other/cpu.max": "100000 100000"}, 4),
        (V1, v1_quota(".", -1), 16),
        (V1, v1_quota(".", 200000), 2),
        (V1, v1_quota(".", -1) | v1_quota("docker/3f:a", 500000), 5),
    ],
)
def test_the_default_is_the_tightest_quota_rounded_up(contain, memberships, files, expected):
    contain(memberships, files)
    assert cores.usable_cores() == thread_count(None) == expected


def test_threads_that_are_asked_for_may_pass_the_quota_but_not_the_cores(contain):
    contain("0::/", {"cpu.max": "200000 100000"})
    assert (thread_count(4), thread_count(32)) == (4, 16)
