"""Machine code that earlier processes compiled. Whatever goes wrong here, the code is only compiled again."""

import contextlib
import functools
import hashlib
import os
import stat
import tempfile
from pathlib import Path

FILES_KEPT = 4096  # of about 10 kB each
DIGEST_BYTES = hashlib.sha256().digest_size


@functools.cache
def _folder() -> Path | None:
    """None if caching is off, or if anyone but this user could put code there."""
    chosen = os.environ.get("TTML_CACHE", "").strip()
    if chosen.lower() == "off":
        return None
    try:
        folder = Path(chosen or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ttml" / "code"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    shared = os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
    return None if shared else folder.resolve()


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    if folder := _folder():
        with contextlib.suppress(OSError):
            held = (folder / f"{key}.o").read_bytes()
            if held[:DIGEST_BYTES] == _digest(key, held[DIGEST_BYTES:]):
                return held[DIGEST_BYTES:]
    return None


@functools.cache
def _prune(folder: Path) -> None:
    for path in sorted(folder.iterdir(), key=os.path.getmtime)[:-FILES_KEPT]:
        path.unlink()


def write(key: str, code: bytes) -> None:
    if folder := _folder():
        with contextlib.suppress(OSError):
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(_digest(key, code) + code)
            os.replace(file.name, folder / f"{key}.o")
            _prune(folder)
