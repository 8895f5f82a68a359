"""Reads delimited text, JSON Lines and workbooks, and writes CSV that is safe in a spreadsheet."""

import csv
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from semisup.errors import UserError
from semisup.fileio.text import detect_encoding, read_lines

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
DELIMITERS = ",;\t|"
_HEADER_SEARCH_ROWS = 30
_MAX_TEXT_BYTES = 4 * 10**9
_MAX_WORKBOOK_BYTES = 10**8
# A spreadsheet evaluates such a cell as a formula. A leading apostrophe makes it text.
_FORMULA_PATTERN = re.compile(r"(?![-+]\d+(\.\d+)?$)'*[=+\-@\t\r]")
# Pasting and fixed-width exports leave these at the ends of a cell.
_INVISIBLE_CHARACTERS = "\0\u200b\u200e\u200f\ufeff"
# A single comma or point is a decimal mark.
_NUMBER_PATTERN = re.compile(
    r"(?P<integer>[-+]?(\d*|\d{1,3}(?P<group>[ ,.'])\d{3}((?P=group)\d{3})*))"
    r"((?!(?P=group))[.,](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d{1,2})?"
)
# A lone surrogate, which no decoded file contains.
_END_MARKER = "\ud800"

# One cell of a pixel table holds a whole image.
csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))


class Row(NamedTuple):
    """A non-empty table row.

    Attributes:
        number: The 1-based row number, as a spreadsheet displays it.
        cells: The text of the cells, stripped of surrounding whitespace.
    """

    number: int
    cells: list[str]

    def get_cell(self, column: int | None) -> str:
        """Returns the cell at index `column`, or "" if `column` is `None` or out of range."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""


Table = tuple[Row, Iterator[Row]]
"""The first row, and an iterator over the non-empty rows after it."""


def normalise_column_name(name: str) -> str:
    """Returns `name` without case, spaces or punctuation: "File name" gives "filename"."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def parse_number(cell: str) -> float | None:
    """Returns the number in `cell` or `None`. It reads "1,038.5", "1.038,5" and "1 038,5" alike."""
    match = _NUMBER_PATTERN.fullmatch(unicodedata.normalize("NFKC", cell))
    if match is None or not (match["fraction"] or match["integer"].lstrip("-+")):
        return None
    integer = re.sub(r"[ ,.']", "", match["integer"])
    return float(f"{integer}.{match['fraction'] or 0}{match['exponent'] or ''}")


def read_table(path: Path, is_first_row: Callable[[Row], bool], expected: str) -> Table:
    """Returns the result of `find_table`, and raises `UserError` if there is none.

    Args:
        expected: A description of the first row, for the error message.
    """
    if (table := find_table(path, is_first_row)) is None:
        raise UserError(f"{path} contains no recognised table. Expected {expected}.")
    return table


def find_table(path: Path, *predicates: Callable[[Row], bool]) -> Table | None:
    """Returns the table in a text file or a workbook, without any title rows, or `None`.

    Args:
        predicates: Tests for the table's first row, in descending priority. The matching row also
            selects the delimiter or the worksheet.
    """
    if not path.is_file():
        raise UserError(f"File {path} does not exist.")
    suffix = path.suffix.lower()
    max_bytes = _MAX_WORKBOOK_BYTES if suffix in WORKBOOK_SUFFIXES else _MAX_TEXT_BYTES
    if path.stat().st_size > max_bytes:
        raise UserError(
            f"{path} exceeds the limit of {max_bytes // 10**6:,} MB for this file type. Split it."
        )
    if suffix in WORKBOOK_SUFFIXES:
        return _find_worksheet_table(path, predicates)
    if suffix in JSON_LINES_SUFFIXES:
        header, rows = _read_json_lines(path)
        return (header, rows) if any(predicate(header) for predicate in predicates) else None
    return _find_delimited_table(path, predicates)


