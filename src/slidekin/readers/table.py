"""Reading of tables: CSV with any common separator, and xlsx."""

import csv
import datetime
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile, ZipFile

from slidekin.core.errors import ReadError
from slidekin.core.types import StrPath

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell

MAX_TABLE_BYTES = 2**30
_SEPARATORS = ",;\t|"
_MAX_HEADER_ROW = 50

type _Lines = list[tuple[int, list[str]]]
"""The line number and the cells of each row."""


@dataclass(frozen=True, slots=True)
class Row:
    """The cells of one row by column, all as text. ``line`` counts from 1."""

    table: Path
    line: int
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def make_error(self, cause: str) -> ReadError:
        return ReadError(self.table, f"line {self.line}: {cause}")

    def parse_float(self, column: str) -> float:
        """Parse the cell in ``column``, which may have a decimal point or a decimal comma."""
        try:
            value = float(self[column].replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.make_error(f"{column} must be a number, not {self[column]!r}")
        return value

    def parse_integer(self, column: str) -> int:
        if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", self[column]):
            raise self.make_error(
                f"{column} is {self[column]!r}, which could be thousands or decimals; "
                "write it with no separator"
            )
        return round(self.parse_float(column))


@dataclass(frozen=True, slots=True)
class Table:
    path: Path
    columns: list[str]
    """In lower case."""
    rows: list[Row]

    def require_columns(self, *columns: str) -> None:
        if missing := [column for column in columns if column not in self.columns]:
            raise ReadError(
                self.path,
                f"it has no column {', '.join(missing)}; its columns are {', '.join(self.columns)}",
            )


def normalize_text(text: str) -> str:
    """Normalize the letter case, whitespace and Unicode composition of ``text`` for comparison."""
    return " ".join(unicodedata.normalize("NFC", text).lower().split())


def read_table(path: StrPath, expected_columns: Collection[str] = ()) -> Table:
    """Read a table. Its header is the first row that names one of ``expected_columns``."""
    path = Path(path).expanduser().absolute()
    try:
        _validate_size(path, path.stat().st_size)
        is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
        sheets = (
            _read_sheets(path) if is_workbook else iter([_read_text_lines(path, expected_columns)])
        )
        tables = list(filter(None, ([line for line in s if any(line[1])] for s in sheets)))
    except OSError as error:
        raise ReadError(path, error.strerror or str(error)) from error
    if not tables:
        raise ReadError(path, "the table is empty")
    lines = next(
        (t for t in tables if _find_named_header(t, expected_columns) is not None), tables[0]
    )
    if (header_index := _find_named_header(lines, expected_columns)) is None:
        header_index = _find_first_wide_row(lines)
    header_line, names = lines[header_index][0], list(map(normalize_text, lines[header_index][1]))
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ReadError(path, f"line {header_line}: the column {duplicates[0]!r} appears twice")
    rows = []
    for line, cells in lines[header_index + 1 :]:
        row = Row(
            path, line, {name: cell for name, cell in zip(names, cells, strict=False) if name}
        )
        if any(cells[len(names) :]):
            raise row.make_error(
                "it has more cells than the header; quote a cell that holds a separator"
            )
        if [
            normalize_text(cell) for cell in cells
        ] != names:  # Concatenated tables repeat the header.
            rows.append(row)
    return Table(path, [name for name in names if name], rows)


def _validate_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise ReadError(path, f"it exceeds the limit of {MAX_TABLE_BYTES >> 20} MiB for a table")


def _find_named_header(lines: _Lines, expected: Collection[str]) -> int | None:
    """Return the index of the widest early row that names an ``expected`` column, if any."""
    first_rows = [cells for _, cells in lines[:_MAX_HEADER_ROW]]
    widths = list(map(_count_filled, first_rows))
    candidates = [
        i for i, row in enumerate(first_rows) if any(normalize_text(c) in expected for c in row)
    ]
    best = max(candidates, key=widths.__getitem__, default=None)
    # A line such as "Source:, the registry" above the table can name a column too.
    return best if best is not None and 2 * widths[best] > max(widths) else None


def _find_first_wide_row(lines: _Lines) -> int:
    widths = [_count_filled(cells) for _, cells in lines[:_MAX_HEADER_ROW]]
    return next(
        index
        for index, width in enumerate(widths)
        if 3 * width > 2 * max(widths) or width == max(widths) - 1 > 1
    )


def _count_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _read_text_lines(path: Path, expected: Collection[str]) -> _Lines:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ReadError(path, 'it is not UTF-8 text; save it as "CSV UTF-8" or as .xlsx') from None

    def score_separator(separator: str) -> tuple[bool, int]:
        """Return whether ``separator`` yields a header, and the most rows of equal width."""
        try:
            lines = list(islice(_parse_csv(text, separator, strict=False), _MAX_HEADER_ROW))
        except csv.Error:
            return False, 0
        widths = Counter(len(cells) for _, cells in lines if len(cells) > 1)
        return _find_named_header(lines, expected) is not None, max(widths.values(), default=0)

    lines: _Lines = []
    try:
        for line in _parse_csv(text, max(_SEPARATORS, key=score_separator), strict=True):
            lines.append(line)
    except csv.Error as error:
        line_number = lines[-1][0] + 1 if lines else 1
        raise ReadError(path, f"line {line_number}: check the quotes here ({error})") from error
    return lines


def _parse_csv(text: str, separator: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict
    )
    for cells in reader:
        if cells and not cells[0].lower().startswith("sep="):  # Excel's separator hint.
            yield reader.line_num, [cell.strip() for cell in cells]


def _read_sheets(path: Path) -> Iterator[_Lines]:
    import openpyxl

    try:
        with ZipFile(path) as archive:
            _validate_size(path, sum(member.file_size for member in archive.infolist()))
        workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (BadZipFile, KeyError) as error:
        raise ReadError(path, "it is damaged, locked with a password, or not .xlsx") from error
    try:
        for sheet in workbook.worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # Some programs record the wrong extent.
                rows = enumerate(sheet.iter_rows(), 1)
                yield [(line, [_format_cell(cell) for cell in cells]) for line, cells in rows]
    finally:
        workbook.close()


def _format_cell(cell: ReadOnlyCell) -> str:
    """Format ``cell`` as a spreadsheet displays it, so that the ID 007 does not become 7."""
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and value == int(value):
        zero_format = re.fullmatch("0+", cell.number_format or "")
        return str(int(value)).zfill(len(zero_format[0]) if zero_format else 0)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value).strip()
