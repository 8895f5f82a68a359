"""The page of thumbnails that accompanies the label table of `suggest`."""

from collections.abc import Sequence
from typing import Protocol

from semisup.data.images import Decoding, ImageSource, decode_image, encode_png
from semisup.fileio.atomic import PathLike, open_new_file
from semisup.reporting.templating import render_template

_THUMBNAIL_SIDE = 160


class SuggestionRow(Protocol):
    """The fields of a suggestion that the page shows. `guess` is the predicted class."""

    @property
    def path(self) -> str: ...
    @property
    def guess(self) -> str | None: ...
    @property
    def split(self) -> str: ...


def write_suggestion_page(
    file: PathLike,
    suggestions: Sequence[SuggestionRow],
    images: Sequence[ImageSource],
    decoding: Decoding,
) -> None:
    """Writes a new, self-contained HTML file with a thumbnail per suggestion, in order."""
    cards = zip(suggestions, (_encode_thumbnail(image, decoding) for image in images), strict=True)
    with open_new_file(file) as output:
        page = render_template("suggestions.html", {"cards": cards, "side": _THUMBNAIL_SIDE})
        output.write(page.encode())


def _encode_thumbnail(source: ImageSource, decoding: Decoding) -> bytes:
    image = decode_image(source, _THUMBNAIL_SIDE, decoding)
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return encode_png(image)
