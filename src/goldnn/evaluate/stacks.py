"""An array of samples in a .npy or .npz file, read some rows at a time."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from goldnn.arithmetic import Array
from goldnn.data.arrays import read_header, reading
from goldnn.errors import InputError
from goldnn.graph.limits import checked_shape


class Stack:
    """Its samples lie along the first axis. `key` names it in a .npz file."""

    def __init__(self, path: Path, key: str | None = None) -> None:
        self.path = path
        self.key = key
        with opened_array(path, key) as file:
            shape, self._is_column_major, self.dtype = read_header(file)
            if not shape or min(shape) < 1:
                raise InputError(f"its array of shape {list(shape)} has no samples")
            self.count = shape[0]
            self.shape = checked_shape(shape[1:])
        self.row_bytes = math.prod(self.shape) * self.dtype.itemsize

    def rows(self, step: int) -> Iterator[Array]:
        """`step` samples at a time, in C order and the machine's byte order."""
        read = self._scattered_rows if self._is_column_major else self._consecutive_rows
        with opened_array(self.path, self.key) as file:
            read_header(file)
            for rows in read(file, step):
                yield rows.astype(self.dtype.newbyteorder("="), order="C", copy=False)

    def _consecutive_rows(self, file: IO[bytes], step: int) -> Iterator[Array]:
        for first in range(0, self.count, step):
            count = min(step, self.count - first)
            if len(content := file.read(count * self.row_bytes)) < count * self.row_bytes:
                whole = first + len(content) // self.row_bytes
                raise InputError(f"it is cut short, after {whole:,} of its {self.count:,} samples")
            yield np.frombuffer(content, self.dtype).reshape(count, *self.shape)

    def _scattered_rows(self, file: IO[bytes], step: int) -> Iterator[Array]:
        """In column-major order each sample is spread over the whole file, so that is mapped into memory."""
        with ExitStack() as stack:
            if self.key is not None:  # an archive's member cannot be mapped
                unpacked = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(file, unpacked)
                unpacked.seek(0)
                file = unpacked
            start = file.tell()
            if file.seek(0, 2) - start < self.count * self.row_bytes:
                raise InputError(f"it is cut short of its {self.count:,} samples")
            mapped = np.memmap(file, self.dtype, "r", start, (self.count, *self.shape), order="F")
            for first in range(0, self.count, step):
                yield np.array(mapped[first : first + step], order="K")


@contextmanager
def opened_array(path: Path, key: str | None) -> Iterator[IO[bytes]]:
    with reading(path, path.suffix.lower()) as file:
        if key is None:
            yield file
            return
        with zipfile.ZipFile(file) as archive, archive.open(f"{key}.npy") as member:
            yield member


def array_keys(path: Path) -> list[str]:
    """Those of a .npz file."""
    with reading(path, ".npz") as file, zipfile.ZipFile(file) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
