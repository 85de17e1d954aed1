"""Data sets, read a batch at a time so that memory does not grow with their size."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from goldnn.arithmetic import Array
from goldnn.data import read_array
from goldnn.data.arrays import parse_array
from goldnn.data.folders import files_under
from goldnn.data.image_names import has_image_name
from goldnn.data.inputs import archive_keys
from goldnn.data.text import read_numbers
from goldnn.errors import InputError, located
from goldnn.evaluate.classes import Classes
from goldnn.evaluate.stacks import Stack, array_keys, opened_array
from goldnn.evaluate.tables import read_table
from goldnn.files import naming
from goldnn.session import Session

TABLE_SUFFIXES = (".csv", ".tsv")

_IMAGES_PER_BATCH = 16
_ROWS_PER_BATCH = 256
_BYTES_PER_BATCH = 2**21
_SHOWN_KEYS = 8


class Batch(NamedTuple):
    first: int
    """The number of its first sample."""
    names: Sequence[str]
    labels: Sequence[int | None]
    columns: Sequence[Array | Sequence[Path]]
    """For each of the model's inputs, an entry for each sample."""

    @property
    def contents(self) -> list[tuple[Any, ...]]:
        """For each sample, an entry for each input."""
        return list(zip(*self.columns, strict=True))


class Images:
    """A folder's images, or those that a table lists. They have no labels until `read_labels`."""

    def __init__(self, folder: Path, table: Path | None = None) -> None:
        self.folder = folder
        members = files_under(folder)
        self._found = [path.relative_to(folder).as_posix() for path in members if has_image_name(path)]
        self._other_endings = Counter(path.suffix.lower() for path in members if not has_image_name(path))
        self._table = table
        self._words = self._listed(table)
        self._numbers: dict[str, int] = {}
        self.note = "none"
        """Where the labels come from."""

    def read_labels(self, classes: Classes, truth: Path | None = None) -> None:
        """From a table, which then decides the samples, or else from the sub-folders that they are in."""
        usual = self.folder / "labels.csv"
        table = truth or self._table or (usual if usual.is_file() else None)
        words = self._words if table == self._table else self._listed(table)
        with located(table or self.folder):
            self._numbers, how = classes.numbered(set(words.values()) - {""})
        self._table = table
        self._words = words
        self.note = f"{how}, from {table or 'the sub-folders'}" if self._numbers else "none"
        if unlisted := len(set(self._found) - words.keys()):
            self.note += f", which leaves out {unlisted:,} of the folder's images"

    def _listed(self, table: Path | None) -> dict[str, str]:
        """Each sample's name, with the word that is its label."""
        if table:
            return _matched(read_table(table), self._found)
        if not self._found:
            raise InputError("it has no images", fix="they are known by their endings, such as .jpg").at(self.folder)
        return {name: _sub_folder(name) for name in self._found}

    @property
    def passed_over(self) -> Counter[str]:
        """How many of the folder's files are not named as images, by their endings."""
        # A table names every sample. Without one, an image with an unknown ending must not go unnoticed.
        return Counter() if self._table else self._other_endings

    @property
    def files(self) -> list[Path]:
        return [*filter(None, [self._table]), *(self.folder / name for name in self._words)]

    def __len__(self) -> int:
        return len(self._words)

    def batches(self) -> Iterator[Batch]:
        folder = self.folder.absolute()
        every_name = list(self._words)
        for first in range(0, len(self), _IMAGES_PER_BATCH):
            names = every_name[first : first + _IMAGES_PER_BATCH]
            labels = [self._numbers.get(self._words[name]) for name in names]
            yield Batch(first, names, labels, [[folder / name for name in names]])


def _sub_folder(name: str) -> str:
    return name.partition("/")[0] if "/" in name else ""


def _matched(labels: dict[str, str], found: Sequence[str]) -> dict[str, str]:
    """A table that was made on a disk that ignores case still finds its files."""
    exact = set(found)
    folded = {name.casefold(): name for name in found}
    return {name if name in exact else folded.get(name.casefold(), name): label for name, label in labels.items()}


