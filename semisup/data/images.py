"""Image decoding and resizing, shared by preparation, training and inference."""

import functools
import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from semisup.data import image_files
from semisup.data.sample_range import (
    FULL_RANGE,
    SampleRange,
    measure_extremes,
    reduce_samples,
    select_range,
)
from semisup.errors import UserError

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

ImageSource = bytes | Path | np.ndarray
"""An encoded image, the path of one, or uint8 pixels."""

# A large JPEG is decoded at a reduced scale, but at no less than this multiple of the target side.
_DRAFT_MARGIN = 3
_MAX_PIXELS = 120_000_000
_ITEMS_PER_TASK = 32
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class ImageShape(NamedTuple):
    """The shape of one network input. Greyscale images have one channel."""

    height: int
    width: int
    channels: int


class Decoding(NamedTuple):
    """How image files become 8-bit pixels. A data set stores it, and its runs inherit it.

    Attributes:
        sample_range: The range of images with over 8 bits per sample. If it is `None`, each image
            has the `select_range` of its own extremes.
        icc: Whether an embedded ICC profile converts the colours to sRGB.
    """

    sample_range: SampleRange | None = FULL_RANGE
    icc: bool = True

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Decoding":
        """The inverse of `_asdict`, after a round trip through JSON."""
        return cls(stored["sample_range"] and tuple(stored["sample_range"]), stored["icc"])


DEFAULT_DECODING = Decoding()
PER_IMAGE_DECODING = Decoding(sample_range=None)


class DecodedImage(NamedTuple):
    """An 8-bit image in mode "L" or "RGB".

    Attributes:
        extremes: The result of `measure_extremes`, if the image has over 8 bits per sample and was
            decoded without a `sample_range`.
    """

    image: Image.Image
    extremes: SampleRange | None = None


class UnreadableImageError(UserError):
    """An image cannot be decoded. The message is the reason, without the file name."""


class FaceDetectionError(UnreadableImageError):
    """A photo cannot be aligned, because it does not have exactly one usable face."""


def decode_image(
    source: ImageSource, target_side: int | None = None, decoding: Decoding = DEFAULT_DECODING
) -> Image.Image:
    """Returns an upright 8-bit image in mode "L" or "RGB", with transparency composited over white.

    Args:
        target_side: The side in pixels that the caller will resize to, if known. It lets a large
            JPEG be decoded at a reduced scale.

    Raises:
        UnreadableImageError: The image is corrupt, too large or in an unsupported format.
    """
    return decode_and_measure(source, target_side, decoding).image


def decode_and_measure(
    source: ImageSource, target_side: int | None, decoding: Decoding
) -> DecodedImage:
    """Implements `decode_image`, and also returns the extremes of the samples."""
    if isinstance(source, np.ndarray):
        pixels = source[..., 0] if source.shape[2:] == (1,) else source
        return _convert_to_8_bit(Image.fromarray(pixels), None, decoding)
    try:
        return _decode_file(source, target_side, decoding)
    except UnidentifiedImageError as error:
        raise UnreadableImageError("it is empty or not in a known image format") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(f"it has over {_MAX_PIXELS // 10**6} million pixels") from error
    except Exception as error:  # Each of Pillow's decoders has exception types of its own.
        raise UnreadableImageError(str(error).strip() or type(error).__name__) from error


def _decode_file(source: bytes | Path, target_side: int | None, decoding: Decoding) -> DecodedImage:
    with image_files.open_image(source) as image:
        if image.width * image.height > _MAX_PIXELS:
            raise Image.DecompressionBombError
        if target_side is not None:
            image.draft(None, (_DRAFT_MARGIN * target_side,) * 2)
        # The high bytes, which are all that Pillow decodes of colour samples, are the full range.
        needs_low_bytes = decoding.sample_range != FULL_RANGE
        low_bytes = image_files.read_low_bytes(source, image) if needs_low_bytes else None
        image.load()
        decoded = _convert_to_8_bit(image, low_bytes, decoding)
        transpose = _get_exif_transpose(image)
    if transpose is None:
        return decoded
    return decoded._replace(image=decoded.image.transpose(transpose))


