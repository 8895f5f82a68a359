"""Prints results to standard output."""

import json
import sys
from collections.abc import Iterable, Sequence

from semisup.fileio.tables import write_table

_MAX_INDENTED_ITEMS = 30


def print_json(result: object) -> None:
    """Prints `result` as indented JSON. A numeric list, or a long flat collection, is one line."""
    print(_format_json(json.loads(json.dumps(result)), indent=""))


def _format_json(value: object, indent: str) -> str:
    if not isinstance(value, dict | list) or _is_one_line(value):
        return json.dumps(value, ensure_ascii=False)
    inner_indent = indent + "  "
    if isinstance(value, list):
        lines = (inner_indent + _format_json(item, inner_indent) for item in value)
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    lines = (
        f"{inner_indent}{_format_json(key, '')}: {_format_json(item, inner_indent)}"
        for key, item in value.items()
    )
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def _is_one_line(collection: dict[str, object] | list[object]) -> bool:
    items = list(collection.values()) if isinstance(collection, dict) else collection
    if any(isinstance(item, dict | list) for item in items):
        return False
    is_numeric_list = collection is items and all(isinstance(item, int | float) for item in items)
    return is_numeric_list or not 0 < len(items) <= _MAX_INDENTED_ITEMS


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a CSV table whose cells a spreadsheet does not evaluate as formulas."""
    write_table(sys.stdout, header, rows)
