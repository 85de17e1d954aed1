"""Finding and reading a device's dumps: plain files, and those that QNN, Polygraphy and RKNN write."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from goldnn.data import polygraphy, rknn
from goldnn.data.arrays import read_archive, read_array
from goldnn.data.dumps import Dump
from goldnn.data.folders import files_under
from goldnn.data.hex_text import HexWords
from goldnn.data.text import TEXT_SUFFIXES, read_tensor_text
from goldnn.errors import InputError
from goldnn.files import PathLike, read_bytes

RAW_SUFFIXES = frozenset({".bin", ".raw", ".dat"})
DUMP_SUFFIXES = RAW_SUFFIXES | TEXT_SUFFIXES | {".npy"}

Dumps: TypeAlias = PathLike | Mapping[int, ArrayLike] | Mapping[str, ArrayLike] | Mapping[int | str, ArrayLike]

_QNN_FILE = re.compile(r".*/Result_[0-9]+/(?P<tensor>.+?)(?P<native>_native)?\.raw")


def dump_files(path: Path) -> list[Path]:
    """The file itself, or those in a folder and below it that are named like dumps and not hidden."""
    if not path.is_dir():
        return [path]
    files = files_under(path, DUMP_SUFFIXES)
    files += filter(polygraphy.is_saved_by_polygraphy, files_under(path, [polygraphy.SUFFIX]))
    if not files:
        raise InputError(f"it holds no {', '.join(sorted(DUMP_SUFFIXES))} files").at(path)
    return files


def read_dumps(source: Dumps) -> list[Dump]:
    """From a mapping, a .npz file, one dump file, or a folder of them."""
    if isinstance(source, Mapping):
        return [_from_array(key, array) for key, array in source.items()]
    path = Path(source)
    if path.is_dir():
        return _read_folder(path)
    if path.suffix.lower() == ".npz":
        return read_dumps(read_archive(path))
    if path.suffix.lower() == polygraphy.SUFFIX:
        return list(_from_polygraphy([path]))
    dump = _read_file(path.parent, path)
    if dump.error:
        raise dump.error
    return [dump]


def _read_folder(folder: Path) -> list[Dump]:
    if table := rknn.table_for(folder):
        return _from_rknn(folder, rknn.names_by_file(table))
    files = dump_files(folder)
    saved = [file for file in files if file.suffix.lower() == polygraphy.SUFFIX]
    dumps = [_read_file(folder, file) for file in files if file.suffix.lower() != polygraphy.SUFFIX]
    return [*sorted(dumps, key=lambda dump: (dump.numbers_in_name, dump.name)), *_from_polygraphy(saved)]


def _from_rknn(folder: Path, names: Mapping[str, str]) -> list[Dump]:
    """A .npy file stands for the text of the same name, which has fewer digits."""
    files = sorted(dump_files(rknn.device_folder(folder)), key=lambda file: file.suffix == ".npy")
    by_stem = {file.stem: file for file in files}
    return [replace(_read_file(folder, file), tensor_name=names.get(stem, stem)) for stem, file in by_stem.items()]


def _from_polygraphy(files: Sequence[Path]) -> Iterator[Dump]:
    """Each further array of one name is the next run's, be the runs in one file or in several."""
    by_name: dict[str, list[Dump]] = {}
    for file in files:
        for iteration in polygraphy.read_iterations(file):
            for name, array in iteration.items():
                by_name.setdefault(name, []).append(replace(_from_array(name, array), tensor_name=name))
    is_sequence = any(len(dumps) > 1 for dumps in by_name.values())
    for name, dumps in by_name.items():
        for run, dump in enumerate(dumps):
            yield replace(dump, name=f"run{run}/{name}", stem=f"run{run}/{name}") if is_sequence else dump


def _from_array(key: object, values: ArrayLike) -> Dump:
    array = np.asarray(values)
    if array.dtype.kind not in "biufc":
        raise InputError(f"the dump {key!r} holds {array.dtype} values, not numbers")
    return Dump(str(key), str(key), "array", array, is_index=isinstance(key, int | np.integer))


def _from_hex(name: str, stem: str, words: HexWords) -> Dump:
    content = words.content if words.unknown is None else np.ma.array(words.content, mask=words.unknown)
    return Dump(name, stem, "hex", content.reshape(-1), word_digits=words.digits, first_unknown=words.first_unknown)


def _from_raw(name: str, stem: str, path: Path) -> Dump:
    dump = Dump(name, stem, "raw", np.frombuffer(read_bytes(path), np.uint8))
    if qnn := _QNN_FILE.fullmatch(path.absolute().as_posix()):
        return replace(dump, tensor_name=qnn["tensor"], is_native=bool(qnn["native"]))
    return dump


def _read_file(folder: Path, path: Path) -> Dump:
    """A folder may hold logs too, so whether an unreadable file matters is decided when it is matched."""
    name = path.relative_to(folder)
    suffix = name.suffix.lower()
    names = (name.as_posix(), name.with_suffix("").as_posix())
    try:
        if suffix == ".npy":
            return Dump(*names, "array", read_array(path))
        if suffix in TEXT_SUFFIXES:
            written = read_tensor_text(path)
            if isinstance(written, HexWords):
                return _from_hex(*names, written)
            return Dump(*names, "text", written)
        return _from_raw(*names, path)
    except InputError as error:
        return Dump(*names, "unreadable", np.empty(0), error)