def _get_exif_transpose(image: Image.Image) -> Image.Transpose | None:
    """Reads the orientation only. `ImageOps.exif_transpose` fails on any mistyped EXIF field."""
    try:
        return _EXIF_TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Corrupt metadata leaves the pixels usable.
        return None


def _convert_to_8_bit(
    image: Image.Image, low_bytes: np.ndarray | None, decoding: Decoding
) -> DecodedImage:
    if image.mode == "F":
        raise ValueError("its floating-point pixels have no fixed range; save it with 8 or 16 bits")
    profile, extremes = image.info.get("icc_profile") if decoding.icc else None, None
    if low_bytes is not None or image.mode.startswith("I"):
        samples = np.asarray(image)
        if low_bytes is not None:
            samples = samples[..., :3].astype(np.uint16) << 8 | low_bytes[..., :3]
        if (sample_range := decoding.sample_range) is None:
            sample_range = select_range(extremes := measure_extremes(samples))
        reduced = Image.fromarray(reduce_samples(samples, sample_range))
        if image.mode == "RGBA":
            reduced.putalpha(image.getchannel("A"))
        image = reduced
    colour_mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    output_mode = "L" if image.mode in ("1", "L") else "RGB"
    if isinstance(profile, bytes) and (transform := _build_srgb_transform(profile, colour_mode)):
        image = transform.apply(image.convert(colour_mode))
    return DecodedImage(image.convert(output_mode), extremes)


@functools.lru_cache(maxsize=32)
def _build_srgb_transform(profile_bytes: bytes, mode: str) -> "ImageCmsTransform | None":
    """Returns `None` for an sRGB profile, and for one that is corrupt or not for `mode`."""
    from PIL import ImageCms

    try:
        profile = ImageCms.getOpenProfile(io.BytesIO(profile_bytes))
        if ImageCms.getProfileDescription(profile).startswith("sRGB"):
            return None
        # Without its one-pixel cache, a transform is thread-safe.
        return ImageCms.buildTransform(
            profile, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except ImageCms.PyCMSError:
        return None


def load_image(
    source: ImageSource, shape: ImageShape, decoding: Decoding = DEFAULT_DECODING
) -> np.ndarray:
    """Returns uint8 pixels of `shape`: `source` decoded, converted and resized, never cropped."""
    if isinstance(source, np.ndarray) and source.shape == shape:
        return source
    image = decode_image(source, max(shape.height, shape.width), decoding)
    image = image.convert("L" if shape.channels == 1 else "RGB")
    resized = image.resize((shape.width, shape.height), Image.Resampling.BILINEAR)
    return np.asarray(resized).reshape(shape)


def encode_png(image: Image.Image) -> bytes:
    """Returns `image` encoded losslessly as PNG, without metadata."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1, icc_profile=None)
    return buffer.getvalue()


def as_image_array(images: np.ndarray) -> np.ndarray:
    """Validates a user's image array, and returns it as uint8 `[N, H, W, C]`."""
    images = np.asarray(images)
    if images.ndim == 3:
        images = images[..., None]
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[-1] not in (1, 3):
        raise UserError(
            "images must be a uint8 array of shape [N, H, W] or [N, H, W, C] with C = 1 or 3; "
            f"got {images.dtype} of shape {images.shape}."
        )
    return images


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yields `function(item)` for `items`, lazily and in order, using one thread per core.

    Threads are enough for image work, because Pillow releases the GIL while it decodes.
    """
    worker_count = os.cpu_count() or 1
    chunks = batched(items, _ITEMS_PER_TASK)
    with ThreadPoolExecutor(worker_count) as executor:
        while pending := list(islice(chunks, worker_count)):
            for results in executor.map(lambda chunk: [function(item) for item in chunk], pending):
                yield from results
