"""Recognises and opens image files by their content, in Pillow's raster formats and HEIC."""

import functools
import io
import re
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

# Formats without a decoder are included, so that their files are reported and not ignored.
_IMAGE_SUFFIX_PATTERN = re.compile(
    r"\.(avif|bmp|gif|hei[cf]|hif|jfif|jp(2|e|e?g)|mpo|p[bgnp]m|png|tga|tiff?|webp"
    r"|arw|cr[23]|dcm|dng|eps|exr|hdr|jxl|nef|orf|raf|rw2|svg)$",
    re.IGNORECASE,
)
# These identify an image even if the rest of its header is corrupt.
_SIGNATURE_PATTERN = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|....ftyp(avif|hei[cx]|mif1)",
    re.DOTALL,
)
# Pillow identifies these but cannot decode them, or does so by running another program.
_EXCLUDED_FORMATS = ("BUFR", "EPS", "FPX", "GRIB", "HDF5", "IPTC", "MIC", "MPEG", "WMF")
_16_BIT_COLOUR_PATTERN = re.compile(r"(RGBA?;16)([BLN])")

# Oversized and corrupt files become problems that name the file, which these warnings do not. The
# filters are global because `warnings.catch_warnings` is not thread-safe.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.\w+ImagePlugin")


@functools.cache
def _load_formats() -> tuple[str, ...]:
    import pillow_heif

    Image.init()
    pillow_heif.register_heif_opener()
    return tuple(name for name in Image.ID if name not in _EXCLUDED_FORMATS)


def open_image(source: bytes | Path) -> ImageFile.ImageFile:
    """Reads the header of an encoded image or a file. Other plug-ins load only if it needs them."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        return Image.open(file, formats=("JPEG", "PNG"))
    except UnidentifiedImageError:
        return Image.open(file, formats=_load_formats())


def is_image_file(path: Path) -> bool:
    """Returns whether `path` has an image suffix or, failing that, the content of an image.

    It is true for a file that may be an image but cannot be read, so that decoding reports it.
    """
    if _IMAGE_SUFFIX_PATTERN.search(path.name):
        return True
    if not path.is_file():  # Opening a named pipe would block.
        return False
    try:
        with path.open("rb") as file:
            if _SIGNATURE_PATTERN.match(file.read(12)):
                return True
        with open_image(path):
            return True
    except (PermissionError, Image.DecompressionBombError):
        return True
    except Exception:  # Text that starts like a header, such as "BMW", fails in that decoder.
        return False


def read_low_bytes(source: bytes | Path, image: ImageFile.ImageFile) -> np.ndarray | None:
    """Returns the low bytes `[H, W, C]` of a 16-bit colour PNG or TIFF, and otherwise `None`.

    Pillow decodes the high byte of each such sample. With the byte order swapped, it decodes the
    low byte.

    Args:
        image: The result of `open_image(source)`, not yet loaded.
    """
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return None
    arguments = image.tile[0].args
    raw_mode = arguments[0] if isinstance(arguments, tuple) else arguments
    if not (match := _16_BIT_COLOUR_PATTERN.fullmatch(str(raw_mode))):
        return None
    swapped_mode = match[1] + ("L" if match[2] == "B" else "B")  # Native order is little-endian.
    with open_image(source) as swapped:
        swapped.tile = [
            tile._replace(
                args=(swapped_mode, *tile.args[1:])
                if isinstance(tile.args, tuple)
                else swapped_mode
            )
            for tile in swapped.tile
        ]
        return np.asarray(swapped)
