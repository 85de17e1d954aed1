"""Writing files whose names goldnn chooses. A command replaces only its own earlier output, unchanged since.

Each folder has a ledger of what was written there. Lines are appended to it before their files are written, so an
interrupted command leaves no file unaccounted for, and simultaneous commands need no lock.
"""

import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import groupby, starmap
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from goldnn.data.marks import bears_mark, has_witness
from goldnn.data.spool import Spool, nearest_existing
from goldnn.errors import InputError
from goldnn.files import make_folder, naming, read_bytes, write

LEDGER = ".goldnn-outputs"

_MOST_SUPERSEDED_LINES = 1000


class _Entry(NamedTuple):
    """A line of a ledger."""

    sha256: str
    command: str
    name: str
    """Percent-encoded, so that any name fits one line of ASCII."""


class _Output(NamedTuple):
    path: Path
    content: bytes
    entry: _Entry


class _Action(Enum):
    WRITE = auto()
    SET_ASIDE_AND_WRITE = auto()
    LEAVE = auto()


class _Ledger:
    def __init__(self, folder: Path) -> None:
        self._path = folder / LEDGER
        self.entries: defaultdict[str, set[_Entry]] = defaultdict(set)
        """By name."""
        self._superseded = 0
        self.exists = self._path.is_file()
        text = read_bytes(self._path).decode(errors="replace") if self.exists else ""
        for fields in (line.split("\t") for line in text.splitlines()):
            if len(fields) == len(_Entry._fields):  # a damaged line only costs the right to replace its file
                entry = _Entry(*fields)
                self.entries[entry.name].add(entry)

    def add(self, entry: _Entry) -> None:
        if entry not in self.entries.get(entry.name, ()):
            with naming(self._path, "write"):
                make_folder(self._path.parent)
                with self._path.open("ab") as file:
                    file.write(_lines([entry]))

    def supersede(self, entry: _Entry) -> None:
        """Note that the entry's file has been written, so that its earlier lines are of no more use."""
        self._superseded += len(self.entries[entry.name] - {entry})
        self.entries[entry.name] = {entry}

    def compact(self) -> None:
        """Forget what has been replaced, once that is much."""
        if self._superseded > _MOST_SUPERSEDED_LINES:
            write(self._path, _lines(entry for entries in self.entries.values() for entry in entries))


def write_outputs(command: str, files: Iterable[tuple[Path, bytes]]) -> list[Path]:
    """`stream_outputs`, for so few files that their paths can be kept and given back."""
    paths = []

    def noted(path: Path, content: bytes) -> tuple[Path, bytes]:
        paths.append(path)
        return path, content

    stream_outputs(command, starmap(noted, files))
    return paths


def stream_outputs(command: str, files: Iterable[tuple[Path, bytes]]) -> None:
    """Write each path's content, or else nothing at all if a file that is not the command's own is in the way.

    `files` may be a stream of any length. They wait on disk until the last has come, and only one folder's ledger is
    in memory at a time.
    """
    with Spool() as spool:
        for ledger, outputs in _by_folder(command, files):
            for output in outputs:
                _action(output, ledger)  # so that a refusal does not wait for the rest of the stream
                spool.append(output.path, output.content)

        # The stream may have taken hours, so what is in the way is looked at again.
        actions = iter(
            [_action(output, ledger) for ledger, outputs in _by_folder(command, spool) for output in outputs]
        )

        for ledger, outputs in _by_folder(command, spool):
            for output in outputs:
                _carry_out(next(actions), output, ledger)
            ledger.compact()


def remove_outputs(command: str, paths: Iterable[Path]) -> None:
    """Delete those that the command wrote and that are unchanged since. A folder goes when only its ledger is left."""
    for folder, files in groupby(paths, lambda path: path.parent):
        ledger = _Ledger(folder)
        with naming(folder, "write"):
            for path in files:
                if path.is_file() and not path.is_symlink():
                    entry = _Entry(_sha256(path), command, _ledger_name(path))
                    if entry in ledger.entries[entry.name]:
                        path.unlink()
            if ledger.exists and [path.name for path in folder.iterdir()] == [LEDGER]:
                (folder / LEDGER).unlink()
                folder.rmdir()


def _ledger_name(path: Path) -> str:
    return quote(os.fsencode(path.name))


def _by_folder(command: str, files: Iterable[tuple[Path, bytes]]) -> Iterator[tuple[_Ledger, Iterator[_Output]]]:
    """Each run of files that share a folder, with that folder's ledger."""

    def output(path: Path, content: bytes) -> _Output:
        entry = _Entry(hashlib.sha256(content).hexdigest(), command, _ledger_name(path))
        return _Output(path, content, entry)

    for folder, outputs in groupby(starmap(output, files), lambda each: each.path.parent):
        yield _Ledger(folder), outputs


def _action(output: _Output, ledger: _Ledger) -> _Action:
    path, _, entry = output
    if not os.path.lexists(path):
        _check_folder(path.parent)
        return _Action.WRITE
    recorded = ledger.entries[entry.name]
    present = _sha256(path) if path.is_file() else ""
    is_plain_file = path.is_file() and not path.is_symlink()
    if is_plain_file and entry._replace(sha256=present) in recorded:
        return _Action.WRITE
    if is_plain_file and not recorded and _looks_own(output, ledger):
        # Without a ledger's line, nothing tells whether it has been edited.
        if present == entry.sha256:
            return _Action.WRITE
        if not os.path.lexists(_aside(path)):
            return _Action.SET_ASIDE_AND_WRITE
    if present == entry.sha256:
        return _Action.LEAVE  # it stays the user's, as when an input is copied out under its own name
    raise _refusal(entry.command, recorded).at(path)


def _looks_own(output: _Output, ledger: _Ledger) -> bool:
    """Beside a ledger, a witness proves nothing: it would be there if the user's file had been left in place."""
    return bears_mark(output.path) or (not ledger.exists and has_witness(output.path, output.entry.command))


def _refusal(command: str, recorded: set[_Entry]) -> InputError:
    writers = {entry.command for entry in recorded}
    if command in writers:
        problem = f"it has changed since goldnn {command} wrote it"
    elif writers:
        problem = f"it is an output of goldnn {min(writers)}"
    else:
        problem = f"goldnn {command} has no record of writing it"
    return InputError(f"{problem}, so it is not replaced", fix="move it away, or choose another folder")


def _check_folder(folder: Path) -> None:
    nearest = nearest_existing(folder)
    if not nearest.is_dir():
        raise InputError("it is not a folder").at(nearest)


def _carry_out(action: _Action, output: _Output, ledger: _Ledger) -> None:
    path, content, entry = output
    if action is _Action.LEAVE:
        return
    ledger.add(entry)
    if action is _Action.SET_ASIDE_AND_WRITE:
        with naming(path, "rename"):
            path.rename(_aside(path))
        logging.getLogger(__name__).warning("%r may have been edited, and is kept as %r", str(path), _aside(path).name)
    write(path, content)
    ledger.supersede(entry)


def _aside(path: Path) -> Path:
    return path.with_name(f"{path.name}.old")


def _sha256(path: Path) -> str:
    with naming(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _lines(entries: Iterable[_Entry]) -> bytes:
    return "".join("\t".join(entry) + "\n" for entry in entries).encode()
