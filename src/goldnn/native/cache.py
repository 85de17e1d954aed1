"""The disk cache of object code, plans and sessions. It only saves time: if anything is amiss, the work is done again.

An entry is a file named by its key, which holds the content, and then a checksum of the key and the content. Since
entries hold machine code, they are as trusted as the program: only a folder that is the user's alone is used.
"""

import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs

from goldnn import files
from goldnn.buffers import aligned_bytes
from goldnn.errors import Error

MAX_BYTES = 512 * 2**20
MAX_ENTRY_BYTES = MAX_BYTES // 4
_BYTES_BETWEEN_TRIMS = 4 * 2**20
_DIGEST_BYTES = hashlib.sha256().digest_size
_KEY = re.compile("[0-9a-f]{64}")


def _folder() -> Path | None:
    """The cache's folder, unless it is turned off or another user could plant code in it."""
    setting = os.environ.get("GOLDNN_CACHE")
    if setting == "off":
        return None
    folder = Path(setting or platformdirs.user_cache_dir("goldnn"), "code")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    return folder if _is_private(status) else None


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "getuid"):
        return True
    others_may_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid == os.getuid() and not others_may_write


def is_on() -> bool:
    return _folder() is not None


def _checksum(key: str, content: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.digest()


def _content(entry: Path) -> memoryview | None:
    """What was kept in a file, if that file is one of ours and is whole. It is aligned, for kernels to use in place."""
    with entry.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > MAX_BYTES:
            return None
        whole = aligned_bytes(size).data
        file.readinto(whole)
    content = whole[:-_DIGEST_BYTES]
    return content if whole[-_DIGEST_BYTES:] == _checksum(entry.name, content) else None


def fetch(key: str) -> memoryview | None:
    """`key` is a SHA-256 in hexadecimal."""
    with suppress(OSError):
        if folder := _folder():
            return _content(folder / key)
    return None


def keep(key: str, content: bytes | memoryview) -> None:
    with suppress(OSError, Error):
        if len(content) <= MAX_ENTRY_BYTES and (folder := _folder()):
            with files.replacing(folder / key) as file:
                file.write(content)
                file.write(_checksum(key, content))
            if _is_time_to_trim(key, len(content)):
                trim(folder)


def _is_time_to_trim(key: str, written: int) -> bool:
    """A hash serves as a random number, so that processes need no shared count of the bytes written."""
    chance = _checksum(key, b"")[0] / 256
    return chance < written / _BYTES_BETWEEN_TRIMS


def trim(folder: Path, limit: int = MAX_BYTES) -> None:
    """Delete the oldest entries that do not fit. The folder may hold other files too, so each must prove to be ours."""
    statuses = {path: path.lstat() for path in folder.iterdir() if _KEY.fullmatch(path.name)}
    newest_first = sorted(statuses, key=lambda path: statuses[path].st_mtime, reverse=True)
    total = 0
    for path in newest_first:
        status = statuses[path]
        if not stat.S_ISREG(status.st_mode):
            continue
        total += status.st_size
        if total > limit and _content(path) is not None:
            path.unlink(missing_ok=True)
