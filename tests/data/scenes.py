"""Generated photos, documents and product shots for the near-duplicate search."""

import io

import numpy as np
from PIL import Image, ImageDraw

import semisup


def make_scene(seed, side=96):
    coarse = np.random.default_rng(seed).integers(30, 200, (10, 10), np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)


def make_invoice(seed, template=0):
    """Returns a 96×96 page: the template's header, rules and footer, and four random amounts."""
    image = Image.new("L", (96, 96), 255)
    draw = ImageDraw.Draw(image)
    image.paste(make_scene(1000 + template).resize((84, 20)), (6, 4))
    draw.rectangle((6, 28, 90, 78), outline=0, width=2)
    draw.rectangle((6, 84, 30, 92), fill=0)
    for row, amount in enumerate(np.random.default_rng(seed).integers(10**6, size=4)):
        draw.text((40, 30 + 11 * row), str(amount), fill=0)
    return image


def make_product_shot(seed):
    """Returns a 96×96 image of one bottle shape on white, with a random print."""
    image = Image.new("L", (96, 96), 255)
    draw = ImageDraw.Draw(image)
    draw.rectangle((30, 24, 66, 90), fill=60)
    draw.rectangle((42, 6, 54, 24), fill=20)
    image.paste(make_scene(seed).resize((20, 20)), (38, 50))
    return image


def encode_again(image, quality):
    """Returns `image` after a round trip through JPEG."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=int(quality))
    return Image.open(buffer)


def make_duplicated_dataset(originals, duplicate_counts, labels, first_quality=90, **keywords):
    """Returns a data set of each original at several JPEG qualities, and the original indices."""
    sources = np.repeat(np.arange(len(originals)), duplicate_counts)
    images = [
        encode_again(original, quality)
        for original, count in zip(originals, duplicate_counts, strict=True)
        for quality in np.linspace(first_quality, 30, count)
    ]
    return semisup.from_arrays(np.stack(images), np.asarray(labels)[sources], **keywords), sources
