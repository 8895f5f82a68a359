"""Atomic writes of files and directories, file locks, and versioned JSON manifests."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from semisup.errors import UserError

PathLike = str | os.PathLike[str]

# `Path` collapses "gs://" to "gs:/". A scheme has two or more characters, unlike a drive letter.
_URL_PATTERN = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")


def require_local_path(path: PathLike) -> Path:
    """Returns `path` as a `Path`; raises `UserError` if it starts with a URL scheme."""
    if match := _URL_PATTERN.match(os.fspath(path)):
        raise UserError(
            f"{match[1]}:// URLs are not supported. Use a local path, or mount the storage and "
            "use a path under its mount point."
        )
    return Path(path)


def _get_temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def write_text_atomically(path: Path, text: str) -> None:
    """Writes `text` as UTF-8 to a temporary file, then renames it to `path`."""
    temporary_path = _get_temporary_path(path)
    temporary_path.write_text(text, encoding="utf-8")
    temporary_path.replace(path)


def write_json(path: Path, value: object) -> None:
    """Writes `value` to `path` as indented JSON, atomically."""
    write_text_atomically(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def require_new_path(path: PathLike) -> None:
    """Raises `UserError` if `path` exists, so that a user's file is never overwritten."""
    if require_local_path(path).exists():
        raise UserError(f"{path} already exists. Choose a new path, or remove the file.")


@contextlib.contextmanager
def open_new_file(path: PathLike) -> Iterator[BinaryIO]:
    """Opens a new binary file, which appears at `path` only if the block exits without an error.

    Raises:
        UserError: `path` exists.
    """
    path = Path(path)
    require_new_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = _get_temporary_path(path)
    try:
        with temporary_path.open("wb") as file:
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextlib.contextmanager
def create_staging_directory(output_directory: Path) -> Iterator[Path]:
    """Yields an empty directory that the caller can rename to `output_directory`.

    Files left by a killed process are deleted first. The directory is deleted on exit unless the
    caller has renamed it.
    """
    resolved = require_local_path(output_directory).resolve()
    staging_directory = resolved.with_name(f".{resolved.name}.semisup-partial")
    # NFS cannot delete a directory that holds an open file, so the lock is outside it.
    lock_path = resolved.with_name(f".{resolved.name}.semisup-lock")
    resolved.parent.mkdir(parents=True, exist_ok=True)
    with acquire_lock(lock_path, f"Another process is writing {output_directory}."):
        try:
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir()
            yield staging_directory
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
            # After the release, this could delete a file that another process has locked.
            with contextlib.suppress(OSError):
                lock_path.unlink()


def acquire_lock(lock_path: Path, busy_message: str) -> contextlib.AbstractContextManager[object]:
    """Acquires an exclusive file lock without blocking.

    Returns:
        A context manager that releases the lock. The lock is also released if the process dies.

    Raises:
        UserError: Another process holds the lock. The message starts with `busy_message`.
    """
    import filelock  # Deferred: it is slow to import, and `--help` imports this module.

    try:
        return filelock.FileLock(lock_path).acquire(blocking=False)
    except filelock.Timeout as error:
        raise UserError(f"{busy_message} Wait, or stop it.") from error


def wait_for_lock(lock_path: Path) -> contextlib.AbstractContextManager[object]:
    """Blocks until it has an exclusive file lock. Returns a context manager that releases it."""
    import filelock

    lock_path.parent.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(lock_path).acquire()


def read_manifest(path: Path, kind: str, max_format: int, command: str) -> dict[str, Any]:
    """Returns the JSON manifest of a directory, after checking its format version.

    Args:
        path: The manifest file.
        kind: The kind of directory, such as "run", for error messages.
        max_format: The newest format version that the caller can read.
        command: The command that creates such a directory, for error messages.
    """
    if not require_local_path(path).is_file():
        reason = f"has no {path.name}" if path.parent.exists() else "does not exist"
        raise UserError(f"{path.parent} is not a {kind}: it {reason}. `{command}` creates one.")
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        version = manifest["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or was not written by `{command}`.") from error
    if version > max_format:
        raise UserError(
            f"{path.parent} is a {kind} of format {version}, and this version of semisup reads "
            f"formats up to {max_format}. Upgrade semisup."
        )
    return manifest
