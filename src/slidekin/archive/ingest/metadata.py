"""Matching the rows of a metadata table to sources."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from slidekin.archive.ingest.key_column import FILE_COLUMNS, KEY_COLUMNS, Column, choose_key_column
from slidekin.archive.ingest.source_lookup import ContentTest, Lookup, SourceLookup
from slidekin.core.errors import InputWarning, SlidekinError
from slidekin.core.types import StrPath, validate_mpp
from slidekin.readers.table import Row, Table, normalize_text, read_table


def read_metadata(table: StrPath | Table) -> Table:
    """Read a metadata table from its path, or return ``table`` if it is already parsed."""
    return table if isinstance(table, Table) else read_table(table, KEY_COLUMNS)


@dataclass(frozen=True)
class MetadataMatches:
    """The cells for each matched file, and a description of each row that matched none.

    ``scene_cells`` holds the rows that name one scene, by file name and scene index.
    """

    cells: dict[str, dict[str, str]] = field(default_factory=dict)
    unmatched: list[str] = field(default_factory=list)
    scene_cells: dict[tuple[str, int], dict[str, str]] = field(default_factory=dict)
    warnings: list[InputWarning] = field(default_factory=list)

    @property
    def names(self) -> set[str]:
        return {*self.cells, *(name for name, _ in self.scene_cells)}

    def apply_cells(self, name: str, metadata: Mapping[str, str], scene: int = 0) -> dict[str, str]:
        """Return ``metadata`` with the table's columns set. An empty cell clears its column."""
        merged = {**metadata, **self.cells.get(name, {}), **self.scene_cells.get((name, scene), {})}
        return {column: value for column, value in merged.items() if value}


def is_linked_file(linked_paths: Iterable[str], path: Path) -> bool:
    """The content test of a source with no fingerprint: it links to ``path``, or to no file."""
    existing = [linked for linked in linked_paths if Path(linked).is_file()]
    return not existing or any(map(path.samefile, existing))


def match_rows(
    table: Table,
    sources: Mapping[str, Iterable[str]],
    has_content: ContentTest = lambda name, path: True,
    get_stored: Callable[[str, int], Mapping[str, str]] = lambda name, scene: {},
) -> MetadataMatches:
    """Match rows to ``sources``, which gives the paths that each name is known by.

    A row that denotes an image on disk matches a source elsewhere only if ``has_content`` holds.
    A row that matches by file name alone may not change the metadata that ``get_stored`` returns.
    """
    lookup = SourceLookup(table.path.parent, sources, has_content)
    key = choose_key_column(table, lookup)
    matches = MetadataMatches()
    lines: dict[tuple[str, int | None], int] = {}
    unverified_rows = []
    for row, (result, scene) in zip(table.rows, _drop_weaker_lookups(key), strict=True):
        cell = row[key.title]
        file_cell = cell if scene is None else cell.rpartition("#")[0]
        others = {name: lookup.find_other_image(file_cell, name) for name in sorted(result.names)}
        names = [name for name, other_image in others.items() if other_image is None]
        if len(names) > 1:
            raise row.make_error(f"{cell!r} fits {' and '.join(names[:3])}; include its directory")
        if not names:
            cause = f" ({next(iter(others.values()))} is not in the archive)" if others else ""
            matches.unmatched.append(f"line {row.line}: {cell}{cause}")
            continue
        (name,), cells = names, _parse_cells(table, row, key.title)
        if result.ignored_directory and result.depth == 1:
            stored = get_stored(name, scene or 0)
            if changed := [c for c, v in cells.items() if c != key.title and stored.get(c, v) != v]:
                matches.unmatched.append(
                    f"line {row.line}: {cell} (its directory is not that of {name}, whose "
                    f"{', '.join(changed)} it would change; correct or omit the directory)"
                )
                continue
            unverified_rows.append(f"line {row.line}: {cell} was matched to {name}")
        if scene is None:
            earlier_cells = matches.cells.setdefault(name, cells)
        else:
            earlier_cells = matches.scene_cells.setdefault((name, scene), cells)
        if earlier_cells != cells:
            line = lines[name, scene]
            raise row.make_error(f"{name} has other values on line {line}; keep one row for it")
        lines[name, scene] = row.line
    if unverified_rows:
        message = (
            f"rows matched by file name alone, as their directories differ from those of the "
            f"sources: {len(unverified_rows)} ({unverified_rows[0]})"
        )
        matches.warnings.append(InputWarning(str(table.path), message))
    return matches


def _drop_weaker_lookups(key: Column) -> list[tuple[Lookup, int | None]]:
    """Return the column's lookups without the approximate ones that another row contradicts.

    A match that ignores directories or restores zeros is dropped if another row names the source
    more exactly, or if another row of the same directory agrees with its source in more components.
    """
    depth_by_name: dict[str, int] = defaultdict(int)
    depth_by_directory: dict[str | None, int] = defaultdict(int)
    for result, _ in key.lookups:
        if directory := result.ignored_directory:
            depth_by_directory[directory] = max(depth_by_directory[directory], result.depth)
        for name in result.names if len(result.names) == 1 else ():
            depth_by_name[name] = max(depth_by_name[name], result.depth)

    def is_weaker(result: Lookup) -> bool:
        is_approximate = result.ignored_directory is not None or result.depth == 0
        return is_approximate and (
            result.depth < depth_by_directory[result.ignored_directory]
            or all(result.depth < depth_by_name[name] for name in result.names)
        )

    return [(Lookup() if is_weaker(result) else result, scene) for result, scene in key.lookups]


def _parse_cells(table: Table, row: Row, key: str) -> dict[str, str]:
    cells = {c: row[c] for c in table.columns if c != key or key not in FILE_COLUMNS}
    if normalize_text(row["mpp"]) in ("na", "n/a", "#n/a", "nan", "null", "none", "unknown", "-"):
        cells["mpp"] = ""
    elif row["mpp"]:
        mpp = row.parse_float("mpp")
        try:
            validate_mpp(mpp)
        except SlidekinError as error:
            raise row.make_error(str(error)) from None
        cells["mpp"] = f"{mpp:.10g}"
    return cells
