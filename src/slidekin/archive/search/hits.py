"""The result of a search, with its vote, report and exports."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from slidekin.archive import files
from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search import hit_cards, hit_exports
from slidekin.archive.search.query import Query
from slidekin.core.errors import InputWarning, SlidekinError
from slidekin.core.types import Hit, StrPath
from slidekin.readers.table import normalize_text
from slidekin.reports.html import Card, render_template, save_html
from slidekin.rerank.protocol import Ranking

if TYPE_CHECKING:
    from pandas import DataFrame

_MAX_REPORT_CARDS = 500
_MAX_NOTEBOOK_CARDS = 23


@dataclass(frozen=True, slots=True)
class Vote:
    """A metadata ``value``, its ``share`` of the total weight, and its number of ``hits``."""

    value: str
    share: float
    hits: int


class Hits(list[Hit]):
    """A list of hits, best first, with their ``query`` and the ``reader`` that was searched."""

    def __init__(self, hits: Iterable[Hit], query: Query, reader: ArchiveReader) -> None:
        super().__init__(hits)
        self.query, self.reader = query, reader

    @property
    def warnings(self) -> list[InputWarning]:
        """Those of the query, and one for each overwritten file, whose hits have no ``path``."""
        snapshot = self.reader.snapshot
        names = dict.fromkeys(hit.source for hit in self if hit.path is None)
        paths = filter(None, (snapshot.resolve_path(snapshot.find_record(name)) for name in names))
        message = f"its hits lie on an earlier image: {files.CHANGED_MESSAGE}"
        return [*self.query.warnings, *(InputWarning(path, message) for path in paths)]

    def vote(self, column: str) -> list[Vote]:
        """Return the hits' values in a metadata ``column`` by descending weight.

        A hit's weight is 1 / (distance + mean distance / 10), so the shares do not depend on the
        scale of the metric. Hits with no value abstain.
        """
        if not self:
            return []
        self.reader.get_column_codes(column)  # Raises for an unknown column.
        column = normalize_text(column)
        offset = fmean(hit.distance for hit in self) / 10 or 1
        weights: dict[str, float] = {}
        counts: Counter[str] = Counter()
        spellings: dict[str, str] = {}
        for hit in self:
            if value := {"source": hit.source, **hit.metadata}.get(column):
                value = spellings.setdefault(normalize_text(value), value)
                weights[value] = weights.get(value, 0) + 1 / (hit.distance + offset)
                counts[value] += 1
        ranked = sorted(weights, key=weights.__getitem__, reverse=True)
        total = sum(weights.values())
        return [Vote(value, weights[value] / total, counts[value]) for value in ranked]

    def report(self, path: StrPath, vote: str | None = None) -> None:
        """Write a self-contained HTML page of the query, the hits and their locations."""
        save_html(Path(path), self.to_html(vote))

    def to_html(self, vote: str | None = None) -> str:
        """Return the page that ``report`` writes, with the vote on the column ``vote``."""
        return render_template(
            "hits.html",
            query=hit_cards.build_query_card(self.query),
            tiles=len(self.query.boxes),
            text=self.query.text,
            feature_set=self.reader.get_feature_set(self.query.feature_set),
            hits=list(zip(self, self.build_cards(), strict=False)),
            total=len(self),
            column=vote,
            votes=self.vote(vote) if vote else [],
        )

    def to_csv(self, path: StrPath) -> None:
        """Write a row for each hit, with its metadata."""
        hit_exports.write_table(self, path)

    def to_geojson(self, folder: StrPath) -> list[Path]:
        """Write a file of QuPath annotations for each source with a hit, and return the paths."""
        return hit_exports.write_geojson(self, folder)

    def to_frame(self) -> DataFrame:
        """Return a pandas data frame with the columns of ``to_csv``."""
        try:
            import pandas
        except ImportError:
            raise SlidekinError("a data frame needs pandas: pip install pandas") from None
        header, rows = hit_exports.build_hit_table(self)
        return pandas.DataFrame(rows, columns=header)

    def build_cards(self, max_count: int = _MAX_REPORT_CARDS) -> list[Card]:
        """Return the report cards of the first ``max_count`` hits."""
        return hit_cards.build_hit_cards(self.reader.snapshot, self[:max_count])

    def _repr_html_(self) -> str:
        """Render the hits in Jupyter."""
        cards = list(zip(self, self.build_cards(_MAX_NOTEBOOK_CARDS), strict=False))
        query_card = hit_cards.build_query_card(self.query)
        return render_template("notebook.html", query=query_card, hits=cards, total=len(self))


def build_hits(reader: ArchiveReader, ranking: Ranking) -> list[Hit]:
    snapshot, rows = reader.snapshot, ranking.rows
    hits: list[Hit] = []
    paths: dict[int, str | None] = {}
    columns = (
        reader.get_source_indices(rows),
        reader.get_boxes(rows),
        ranking.distances,
        reader.get_tile_ids(rows),
    )
    for source, box, distance, tile_id in zip(*(c.tolist() for c in columns), strict=True):
        record = snapshot.sources[source]
        if source not in paths:
            path = snapshot.resolve_path(record)
            paths[source] = None if files.is_overwritten(record, path) else path
        x, y, width, height = box
        slice_index = slice_height = None
        if record.slices > 1:
            slice_height = record.height // record.slices
            slice_index, y = divmod(y, slice_height)
        fields = len(hits) + 1, record.name, paths[source], x, y, width, height, distance
        metadata = json.loads(record.metadata)
        hits.append(Hit(*fields, metadata, tile_id, slice_index, slice_height, record.scene))
    return hits