class Arrays:
    """A stack of samples for each of a model's inputs. They have no labels until `read_labels`."""

    def __init__(self, path: Path, session: Session) -> None:
        self.path = path
        self.passed_over = Counter[str]()
        self.files = [path]
        self.note = "none"
        self._labels: Array | None = None
        self._keys = array_keys(path) if path.suffix.lower() == ".npz" else None
        with located(path):
            self.stacks = [Stack(path, key) for key in _input_keys(self._keys, session)]
            if len({stack.count for stack in self.stacks}) > 1:
                counts = ", ".join(f"{stack.count:,} in {stack.key!r}" for stack in self.stacks)
                raise InputError(f"its arrays differ in their numbers of samples: {counts}")

    def read_labels(self, classes: Classes, truth: Path | None = None) -> None:
        """From the file `truth`, or else from a .npz file's array `labels`."""
        spare_keys = set(self._keys or ()) - {stack.key for stack in self.stacks}
        if truth:
            labels = read_array(truth) if truth.suffix.lower() == ".npy" else read_numbers(truth)
            self.files.append(truth)
        elif "labels" in spare_keys:
            with opened_array(self.path, "labels") as file:
                labels = parse_array(file)
        else:
            return
        with located(truth or self.path):
            self._labels = classes.from_array(labels, len(self))
        self.note = f"class numbers, from {truth or self.path}"

    def __len__(self) -> int:
        return self.stacks[0].count

    def batches(self) -> Iterator[Batch]:
        sample_bytes = sum(stack.row_bytes for stack in self.stacks)
        step = max(1, min(_ROWS_PER_BATCH, _BYTES_PER_BATCH // sample_bytes))
        for number, columns in enumerate(zip(*(stack.rows(step) for stack in self.stacks), strict=True)):
            first = number * step
            count = len(columns[0])
            labels = [None] * count if self._labels is None else self._labels[first : first + count].tolist()
            yield Batch(first, [""] * count, labels, columns)


def _input_keys(keys: Sequence[str] | None, session: Session) -> Sequence[str | None]:
    """Which of a .npz file's arrays each input takes. A .npy file has no keys."""
    if keys is None:
        _require_one_input(session, "a .npy file holds")
        return [None]
    has_one_input = len(session.inputs) == 1
    if has_one_input and "inputs" in keys:
        return ["inputs"]
    chosen = []
    for port in session.inputs:
        key = next((key for key in archive_keys(session.graph, port) if key in keys), None)
        if key is None:
            lack = f"it has no array {'inputs' if has_one_input else port.name!r}, only {keys[:_SHOWN_KEYS]}"
            raise InputError(lack, "use np.savez(f, inputs=x, labels=y)" if has_one_input else _how_to_stack(session))
        chosen.append(key)
    return chosen


def _require_one_input(session: Session, holder: str) -> None:
    if len(session.inputs) > 1:
        raise InputError(f"the model has {len(session.inputs)} inputs, and {holder} one", _how_to_stack(session))


def _how_to_stack(session: Session) -> str:
    return f"give a .npz file with an array of samples for each of {[port.name for port in session.inputs]}"


Dataset: TypeAlias = Images | Arrays


def open_dataset(path: Path, session: Session) -> Dataset:
    """Samples for the inputs of `session`."""
    with naming(path):
        path.stat()
    suffix = path.suffix.lower()
    if not session.inputs:
        raise InputError("it has no inputs to give samples to").at(session.graph.name)
    if path.is_dir() or suffix in TABLE_SUFFIXES:
        with located(path):
            _require_one_input(session, "an image is only")
        return Images(path) if path.is_dir() else Images(path.parent, path)
    if suffix in (".npy", ".npz"):
        return Arrays(path, session)
    raise InputError("it is no data set", fix="give a folder of images, a CSV of them, or a .npy or .npz file").at(path)
