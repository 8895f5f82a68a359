"""Text encodings and the line length limit."""

import tracemalloc

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from semisup.errors import UserError
from semisup.fileio.text import read_lines

NAMES = st.from_regex(r"[A-ZÅÉÖŒ]?[a-z]{0,4}[àçéëïñøßü\u2019][a-zé]{0,4}", fullmatch=True)


@settings(max_examples=40)
@given(st.lists(NAMES, min_size=1, max_size=3))
@example(["café"])
@example(["naïve"])
@example(["Ibáñez", "Íñigo"])
def test_short_table_with_accents_round_trips(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "accents.csv"
    lines = ["path,label\r\n", *(f"1.jpg,{name}\r\n" for name in names)]
    for encoding in ("cp1252", "utf-8", "utf-8-sig", "utf-16"):
        path.write_bytes("".join(lines).encode(encoding))
        assert list(read_lines(path)) == lines


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_accent_after_a_megabyte_of_ascii_is_read(tmp_path, encoding):
    (tmp_path / "long.csv").write_text(f"{'x' * 999}\n" * 1000 + "José", encoding)
    assert list(read_lines(tmp_path / "long.csv"))[-1] == "José"


def test_file_without_line_breaks_is_rejected_in_bounded_memory(tmp_path):
    with (tmp_path / "labels.csv").open("wb") as file:
        file.truncate(15 * 10**8)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="a line of over 32 MB"):
            next(read_lines(tmp_path / "labels.csv"))
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()
