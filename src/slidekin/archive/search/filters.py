"""Filtering the sources of an archive, and the rows of a table, by their metadata."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from slidekin.archive.reader import ArchiveReader
from slidekin.core.errors import SlidekinError
from slidekin.core.types import BoolArray
from slidekin.readers.table import Row, Table, normalize_text

type Where = Mapping[str, object] | Iterable[str] | str | None
"""``{"organ": "colon"}``, ``{"organ": ["colon", "ileum"]}`` or ``["organ=colon", "stain!=PAS"]``.

Every column must match. Several required values of one column are alternatives. Comparison is
case-insensitive, and a missing value equals the empty string.
"""


@dataclass(frozen=True, slots=True)
class MetadataFilter:
    """A parsed ``Where``.

    ``conditions`` maps (column, is_equality) to the folded values that the column must equal
    one of, or must differ from.
    """

    conditions: dict[tuple[str, bool], list[str]]

    @classmethod
    def parse(cls, where: Where) -> Self:
        conditions: dict[tuple[str, bool], list[str]] = defaultdict(list)
        if isinstance(where, Mapping):
            for column, required in where.items():
                values = required if isinstance(required, list | tuple | set) else [required]
                conditions[normalize_text(column), True] += [
                    normalize_text(str(value)) for value in values
                ]
            return cls(conditions)
        for text in [where] if isinstance(where, str) else where or ():
            if not (match := re.fullmatch(r"([^=]+?)(!?=)(.*)", text, re.DOTALL)):
                raise SlidekinError(f"a filter is COLUMN=VALUE or COLUMN!=VALUE, not {text!r}")
            conditions[normalize_text(match[1]), match[2] == "="].append(normalize_text(match[3]))
        return cls(conditions)

    @property
    def columns(self) -> list[str]:
        return [column for column, _ in self.conditions]

    def format_conditions(self) -> list[str]:
        """Return the conditions as normalized ``COLUMN=VALUE`` and ``COLUMN!=VALUE`` strings."""
        return [
            f"{column}{'=' if is_equality else '!='}{value}"
            for (column, is_equality), values in self.conditions.items()
            for value in values
        ]

    def filter_rows(self, table: Table) -> list[Row]:
        """Return the matching rows. Conditions on columns that ``table`` lacks are ignored."""
        rows = list(table.rows)
        for (column, is_equality), values in self.conditions.items():
            if column in table.columns:
                rows = [
                    row for row in rows if (normalize_text(row[column]) in values) == is_equality
                ]
        return rows

    def compute_mask(self, reader: ArchiveReader) -> BoolArray:
        """Return whether each source matches. An unknown column is a ``NotFoundError``."""
        mask = np.ones(reader.source_count, bool)
        for (column, is_equality), values in self.conditions.items():
            codes_by_value, codes = reader.get_column_codes(column)
            code_matches = np.full(len(codes_by_value), not is_equality)
            code_matches[[codes_by_value[v] for v in values if v in codes_by_value]] = is_equality
            mask &= code_matches[codes]
        return mask
