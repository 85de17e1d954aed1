"""Finding users' files in folders."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from goldnn.files import naming


def files_under(folder: Path, suffixes: Collection[str] = ("",)) -> list[Path]:
    """In sorted order and at any depth, through links too. Hidden files and folders are passed over."""
    return list(_walk(folder, tuple(suffixes), frozenset()))


def _walk(folder: Path, suffixes: tuple[str, ...], above: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        return
    with naming(folder), os.scandir(folder) as entries:
        members = sorted((entry.name, entry.is_dir()) for entry in entries if not entry.name.startswith("."))
    for name, is_folder in members:
        if is_folder:
            yield from _walk(folder / name, suffixes, above | {real})
        elif name.lower().endswith(suffixes):
            yield folder / name
