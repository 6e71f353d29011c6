"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from slidekin.core.outputs import make_suffix_predicate, write_atomically
from slidekin.core.types import StrPath

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_IS_CSV = make_suffix_predicate(".csv")
_NEGATIVE_DECIMAL = re.compile(r"-\d+(\.\d+)?")


def write_csv(
    path: StrPath,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    is_replaceable: Callable[[Path], bool] = _IS_CSV,
) -> None:
    """Write a CSV file. An existing file is replaced only if ``is_replaceable`` accepts it."""
    text = format_csv(header, rows)
    # Without a byte order mark, Excel reads accents in the system's own code page.
    encoding = "ascii" if text.isascii() else "utf-8-sig"
    with write_atomically(path, is_replaceable) as temporary_path:
        temporary_path.write_text(text, encoding, errors="backslashreplace", newline="")


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format a table as CSV, prefixing an apostrophe to text that a spreadsheet would evaluate.

    All text is quoted, since a spreadsheet may split cells at semicolons. None is an empty cell.
    """
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_escape_cell, header))
    writer.writerows(map(_escape_cell, row) for row in rows)
    return buffer.getvalue()


def _escape_cell(cell: object) -> object:
    if isinstance(cell, Path):
        cell = str(cell)
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NEGATIVE_DECIMAL.fullmatch(cell):
        return f"'{cell}"
    return cell
