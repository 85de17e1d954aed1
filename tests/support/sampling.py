"""A pytest plug-in that keeps a plain run quick. With `--thorough`, every case runs."""

import zlib
from collections import defaultdict

import pytest


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run all cases of sampled tests, and the thorough tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "sampled(count): a plain run takes so many of its cases")
    config.addinivalue_line("markers", "thorough: a plain run leaves it out")


def sample(cases, count):
    """Always the same cases, which between them have as many values of each parameter as they can."""
    rest = sorted(cases, key=lambda case: zlib.crc32(case.name.encode()))
    parameters = {case: {(name, repr(value)) for name, value in case.callspec.params.items()} for case in cases}
    chosen = []
    covered = set()
    while rest and len(chosen) < count:
        best = max(rest, key=lambda case: len(parameters[case] - covered))
        rest.remove(best)
        chosen.append(best)
        covered |= parameters[best]
    return chosen


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """A test that is asked for by name, or with -k, is never left out."""
    if config.option.thorough or config.option.keyword or any("::" in argument for argument in config.args):
        return
    left_out = {item for item in items if item.get_closest_marker("thorough")}
    sampled = defaultdict(list)
    for item in items:
        if item not in left_out and (marker := item.get_closest_marker("sampled")):
            sampled[item.function, *marker.args].append(item)
    for (_, count), cases in sampled.items():
        left_out |= {*cases} - {*sample(cases, count)}
    config.hook.pytest_deselected(items=[*left_out])
    items[:] = [item for item in items if item not in left_out]
