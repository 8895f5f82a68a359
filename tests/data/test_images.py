"""Image decoding and resizing."""

import io
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from semisup.data.image_files import is_image_file
from semisup.data.images import (
    PER_IMAGE_DECODING,
    Decoding,
    ImageShape,
    UnreadableImageError,
    decode_image,
    encode_png,
    load_image,
    parallel_map,
)
from semisup.data.sample_range import measure_extremes, select_range
from tests import generated
from tests.data import encodings
from tests.data.encodings import encode_image

RGB_SHAPE, GREY_SHAPE = ImageShape(12, 12, 3), ImageShape(12, 12, 1)
GREY_IMAGE = Image.fromarray(generated.make_image(2, np.random.default_rng(0), 24)[:, :20, 0])


def encode_with_exif_rotation(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encode_image(image.transpose(Image.Transpose.ROTATE_90), exif=exif)


@pytest.mark.parametrize(
    "make_source",
    [
        lambda image: encode_image(image.convert("RGB")),
        lambda image: encode_image(image.convert("RGBA")),
        lambda image: encode_image(image.convert("LA")),
        lambda image: encode_image(image.convert("P")),
        lambda image: encode_image(image.convert("CMYK"), "TIFF"),
        lambda image: encode_image(Image.fromarray(np.asarray(image).astype(np.uint16) * 257)),
        np.asarray,
        encode_with_exif_rotation,
    ],
    ids=["rgb", "rgba", "grey-alpha", "palette", "cmyk", "16-bit", "array", "exif"],
)
def test_load_image_is_independent_of_encoding(make_source):
    source = make_source(GREY_IMAGE)
    expected = np.asarray(GREY_IMAGE.resize((12, 12), Image.Resampling.BILINEAR))[..., None]
    np.testing.assert_array_equal(load_image(source, RGB_SHAPE), expected.repeat(3, -1))
    np.testing.assert_array_equal(load_image(source, GREY_SHAPE), expected)


def test_load_image_composites_transparency_over_white():
    transparent = encode_image(Image.new("RGBA", (9, 9), (10, 20, 30, 0)))
    assert (load_image(transparent, RGB_SHAPE) == 255).all()


@pytest.mark.parametrize("image_format", ["PNG", "JPEG"])
def test_load_image_rejects_corrupt_files(image_format):
    encoded = encode_image(GREY_IMAGE, image_format)
    for corrupt in (b"", b"not an image", encoded[: len(encoded) * 3 // 4]):
        with pytest.raises(UnreadableImageError):
            load_image(corrupt, RGB_SHAPE)


def encode_oversized_png(height):
    png = bytearray(encode_png(GREY_IMAGE))
    png[16:24] = struct.pack(">II", 12_000, height)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    return bytes(png)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("height", [11_000, 50_000])
def test_decode_image_checks_pixel_limit_from_header(height):
    with pytest.raises(UnreadableImageError, match="over 120 million pixels"):
        decode_image(encode_oversized_png(height))


def test_oversized_image_prints_no_pillow_warning():
    # A separate process, because pytest resets the warning filters.
    script = "import sys, semisup.data.images as i; i.decode_image(sys.stdin.buffer.read())"
    command, png = [sys.executable, "-c", script], encode_oversized_png(11_000)
    result = subprocess.run(command, input=png, capture_output=True, timeout=60)
    assert b"over 120 million pixels" in result.stderr and b"Warning" not in result.stderr


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_applies_despite_mistyped_exif_field(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(encode_image(GREY_IMAGE, exif=exif))))
    encoded = encode_image(GREY_IMAGE, exif=encodings.make_mistyped_exif(orientation))
    np.testing.assert_array_equal(decode_image(encoded), expected)


def test_heic_is_decoded_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    rotated = GREY_IMAGE.convert("RGB").transpose(Image.Transpose.ROTATE_90)
    decoded = decode_image(encode_image(rotated, "HEIF", exif=exif.tobytes(), quality=95))
    np.testing.assert_allclose(decoded.convert("L"), np.asarray(GREY_IMAGE, int), atol=12)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_corrupt_files_raise_only_unreadable_image_error():
    rng, error_count = np.random.default_rng(0), 0
    for encoded in encodings.encode_every_mode().values():
        for start in rng.integers(len(encoded) // 4, len(encoded), 4):
            try:
                decode_image(encoded[:start] + bytes(len(encoded) - start))
            except UnreadableImageError:
                error_count += 1
    assert error_count > 40


def test_icc_profile_converts_to_srgb_once():
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    encoded = encode_image(pixels, icc_profile=encodings.make_bgr_profile())
    decoded = decode_image(encoded)
    np.testing.assert_allclose(decoded, pixels[..., ::-1].astype(int), atol=1)
    np.testing.assert_array_equal(decode_image(encode_png(decoded)), decoded)
    np.testing.assert_array_equal(decode_image(encoded, decoding=Decoding(icc=False)), pixels)
    for profile in (encodings.make_srgb_profile(), b"corrupt"):
        encoded = encode_image(pixels, icc_profile=profile)
        np.testing.assert_array_equal(decode_image(encoded), pixels)


@pytest.mark.parametrize(
    "encode",
    [
        encodings.encode_16_bit_colour_png,
        lambda samples: encodings.encode_16_bit_colour_tiff(samples, compressed=False),
        lambda samples: encodings.encode_16_bit_colour_tiff(samples, compressed=True),
    ],
)
def test_16_bit_colour_keeps_its_low_byte(encode):
    samples = np.random.default_rng(0).integers(0, 1024, (8, 6, 3), np.uint16)
    decoded = decode_image(encode(samples), decoding=PER_IMAGE_DECODING)
    np.testing.assert_array_equal(decoded, samples >> 2)
    np.testing.assert_array_equal(decode_image(encode(samples)), samples >> 8)


@pytest.mark.parametrize(
    ("extremes", "expected"),
    [
        ((0, 0), (0, 255)),
        ((3, 40), (0, 255)),
        ((80, 1000), (0, 1023)),
        ((9000, 60000), (0, 65535)),
        ((29000, 31000), (29000, 31000)),
        ((29000, 29010), (29000, 29255)),
        ((-1000, 3000), (-1000, 3000)),
    ],
)
def test_select_range(extremes, expected):
    assert select_range(extremes) == expected


def test_hot_pixels_do_not_set_the_range():
    samples = np.random.default_rng(0).integers(0, 1024, (256, 256), np.uint16)
    samples[0, :3] = 65535
    assert select_range(measure_extremes(samples)) == (0, 1023)


def test_images_are_recognised_by_content(tmp_path):
    formats = ("AVIF", "BMP", "GIF", "HEIF", "JPEG", "PCX", "PNG", "PPM", "TGA", "TIFF", "WEBP")
    images = {f"subject.{index}": encode_image(GREY_IMAGE, f) for index, f in enumerate(formats)}
    images |= {"truncated": encode_png(GREY_IMAGE)[:12], "empty.jpg": b"", "photo.CR3": b"raw"}
    images["truncated HEIC"] = encode_image(GREY_IMAGE, "HEIF")[:40]
    other_files = {
        "README": b"These are photos.\n" * 50,
        "cars.csv": b"BMW,1.jpg\n" * 50,
        "people.txt": b"P1 1.jpg\n" * 50,
        "boxes.txt": b"0 0.5 0.5 0.2 0.2\n",
        "weights.h5": b"\x89HDF\r\n\x1a\n" + bytes(99),
        "empty": b"",
    }
    for name, content in (images | other_files).items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe")
    assert {path.name for path in tmp_path.iterdir() if is_image_file(path)} == set(images)


def test_parallel_map_preserves_order():
    assert list(parallel_map(str, range(1000))) == [str(index) for index in range(1000)]
