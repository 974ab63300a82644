"""Writing files so that nothing is lost: atomically, and over existing ones only when asked."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from shieldwall.errors import InputError

TEMPORARY_SUFFIX = ".shieldwall-partial"


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[Path]:
    """An empty file to fill, which then takes the place of `path`.

    After a crash, `path` holds its old content or the new, never a part. A `private` file is its owner's alone from
    the moment it exists.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = _temporary_in(path.parent)
    try:
        temporary.touch(0o600 if private else 0o666, exist_ok=False)
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str, private: bool = False) -> None:
    with replacing(path, private) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def write_copies(folder: Path, files: Iterable[tuple[str, bytes]]) -> None:
    """Many small files whose content is also kept elsewhere. Each appears whole, but none waits for the disk."""
    folder.mkdir(parents=True, exist_ok=True)
    temporary = _temporary_in(folder)
    for name, content in files:
        temporary.write_bytes(content)
        temporary.replace(folder / name)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only writer in `folder`, and clear away what a killed one left. The lock dies with its process."""
    from filelock import FileLock, Timeout  # Slow to import, and reading needs no lock.

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is writing to {folder}. Wait for it, or choose another name.") from None
    with lock:
        for pattern in (f".*{TEMPORARY_SUFFIX}", f"*/.*{TEMPORARY_SUFFIX}"):
            for leftover in folder.glob(pattern):
                leftover.unlink()
        yield


def require_free_file(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if path.exists() and not overwrite:
        raise _exists(path)


def require_free_folder(path: Path, overwrite: bool, ignoring: str = "") -> None:
    """Hidden files, such as a lock or what a killed write left, do not make a folder taken."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Name a folder.")
    if not overwrite and any(entry.name != ignoring for entry in path.glob("[!.]*")):
        raise _exists(path)


def _temporary_in(folder: Path) -> Path:
    return folder / f".{secrets.token_hex(8)}{TEMPORARY_SUFFIX}"


def _exists(path: Path) -> InputError:
    return InputError(f"{path} exists. Choose another name, or pass --overwrite (overwrite=True in Python).")
