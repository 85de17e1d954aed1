"""Python values in the disk cache. They are pickled, and large arrays are entries of their own, which values share."""

import hashlib
import os
import pickle
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from goldnn import __version__
from goldnn.native import cache as disk

_LEAST_SHARED_BYTES = 2**16


def _source_facts(folder: str | Path) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                status = entry.stat()
                yield entry.name, status.st_size, status.st_mtime_ns
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from _source_facts(entry.path)


@cache
def _software_version() -> str:
    """Changes whenever any of our source does, even between two releases."""
    facts = __version__, np.__version__, sys.version, sorted(_source_facts(Path(__file__).parents[1]))
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def key_of(*facts: object) -> str:
    """The key of a value that follows from these facts, each of which its `repr` must tell in full."""
    return hashlib.sha256(repr((_software_version(), facts)).encode()).hexdigest()


def store(key: str, value: object) -> None:
    buffer_keys = []

    def is_kept_inside(buffer: pickle.PickleBuffer) -> bool:
        content = buffer.raw()
        if len(content) < _LEAST_SHARED_BYTES:
            return True
        buffer_keys.append(hashlib.sha256(content).hexdigest())
        disk.keep(buffer_keys[-1], content)
        return False

    if disk.is_on():
        pickled = pickle.dumps(value, protocol=5, buffer_callback=is_kept_inside)
        disk.keep(key, pickle.dumps((pickled, buffer_keys)))


def recall(key: str) -> Any:
    """None unless the value is there, and whole."""
    entry = disk.fetch(key)
    if entry is None:
        return None
    pickled, buffer_keys = pickle.loads(entry)
    buffers = [*map(disk.fetch, buffer_keys)]
    return None if None in buffers else pickle.loads(pickled, buffers=buffers)
