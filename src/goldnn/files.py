"""Reading and writing users' files: failures name the file, and nothing is left half written."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from goldnn.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def naming(path: PathLike, action: str = "read") -> Iterator[None]:
    """Turn the system's and the decoder's complaints about `path` into an InputError."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {action} it: {error.strerror or error}").at(path) from error
    except UnicodeDecodeError as error:
        raise InputError("it is not UTF-8 text", fix="save it as UTF-8").at(path) from error


def read_bytes(path: PathLike) -> bytes:
    with naming(path):
        return Path(path).read_bytes()


def read_text(path: PathLike) -> str:
    with naming(path):
        return Path(path).read_text(encoding="utf-8-sig")


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path`, and its permissions, only once it is whole."""
    with naming(path, "write"):
        if Path(path).exists() and not Path(path).is_file():
            with Path(path).open("wb") as file:  # a pipe or a device, such as /dev/null, must stay what it is
                yield file
            return
        final = Path(os.path.realpath(path))
        partial = final.parent / f".{os.urandom(8).hex()}.partial"
        make_folder(final.parent)
        try:
            with partial.open("xb") as file:
                if final.exists():
                    partial.chmod(stat.S_IMODE(final.stat().st_mode))
                yield file
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        raise InputError("it is not a folder").at(error.filename) from error


def write(path: PathLike, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)
