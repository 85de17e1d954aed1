"""Data sets, read a batch at a time so that memory does not grow with their size."""

import math
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from goldnn.arithmetic import Array
from goldnn.data import read_array
from goldnn.data.arrays import parse_array, read_header, reading
from goldnn.data.folders import files_under
from goldnn.data.image_names import has_image_name
from goldnn.data.text import read_numbers
from goldnn.errors import InputError, located
from goldnn.evaluate.classes import Classes
from goldnn.evaluate.tables import read_table
from goldnn.files import naming
from goldnn.graph.limits import checked_shape

TABLE_SUFFIXES = (".csv", ".tsv")

_IMAGES_PER_BATCH = 16
_ROWS_PER_BATCH = 256
_BYTES_PER_BATCH = 2**21


class Batch(NamedTuple):
    first: int
    """The number of its first sample."""
    names: Sequence[str]
    labels: Sequence[int | None]
    contents: Array | Sequence[Path]


class Images:
    """A folder of images. Their labels come from a table, or else from the sub-folders that they are in."""

    def __init__(self, folder: Path, table: Path | None, classes: Classes) -> None:
        self.folder = folder
        members = files_under(folder)
        found = [path.relative_to(folder).as_posix() for path in members if has_image_name(path)]
        table = table or next((path for path in [folder / "labels.csv"] if path.is_file()), None)
        words = _matched(read_table(table), found) if table else {name: _sub_folder(name) for name in found}
        # A table names every sample. Without one, an image with an unknown ending must not go unnoticed.
        self.passed_over = Counter(path.suffix.lower() for path in members if not (table or has_image_name(path)))
        """How many of the folder's files are not named as images, by their endings."""
        if not words:
            raise InputError("it has no images", fix="they are known by their endings, such as .jpg").at(folder)
        with located(table or folder):
            numbers, how = classes.numbered(set(words.values()) - {""})
        self.names = list(words)
        self.labels = [numbers.get(word) for word in words.values()]
        self.note = f"{how}, from {table or 'the sub-folders'}" if numbers else "none"
        if unlisted := len(set(found) - words.keys()):
            self.note += f", which leaves out {unlisted:,} of the folder's images"
        self.files = [*filter(None, [table]), *(folder / name for name in self.names)]

    def __len__(self) -> int:
        return len(self.names)

    def batches(self) -> Iterator[Batch]:
        folder = self.folder.absolute()
        for first in range(0, len(self), _IMAGES_PER_BATCH):
            part = slice(first, first + _IMAGES_PER_BATCH)
            yield Batch(first, self.names[part], self.labels[part], [folder / name for name in self.names[part]])


def _sub_folder(name: str) -> str:
    return name.partition("/")[0] if "/" in name else ""


def _matched(labels: dict[str, str], found: Sequence[str]) -> dict[str, str]:
    """A table that was made on a disk that ignores case still finds its files."""
    exact = set(found)
    folded = {name.casefold(): name for name in found}
    return {name if name in exact else folded.get(name.casefold(), name): label for name, label in labels.items()}


class Arrays:
    """Samples along the first axis of a .npy file, or of a .npz file's `inputs`, which may come with `labels`."""

    def __init__(self, path: Path, truth: Path | None, classes: Classes) -> None:
        self.path = path
        self.passed_over = Counter[str]()
        with self._opened() as file:
            shape, column_major, self.dtype = read_header(file)
            if not shape or min(shape) < 1:
                raise InputError(f"its array of shape {list(shape)} has no samples")
            if column_major and sum(size > 1 for size in shape) > 1:
                raise InputError("its array is in column-major order", fix="save np.ascontiguousarray(inputs)")
            self._count = shape[0]
            self.shape = checked_shape(shape[1:])
        labels = self._read_labels(truth)
        with located(truth or path):
            self.labels = None if labels is None else classes.from_array(labels, len(self))
        self.note = "none" if labels is None else f"class numbers, from {truth or path}"
        self.files = [path, *filter(None, [truth])]

    def __len__(self) -> int:
        return self._count

    def _read_labels(self, truth: Path | None) -> Array | None:
        if truth:
            return read_array(truth) if truth.suffix.lower() == ".npy" else read_numbers(truth)
        if self.path.suffix.lower() == ".npy":
            return None
        with reading(self.path, ".npz") as file, zipfile.ZipFile(file) as archive:
            return parse_array(archive.open("labels.npy")) if "labels.npy" in archive.namelist() else None

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with reading(self.path, self.path.suffix.lower()) as file:
            if self.path.suffix.lower() == ".npy":
                yield file
                return
            with zipfile.ZipFile(file) as archive:
                if "inputs.npy" not in archive.namelist():
                    keys = [name.removesuffix(".npy") for name in archive.namelist()[:8]]
                    raise InputError(
                        f"it has no array 'inputs', only {keys}", fix="use np.savez(f, inputs=x, labels=y)"
                    )
                with archive.open("inputs.npy") as member:
                    yield member

    def batches(self) -> Iterator[Batch]:
        row_bytes = math.prod(self.shape) * self.dtype.itemsize
        step = max(1, min(_ROWS_PER_BATCH, _BYTES_PER_BATCH // row_bytes))
        with self._opened() as file:
            read_header(file)
            for first in range(0, len(self), step):
                count = min(step, len(self) - first)
                if len(content := file.read(count * row_bytes)) < count * row_bytes:
                    whole = first + len(content) // row_bytes
                    raise InputError(f"it is cut short, after {whole:,} of its {len(self):,} samples")
                rows = np.frombuffer(content, self.dtype).astype(self.dtype.newbyteorder("="), copy=False)
                labels = [None] * count if self.labels is None else self.labels[first : first + count].tolist()
                yield Batch(first, [""] * count, labels, rows.reshape(count, *self.shape))


def open_dataset(path: Path, truth: Path | None, classes: Classes) -> Images | Arrays:
    with naming(path):
        path.stat()
    if path.is_dir():
        return Images(path, truth, classes)
    if path.suffix.lower() in TABLE_SUFFIXES and not truth:
        return Images(path.parent, path, classes)
    if path.suffix.lower() in (".npy", ".npz"):
        return Arrays(path, truth, classes)
    raise InputError("it is no data set", fix="give a folder of images, a CSV of them, or a .npy or .npz file").at(path)
