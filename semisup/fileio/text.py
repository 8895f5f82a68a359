"""Reads users' text files, in the encodings that spreadsheets and editors write."""

import logging
from collections.abc import Iterator
from pathlib import Path

from semisup.errors import UserError

logger = logging.getLogger(__name__)

# Windows-1252 is the only code page here, because a few names cannot tell it from the others:
# "café" would be read as Windows-1251's "cafй".
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")
_MAX_LINE_BYTES = 32 * 10**6
_SAMPLE_BYTES = 200_000


def detect_encoding(path: Path) -> str:
    """Returns the encoding of the text file `path`, which chardet infers from its non-ASCII lines.

    Raises:
        UserError: A line is too long to read into memory.
    """
    import chardet

    sample = bytearray()
    with path.open("rb") as file:
        while line := file.readline(_MAX_LINE_BYTES):
            if len(line) == _MAX_LINE_BYTES and b"\r" not in line:
                raise UserError(
                    f"{path} has a line of over {_MAX_LINE_BYTES // 10**6} MB. Expected a text "
                    "file with one row per line."
                )
            if len(sample) < _SAMPLE_BYTES and not line.isascii():
                sample += line
    result = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)
    if (encoding := result["encoding"]) is None:
        raise UserError(f"{path} is not a text file. Save it as CSV or xlsx.")
    if not encoding.lower().startswith("utf"):
        logger.info(f"Reading {path} as {encoding}. If its names look wrong, save it as UTF-8.")
    return encoding


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yields the lines of `path` with their line ends.

    Args:
        encoding: The result of `detect_encoding`, if the caller reads the file several times.
    """
    encoding = encoding or detect_encoding(path)
    with path.open(encoding=encoding, newline="") as file:
        try:
            yield from file
        except UnicodeError as error:
            raise UserError(f"{path} is not valid {encoding} text. Save it as UTF-8.") from error
