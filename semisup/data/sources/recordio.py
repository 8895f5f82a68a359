"""Reads MXNet RecordIO files, the format of insightface's training sets."""

import itertools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from semisup.data.sources.entry import Entry
from semisup.errors import UserError

SUFFIX = ".rec"
_MAGIC = struct.pack("<I", 0xCED7230A)
# The magic number, then a 3-bit continuation flag and a 29-bit length.
_CHUNK_HEADER = struct.Struct("<4sI")
# The count of float labels that follow the header, a scalar label, and two ids.
_IMAGE_HEADER = struct.Struct("<IfQQ")
_ONLY_CHUNK_FLAG, _LAST_CHUNK_FLAG = 0, 3
_MAX_RECORD_BYTES = 1 << 28


def _read_records(stream: BinaryIO) -> Iterator[bytes]:
    """Yields the records of `stream`.

    A writer splits a record into chunks wherever it contains the magic number, which it omits.
    """
    chunks: list[bytes] = []
    while header := stream.read(_CHUNK_HEADER.size):
        magic, flag_and_length = _CHUNK_HEADER.unpack(header.ljust(_CHUNK_HEADER.size, b"\xff"))
        flag, length = divmod(flag_and_length, 1 << 29)
        if magic != _MAGIC:
            raise ValueError("the magic number is missing")
        if length + sum(map(len, chunks)) > _MAX_RECORD_BYTES:
            raise ValueError(f"a record is truncated, or longer than {_MAX_RECORD_BYTES >> 20} MB")
        chunks.append(stream.read(length))
        if len(chunks[-1]) < length:
            raise ValueError("the file is truncated")
        stream.read(-length % 4)  # Chunks are padded to a multiple of 4 bytes.
        if flag in (_ONLY_CHUNK_FLAG, _LAST_CHUNK_FLAG):
            yield _MAGIC.join(chunks)
            chunks = []
    if chunks:
        raise ValueError("the file is truncated")


def read_recordio(path: Path) -> Iterator[Entry]:
    """Yields the images in stored order, named by index. No .idx file is needed.

    insightface's header record and identity records have no image, and are skipped.
    """
    indices = itertools.count()
    with path.open("rb") as stream:
        try:
            for record in _read_records(stream):
                label_count, label, _, _ = _IMAGE_HEADER.unpack_from(record)
                if label_count:
                    (label,) = struct.unpack_from("<f", record, _IMAGE_HEADER.size)
                if image := record[_IMAGE_HEADER.size + 4 * label_count :]:
                    class_name = str(int(label)) if label.is_integer() and label >= 0 else None
                    yield Entry(f"record{next(indices):08d}", image, class_name)
        except (ValueError, struct.error) as error:
            raise UserError(
                f"{path} is not a valid RecordIO file: near byte {stream.tell()}, {error}."
            ) from error
