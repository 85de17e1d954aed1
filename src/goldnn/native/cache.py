"""The on-disk store of object code. It only saves time: whatever goes wrong with it, the code is compiled again."""

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

import platformdirs

from goldnn import files
from goldnn.errors import Error

MAX_BYTES = 256 * 2**20
_DIGEST_BYTES = hashlib.sha256().digest_size


def _folder() -> Path | None:
    """The cache's folder, unless another user could plant code in it."""
    folder = Path(os.environ.get("GOLDNN_CACHE") or platformdirs.user_cache_dir("goldnn"), "code")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)):
        return None
    return folder


def _seal(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def fetch(key: str) -> bytes | None:
    with suppress(OSError):
        if folder := _folder():
            entry = (folder / key).read_bytes()
            if entry[:_DIGEST_BYTES] == _seal(key, code := entry[_DIGEST_BYTES:]):
                return code
    return None


def keep(key: str, code: bytes) -> None:
    with suppress(OSError, Error):
        if folder := _folder():
            files.write(folder / key, _seal(key, code) + code)
            if key.endswith("00"):  # keys are hashes, so the folder is measured once in 256 writes
                trim(folder)


def trim(folder: Path, limit: int = MAX_BYTES) -> None:
    """Delete the oldest entries that do not fit."""
    entries = sorted(((entry.stat(), entry) for entry in folder.iterdir()), key=lambda pair: -pair[0].st_mtime)
    for status, entry in entries:
        if (limit := limit - status.st_size) < 0:
            entry.unlink(missing_ok=True)
