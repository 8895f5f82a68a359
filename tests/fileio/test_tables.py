"""Table size limits and formula escaping."""

import io
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from semisup.errors import UserError
from semisup.fileio.tables import parse_number, read_records, unescape_formula, write_table


def test_read_records_rejects_oversized_workbook_before_parsing(tmp_path):
    with (tmp_path / "labels.xlsx").open("wb") as file:
        file.truncate(10**8 + 1)
    with pytest.raises(UserError, match="limit of 100 MB"):
        read_records(tmp_path / "labels.xlsx", ["path"])


@given(st.text("'=+-@1a.\t"))
def test_write_table_escapes_formulas_reversibly(text):
    file = io.StringIO()
    write_table(file, ["a", "b"], [[text, 1]])
    cell = file.getvalue().split("\n")[1].removesuffix(",1")
    assert unescape_formula(cell) == text
    assert not cell.startswith(tuple("=+-@\t")) or math.isfinite(float(cell))


@given(st.integers(-(10**10), 10**10), st.sampled_from([",.", ".,", "\xa0,", "'."]))
def test_parse_number_reads_grouped_digits(hundredths, separators):
    cell = f"{hundredths / 100:,.2f}".translate(str.maketrans(",.", separators))
    assert parse_number(cell) == hundredths / 100


@pytest.mark.parametrize("cell", ["", "-", ".", "nan", "inf", "1,2,3", "1.2.3", "1 2", "E5"])
def test_parse_number_rejects_other_text(cell):
    assert parse_number(cell) is None
