"""Image files in the encodings that cameras and scanners write, some of which Pillow cannot."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
from PIL import Image, ImageCms


def encode_image(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    if image_format == "HEIF":
        pillow_heif.from_pillow(image).save(buffer, **options)
    else:
        image.save(buffer, image_format, **options)
    return buffer.getvalue()


def encode_16_bit_colour_png(samples):
    """Encodes `[H, W, 3 or 4]`, with each row filtered against the previous one."""
    height, width, channels = samples.shape
    rows = samples.astype(">u2").reshape(height, -1).view(np.uint8)
    differences = np.diff(rows, axis=0, prepend=np.uint8(0))
    chunks = [
        b"IHDR" + struct.pack(">IIBB3x", width, height, 16, 2 if channels == 3 else 6),
        b"IDAT" + zlib.compress(b"".join(b"\2" + row.tobytes() for row in differences)),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def encode_16_bit_colour_tiff(samples, compressed):
    strip = samples.astype("<u2").tobytes()
    strip = zlib.compress(strip) if compressed else strip
    height, width, _ = samples.shape
    tags = {256: width, 257: height, 258: 16, 259: 8 if compressed else 1, 262: 2, 273: 8, 277: 3}
    tags |= {278: height, 279: len(strip)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(strip))
    return header + strip + struct.pack("<H", len(tags)) + entries + bytes(4)


def make_mistyped_exif(orientation):
    """Returns EXIF with `orientation`, and with text in XResolution, which is a fraction."""
    entries = struct.pack(">HHIH2x", 0x0112, 3, 1, orientation)
    entries += struct.pack(">HHI4s", 0x011A, 2, 4, b"n/a")
    return b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + entries + bytes(4)


def make_srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def make_bgr_profile():
    """Returns an ICC profile like sRGB, but in which the first channel is blue and the last red."""
    profile = make_srgb_profile().replace("sRGB".encode("utf-16-be"), "BGR ".encode("utf-16-be"))
    return profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


def encode_every_mode():
    """Returns encoded images by name: each mode, kind of transparency, profile and orientation."""
    rng = np.random.default_rng(0)
    rgba = Image.fromarray(rng.integers(0, 256, (6, 5, 4), np.uint8)).resize((40, 48))
    rgb, samples = rgba.convert("RGB"), rng.integers(0, 1200, (48, 40, 4), np.uint16)
    samples[..., 3] *= 50
    files = {mode: encode_image(rgba.convert(mode)) for mode in ("L", "LA", "P", "RGB", "RGBA")}
    files |= {mode: encode_image(rgb.convert(mode), "TIFF") for mode in ("1", "CMYK", "LAB")}
    for image_format in ("AVIF", "GIF", "HEIF", "TGA", "WEBP"):
        files[image_format] = encode_image(rgba, image_format)
    for orientation in range(1, 9):
        exif = make_mistyped_exif(orientation)
        files[f"orientation {orientation}"] = encode_image(rgb, "JPEG", exif=exif)
    for mode in ("L", "P", "RGB", "RGBA"):
        files[f"{mode} profile"] = encode_image(rgba.convert(mode), icc_profile=make_bgr_profile())
    return files | {
        "sRGB profile": encode_image(rgb, icc_profile=make_srgb_profile()),
        "corrupt profile": encode_image(rgb, icc_profile=b"profile"),
        "corrupt EXIF": encode_image(rgb, exif=b"Exif\0\0corrupt"),
        "rotated TIFF": encode_image(rgb, "TIFF", tiffinfo={0x0112: 6}),
        "large JPEG": encode_image(rgb.resize((400, 480)), "JPEG"),
        "CMYK JPEG": encode_image(rgb.convert("CMYK"), "JPEG"),
        "colour key": encode_image(
            rgb.convert("L"), transparency=rgb.convert("L").getpixel((9, 9))
        ),
        "16-bit": encode_image(samples[..., 0]),
        "16-bit big-endian": encode_image(samples[..., 0].astype(">u2"), "TIFF"),
        "signed": encode_image(samples[..., 0].astype(np.int32) - 100, "TIFF"),
        "16-bit RGB": encode_16_bit_colour_png(samples[..., :3]),
        "16-bit RGBA": encode_16_bit_colour_png(samples),
        "16-bit RGB TIFF": encode_16_bit_colour_tiff(samples[..., :3], compressed=True),
    }
