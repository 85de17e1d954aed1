"""The snapshot that RKNN's `accuracy_analysis` leaves.

map_name_to_file.txt    a table of each tensor's name and file
golden/                 what the float model gives
simulator/, runtime/    what the simulator and the board give, each as .txt and as .npy
"""

from pathlib import Path, PurePosixPath

from goldnn.errors import InputError
from goldnn.files import read_text

NAME_TABLE = "map_name_to_file.txt"
_DEVICE_FOLDERS = ("runtime", "simulator")
_NPY_FOLDER = "npy"


def table_for(folder: Path) -> Path | None:
    """The table of names, if the folder is a snapshot or a part of one."""
    stage = folder.absolute().parent if folder.name == _NPY_FOLDER else folder.absolute()
    return next((table for table in (stage / NAME_TABLE, stage.parent / NAME_TABLE) if table.is_file()), None)


def device_folder(folder: Path) -> Path:
    """Of a whole snapshot, the board's results, or else the simulator's. Any other folder is taken as it is."""
    if not (folder / NAME_TABLE).is_file():
        return folder
    for name in _DEVICE_FOLDERS:
        if (folder / name).is_dir():
            return folder / name
    raise InputError(f"this RKNN snapshot has no folder {' or '.join(_DEVICE_FOLDERS)}").at(folder)


def names_by_file(table: Path) -> dict[str, str]:
    """Tensors' names, by their files' names without the ending. The heading is a row too, which no file matches."""
    rows = (line.strip().rsplit(maxsplit=1) for line in read_text(table).splitlines())
    return {PurePosixPath(row[1]).stem: row[0] for row in rows if len(row) == 2}