def read_records(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    """Returns the rows of a table with a header, reduced to `columns` in the given order."""
    names = [normalise_column_name(name) for name in columns]
    header, rows = read_table(
        path,
        lambda row: set(names) <= set(map(normalise_column_name, row.cells)),
        f"a header with the columns {', '.join(columns)}",
    )
    header_names = [normalise_column_name(cell) for cell in header.cells]
    if repeated_name := next((name for name in names if header_names.count(name) > 1), None):
        raise UserError(f"{path} has two columns named '{repeated_name}'. Keep one.")
    indices = [header_names.index(name) for name in names]
    return (
        Row(row.number, [row.get_cell(index) for index in indices])
        for row in rows
        if row.cells != header.cells  # Concatenated tables repeat the header.
    )


def _skip_title_rows(rows: Iterator[Row], is_first_row: Callable[[Row], bool]) -> Table | None:
    first_row = next(filter(is_first_row, islice(rows, _HEADER_SEARCH_ROWS)), None)
    return None if first_row is None else (first_row, rows)


def _parse_rows(raw_rows: Iterable[Iterable[object]]) -> Iterator[Row]:
    """Yields the non-empty rows, numbered from 1."""
    for row_number, values in enumerate(raw_rows, 1):
        cells = [_parse_cell(value) for value in values]
        if any(cells):
            yield Row(row_number, cells)


def _parse_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return unescape_formula(str(value).strip().strip(_INVISIBLE_CHARACTERS).strip())


def _find_delimited_table(path: Path, predicates: Sequence[Callable[[Row], bool]]) -> Table | None:
    encoding = detect_encoding(path)
    # Spaces separate the columns only where nothing else could, because names contain them too.
    first_lines = islice(read_lines(path, encoding), _HEADER_SEARCH_ROWS)
    has_delimiter = any(delimiter in line for line in first_lines for delimiter in DELIMITERS)
    errors = []
    for predicate, delimiter in product(predicates, DELIMITERS if has_delimiter else ", "):
        rows = _parse_rows(_read_delimited_rows(path, encoding, delimiter))
        try:
            table = _skip_title_rows(rows, predicate)
        except UserError as error:  # Quotes can be unbalanced under the wrong delimiter.
            errors.append(error)
            continue
        if table is not None:
            return (table[0], _check_cell_counts(path, table)) if delimiter == " " else table
    if errors:
        raise errors[0]
    return None


def _read_delimited_rows(path: Path, encoding: str, delimiter: str) -> Iterator[list[str]]:
    lines = read_lines(path, encoding)
    # The reader consumes the end marker as part of a row only inside an open quote.
    reader = csv.reader(chain(lines, [_END_MARKER]), delimiter=delimiter, skipinitialspace=True)
    try:
        for row_number, cells in enumerate(reader, 1):
            if cells == [_END_MARKER]:
                return
            if cells and cells[-1].endswith(_END_MARKER):
                raise UserError(f"{path}, row {row_number}: a quote is never closed. Remove it.")
            yield cells[:-1] if delimiter == " " and cells[-1:] == [""] else cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}.") from error


def _check_cell_counts(path: Path, table: Table) -> Iterator[Row]:
    """Yields the rows of a space-separated table, where a blank cell would shift the later ones."""
    first_row, rows = table
    for row in rows:
        if 1 < len(row.cells) < len(first_row.cells) or any("\n" in cell for cell in row.cells):
            raise UserError(
                f"{path}, row {row.number}: expected {len(first_row.cells)} values on one line, "
                "separated by spaces. Use commas if a cell is blank."
            )
        yield row


def _read_json_lines(path: Path) -> Table:
    """Returns a header of all keys, numbered 0, and one row per line."""
    records = []
    for line_number, line in enumerate(read_lines(path), 1):
        try:
            record = json.loads(line.strip().strip(_INVISIBLE_CHARACTERS) or "{}")
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {line_number}: expected one complete JSON object.")
        records.append(record)
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    raw_rows = ([_format_json_value(record.get(key)) for key in keys] for record in records)
    return Row(0, keys), _parse_rows(raw_rows)


def _format_json_value(value: object) -> object:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else value


def _find_worksheet_table(path: Path, predicates: Sequence[Callable[[Row], bool]]) -> Table | None:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            worksheets = {
                name: _read_worksheet(workbook.get_sheet_by_name(name, load_merged_cells=True))
                for name in workbook.sheet_names
            }
    except CalamineError as error:
        raise UserError(f"{path} is not a readable workbook: {error}.") from error
    for predicate in predicates:
        tables = {
            name: table
            for name, raw_rows in worksheets.items()
            if (table := _skip_title_rows(_parse_rows(raw_rows), predicate))
        }
        if len(tables) > 1:
            raise UserError(f"{path} has tables on the worksheets {list(tables)}. Keep only one.")
        if tables:
            return next(iter(tables.values()))
    return None


def _read_worksheet(worksheet: "CalamineSheet") -> list[list[object]]:
    """Returns the rows, with a vertically merged cell's value repeated in all of its rows.

    An error cell becomes its text, such as "#REF!".
    """
    from python_calamine import CellError

    rows: list[list[object]] = [
        [cell.value if isinstance(cell, CellError) else cell for cell in row]
        for row in worksheet.to_python(skip_empty_area=False, preserve_errors=True)
    ]
    for (top, left), (bottom, _) in worksheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PATTERN.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Returns `cell` without the apostrophe that `write_table` puts before a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA_PATTERN.match(cell) else cell


def write_table(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Writes CSV, escaping text that a spreadsheet would evaluate as a formula."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(header)
    writer.writerows([_escape_formula(cell) for cell in row] for row in rows)
