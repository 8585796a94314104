"""Writing files so that nothing is lost, also on file systems that refuse some calls."""

import errno
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LITTER = ("thumbs.db", "desktop.ini", "lost+found")  # what systems leave in folders, besides hidden files


def is_empty(folder: Path) -> bool:
    """Whether `folder` is absent, or holds only hidden files and what a file browser left."""
    names = (each.name for each in folder.iterdir()) if folder.exists() else ()
    return all(name.startswith(".") or name.lower() in LITTER for name in names)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write, which then becomes `path` in one step. Whatever stops the block, `path` stays whole."""
    prefix = f".{path.name}.partial"
    path.parent.mkdir(parents=True, exist_ok=True)
    for left_by_a_kill in path.parent.glob(f"{glob.escape(prefix)}*"):
        shutil.rmtree(left_by_a_kill, ignore_errors=True)
    # A folder, so that it also takes a library's temporary files, and a new one, so that writers never share a file.
    with tempfile.TemporaryDirectory(prefix=prefix, dir=path.parent, ignore_cleanup_errors=True) as staging:
        staged = Path(staging, path.name)
        staged.touch()
        mode = (path if path.is_file() else staged).stat().st_mode & 0o666
        yield staged
        _flush(staged)
        with suppress(OSError):  # safetensors makes its files private, and some file systems have no modes
            staged.chmod(mode)
        staged.replace(path)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):  # it cannot flush, but nothing failed
                raise


def link(path: Path, other_name: Path) -> None:
    """Give a file a second name, or a copy where the file system has no links."""
    other_name.unlink(missing_ok=True)
    try:
        other_name.hardlink_to(path)
    except OSError:
        with replacing(other_name) as staged:
            shutil.copyfile(path, staged)
