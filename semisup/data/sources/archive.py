"""Extracts zip archives to a temporary directory, where the other readers see ordinary files."""

import contextlib
import errno
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from semisup.data.image_files import is_image_file
from semisup.data.names import parse_split_name
from semisup.data.sources.entry import Problem
from semisup.errors import UserError

_SUFFIX = ".zip"
_ENCRYPTED_FLAG = 1


@contextlib.contextmanager
def extract_archives(problems: list[Problem]) -> Iterator[Callable[[Any], Any]]:
    """Yields a function that maps `X.zip` and `X.zip/inner/path` to extracted files.

    That function returns any other path, and `None`, unchanged. The files are deleted on exit.

    Args:
        problems: Receives the members that cannot be extracted.
    """
    directories: dict[Path, Path] = {}
    with contextlib.ExitStack() as stack:

        def resolve_path(path: Any) -> Any:
            if path is None or (archive := _find_archive(Path(path))) is None:
                return path
            inner_path = Path(path).relative_to(archive)
            if archive not in directories:
                parent = stack.enter_context(tempfile.TemporaryDirectory(prefix="semisup-"))
                directories[archive] = Path(parent).resolve() / archive.stem
                _extract_archive(archive, directories[archive], problems)
            directory = directories[archive]
            return directory / inner_path if inner_path.parts else _find_content(directory)

        try:
            yield resolve_path
        except UserError as error:
            for archive, directory in directories.items():
                error.args = (str(error).replace(str(directory), str(archive)),)
            raise


def _find_archive(path: Path) -> Path | None:
    candidates = (path, *path.parents)
    return next((p for p in candidates if p.suffix.lower() == _SUFFIX and p.is_file()), None)


def _extract_archive(archive: Path, directory: Path, problems: list[Problem]) -> None:
    directory.mkdir()
    with _open_archive(archive) as zip_file:
        members = [
            member for member in zip_file.infolist() if not member.filename.endswith(("/", "\\"))
        ]
        if any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
            raise UserError(f"{archive} is encrypted. Extract it, and pass the directory.")
        # A member is never read beyond its declared size.
        size = sum(member.file_size for member in members)
        if size > (free_size := shutil.disk_usage(directory).free):
            raise UserError(
                f"{archive} expands to {size // 10**6:,} MB, and {tempfile.gettempdir()} has "
                f"{free_size // 10**6:,} MB free. Set TMPDIR to a directory with more space."
            )
        for member in members:
            # Some Windows tools write backslashes.
            parts = PurePosixPath(member.filename.replace("\\", "/").lstrip("/")).parts
            if "__MACOSX" in parts:
                continue
            try:
                _extract_member(zip_file, member, directory, parts)
            except NotImplementedError as error:
                raise UserError(
                    f"{archive} has an unsupported compression method, such as Deflate64. "
                    "Extract it, and pass the directory."
                ) from error
            except Exception as error:  # Each decompressor has an exception type of its own.
                if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                    raise
                reason = getattr(error, "strerror", None) or error
                detail = f"it cannot be extracted from {archive.name} ({reason})"
                problems.append(Problem("unreadable", "/".join(parts), detail))


def _open_archive(archive: Path) -> zipfile.ZipFile:
    try:
        # macOS writes UTF-8 names without declaring them so.
        return zipfile.ZipFile(archive, metadata_encoding="utf-8")
    except UnicodeDecodeError as error:
        raise UserError(
            f"The file names in {archive} are in an undeclared code page, not UTF-8. Extract it, "
            "and pass the directory."
        ) from error
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise UserError(
            f"{archive} is truncated or not a zip archive ({error}). Download or create it again."
        ) from error


def _extract_member(
    zip_file: zipfile.ZipFile, member: zipfile.ZipInfo, directory: Path, parts: tuple[str, ...]
) -> None:
    """Writes `member` to `parts` below `directory`, whole or not at all, and overwrites nothing."""
    path = directory.joinpath(*parts)
    if ".." in parts or not path.is_relative_to(directory):
        raise ValueError("its path is outside the archive")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zip_file.open(member) as source, path.open("xb") as destination:
        try:
            shutil.copyfileobj(source, destination)
        except Exception:
            path.unlink()
            raise


def _find_content(directory: Path) -> Path:
    """Returns the only file below `directory`, or else the directory inside any wrappers.

    A wrapper is the only subdirectory of a directory without images. A split is not a wrapper.
    """
    children = [child for child in directory.iterdir() if not child.name.startswith(".")]
    subdirectories = [child for child in children if child.is_dir()]
    if any(map(is_image_file, set(children) - set(subdirectories))):
        return directory
    if len(subdirectories) == 1 and parse_split_name(subdirectories[0].name) is None:
        return _find_content(subdirectories[0])
    return children[0] if len(children) == 1 and not subdirectories else directory
