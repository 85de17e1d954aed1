"""Files that wait to be written, kept on the disk that they are bound for."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from goldnn.files import naming

_MOST_BYTES_IN_MEMORY = 2**20


class Spool(ExitStack):
    """Paths with their contents, in one temporary file that has no name. It can be read any number of times."""

    def __init__(self) -> None:
        super().__init__()
        self._file: IO[bytes] | None = None

    def append(self, path: Path, content: bytes) -> None:
        with naming(path, "write"):
            if self._file is None:
                # The system's own temporary folder is often in memory.
                folder = str(nearest_existing(path.parent))
                self._file = self.enter_context(SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, dir=folder))  # noqa: SIM115
            self._file.write(json.dumps([str(path), len(content)]).encode() + b"\n")
            self._file.write(content)

    def __iter__(self) -> Iterator[tuple[Path, bytes]]:
        if self._file is None:
            return
        self._file.seek(0)
        while header := self._file.readline():
            name, size = json.loads(header)
            yield Path(name), self._file.read(size)


def nearest_existing(path: Path) -> Path:
    """The path itself, or the nearest of its parents that exists."""
    return next(filter(os.path.lexists, [path, *path.parents]), path)
