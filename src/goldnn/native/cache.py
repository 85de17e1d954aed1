"""The on-disk store of object code and plans. It only saves time: if anything is amiss, the work is done again."""

import hashlib
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs

from goldnn import files
from goldnn.errors import Error

MAX_BYTES = 512 * 2**20
_DIGEST_BYTES = hashlib.sha256().digest_size
_KEY = re.compile("[0-9a-f]{64}")


def _folder() -> Path | None:
    """The cache's folder, unless it is turned off or another user could plant code in it."""
    if os.environ.get("GOLDNN_CACHE") == "off":
        return None
    folder = Path(os.environ.get("GOLDNN_CACHE") or platformdirs.user_cache_dir("goldnn"), "code")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
        return None
    return folder


def _seal(key: str, content: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(key.encode())
    digest.update(content)
    return digest.digest()


def _content(entry: Path) -> memoryview | None:
    """What was kept in a file, if that file is one of ours and is whole."""
    sealed = memoryview(entry.read_bytes())
    content = sealed[_DIGEST_BYTES:]
    return content if sealed[:_DIGEST_BYTES] == _seal(entry.name, content) else None


def fetch(key: str) -> memoryview | None:
    """`key` is a SHA-256 in hexadecimal."""
    with suppress(OSError):
        if folder := _folder():
            return _content(folder / key)
    return None


def keep(key: str, content: bytes) -> None:
    with suppress(OSError, Error):
        if len(content) <= MAX_BYTES // 4 and (folder := _folder()):
            files.write(folder / key, _seal(key, content) + content)
            # By the luck of a hash, the folder is measured about once for every 4 MiB written.
            if _seal(key, b"")[0] * 2**14 < len(content):
                trim(folder)


def trim(folder: Path, limit: int = MAX_BYTES) -> None:
    """Delete the oldest entries that do not fit. The folder may hold other files too, so each must prove to be ours."""
    statuses = {path: path.lstat() for path in folder.iterdir() if _KEY.fullmatch(path.name)}
    for path in sorted(statuses, key=lambda path: statuses[path].st_mtime, reverse=True):
        if not stat.S_ISREG(statuses[path].st_mode):
            continue
        limit -= statuses[path].st_size
        if limit < 0 and statuses[path].st_size <= MAX_BYTES and _content(path) is not None:
            path.unlink(missing_ok=True)
