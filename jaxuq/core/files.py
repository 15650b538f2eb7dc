"""Outputs that appear whole or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxuq.core.errors import InputError

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def check_writable(path: str | Path, *, overwrite: bool, folder: bool = False) -> None:
    """Refuse a path that cannot take a new file or folder. An empty folder counts as free."""
    target = Path(os.path.realpath(path))
    try:
        # From Python 3.14, `exists` hides errors such as a name that is too long.
        with suppress(FileNotFoundError):
            target.stat()
        if target.exists():
            if not (target.is_dir() if folder else target.is_file()):
                raise InputError(f"{path} exists and is not a {'folder' if folder else 'file'}.")
            if folder and Path.cwd().is_relative_to(target):
                raise InputError(f"{path} holds the working folder. Name a new folder.")
            if not overwrite and (not folder or any(target.iterdir())):
                raise InputError(f"{path} already exists. Give `overwrite=True` to replace it.")
        # Only trying tells: permission bits say nothing of quotas, mounts or access lists.
        nearest = next(parent for parent in target.parents if parent.exists())
        os.rmdir(tempfile.mkdtemp(prefix=".jaxuq-", dir=nearest))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


@contextmanager
def atomic_file(path: str | Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a path to write, which becomes `path` if the block ends well."""
    with _staged(path, overwrite, folder=False) as (draft, target):
        yield draft
        _flush(draft)
        check_writable(path, overwrite=overwrite)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


@contextmanager
def atomic_folder(path: str | Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder to fill, which becomes `path` if the block ends well."""
    with _staged(path, overwrite, folder=True) as (draft, target):
        draft.mkdir()
        yield draft
        for file in filter(Path.is_file, draft.rglob("*")):
            _flush(file)
        check_writable(path, overwrite=overwrite, folder=True)
        # No rename replaces a full folder, so the old one steps aside first.
        old = draft.with_name("old")
        try:
            if target.exists():
                shutil.copymode(target, draft)
                target.rename(old)
            draft.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)


@contextmanager
def _staged(path: str | Path, overwrite: bool, folder: bool) -> Iterator[tuple[Path, Path]]:
    """A draft path on the same disk as the target, so that moving it is one rename."""
    check_writable(path, overwrite=overwrite, folder=folder)
    target = Path(os.path.realpath(path))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".jaxuq-", dir=target.parent) as stage:
            yield Path(stage, "new" + Path(path).suffix), target
    except OSError as error:
        if error.errno not in _DISK_FAULTS:
            raise
        reason = os.strerror(error.errno)
        raise InputError(f"Cannot write {path}: {reason}. It was left as it was.") from None


def _flush(file: Path) -> None:
    with file.open("r+b") as opened:
        os.fsync(opened.fileno())
