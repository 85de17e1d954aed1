"""NumPy's .npy and .npz files."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from goldnn.arithmetic import Array
from goldnn.errors import Error, InputError, located
from goldnn.files import PathLike, naming, replacing
from goldnn.graph import Shape
from goldnn.graph.limits import checked_shape

_DAMAGE = (ValueError, TypeError, EOFError, SyntaxError, TokenError, RuntimeError, zipfile.BadZipFile, zlib.error)


@contextmanager
def reading(path: PathLike, kind: str) -> Iterator[IO[bytes]]:
    """Open a file of this kind. Whatever damage its parser meets becomes an InputError."""
    with naming(path), located(path), Path(path).open("rb") as file:
        try:
            yield file
        except Error:  # ours are ValueErrors too
            raise
        except _DAMAGE as error:
            raise InputError(f"it is damaged, or no {kind} file ({error})") from error


def read_header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype[Any]]:
    """The shape, whether it is column-major, and the type."""
    parse = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, column_major, dtype = parse(file)
    if dtype.kind not in "biufc":
        raise InputError(f"it holds {dtype} values", fix="save an array of numbers")
    return shape, column_major, dtype


def parse_array(file: IO[bytes]) -> Array:
    """The header is checked before any memory is spent on what it claims."""
    shape, column_major, dtype = read_header(file)
    size = math.prod(checked_shape(shape)) * dtype.itemsize
    content = file.read(size)
    if len(content) < size:
        raise InputError(f"it is cut short: {dtype} {list(shape)} needs {size:,} bytes, and it has {len(content):,}")
    array = np.frombuffer(content, dtype).reshape(shape, order="F" if column_major else "C")
    return array.astype(dtype.newbyteorder("="), order="C")


def read_array(path: PathLike) -> Array:
    with reading(path, ".npy") as file:
        return parse_array(file)


def read_archive(path: PathLike) -> dict[str, Array]:
    with reading(path, ".npz") as file, zipfile.ZipFile(file) as archive:
        return {name.removesuffix(".npy"): parse_array(archive.open(name)) for name in archive.namelist()}


def npy_bytes(array: Array) -> bytes:
    np.save(content := io.BytesIO(), array, allow_pickle=False)
    return content.getvalue()


def write_archive(path: PathLike, arrays: Mapping[str, Array]) -> None:
    """Unlike `np.savez`, this takes any key, and the same arrays always give the same bytes."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
