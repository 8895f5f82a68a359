"""The tables and plots that a report consists of, and the style that the plots share."""

import dataclasses
import io
from collections.abc import Iterable
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# `Any`, because Matplotlib types these keys as a union of literals.
PLOT_STYLE: Any = {
    "text.parse_math": False,  # A class name may contain dollar signs.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclasses.dataclass(frozen=True)
class Score:
    """A table cell with a measured value. Its string form is for the pages.

    Attributes:
        value: The formatted measurement, or "" if there is none.
        published_value: The paper's formatted value, or "" if it has none.
        uncertainty: The interval and the sample size. The CSV files omit it.
    """

    value: str
    published_value: str = ""
    uncertainty: str = ""

    def __str__(self) -> str:
        text = f"{self.value} ({self.uncertainty})" if self.uncertainty else self.value
        return f"{text or 'not run'} [{self.published_value}]" if self.published_value else text


Cell = str | int | float | Score


class Table(NamedTuple):
    """A table of the report. `name` is the stem of its CSV file."""

    name: str
    title: str
    header: list[str]
    rows: list[list[Cell]]

    @property
    def csv_rows(self) -> list[list[Cell]]:
        """The rows, with each `Score` as text without its uncertainty."""
        return [
            [str(Score(x.value, x.published_value)) if isinstance(x, Score) else x for x in row]
            for row in self.rows
        ]


class Plot(NamedTuple):
    """A rendered plot and its caption."""

    caption: str
    png: bytes


def render_plot(figure: Figure, caption: str) -> Plot:
    """Returns `figure` encoded as PNG."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120, bbox_inches="tight")
    return Plot(caption, buffer.getvalue())


def use_plain_tick_labels(axes: Axes) -> None:
    """Labels the x axis in plain text. A log axis would use math text, which is disabled."""
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params("x", which="minor", labelbottom=False)


def format_published_score(percentage: float | None) -> str:
    """Returns a paper's percentage with its two decimals, or "" for `None`."""
    return "" if percentage is None else f"{percentage:.2f}"


def format_uncertainty(interval: Iterable[float], count: int, unit: str) -> str:
    """Returns an `interval` of fractions in percent, with the `count` of `unit` behind it."""
    low, high = interval
    return f"{low * 100:.1f} to {high * 100:.1f} on {count:,} {unit}"
