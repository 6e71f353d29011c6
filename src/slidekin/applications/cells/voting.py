"""Classifying an image by the vote of its nuclei.

This is the scheme of Zhang, Xing, Su, Yang and Zhang (2015): each cell takes the label of its
nearest stored cells, and the image takes the majority label of its cells. They hash by KSH and
weight its buckets; here any index finds the neighbours, weighted by inverse label frequency.
"""

from dataclasses import dataclass

import numpy as np

from slidekin.applications.cells import rendering
from slidekin.applications.cells.ingest import get_nuclei_feature_set
from slidekin.applications.cells.nuclei import Nuclei
from slidekin.archive.archive import Archive
from slidekin.archive.reader import create_index
from slidekin.archive.search.filters import Where
from slidekin.archive.search.query import get_file_path
from slidekin.archive.search.selection import find_query_sources, select_sources
from slidekin.core.errors import SlidekinError
from slidekin.core.protocols import Searcher
from slidekin.core.types import Features, Int64Array, Progress, StrPath, ignore_progress
from slidekin.indexes.fitting import build_memory_searcher
from slidekin.reports.images import save_png

MAX_K = 1000
_TIE_FACTOR = 8
"""Short codes tie often, and ties favour the oldest rows, so up to this many times k rows vote."""
_MAX_BATCH_NEIGHBOURS = 2**19


@dataclass(frozen=True, slots=True)
class VoteCount:
    """A metadata ``value``, with the fraction and the number of the nuclei that voted for it."""

    value: str
    share: float
    nuclei: int


@dataclass(frozen=True, eq=False)
class CellClassification:
    """``tallies`` has the winner first. ``tally_indices`` has each nucleus's index in it."""

    nuclei: Nuclei
    tallies: list[VoteCount]
    tally_indices: Int64Array

    @property
    def label(self) -> str:
        return self.tallies[0].value

    def save_picture(self, path: StrPath) -> None:
        """Write a PNG in which each nucleus has the colour of its vote."""
        legend = [f"{tally.share:.0%}  {tally.value}" for tally in self.tallies]
        pixels, labels = self.nuclei.read_pixels(), self.nuclei.labels
        save_png(path, rendering.draw_votes(pixels, labels, self.tally_indices, legend))

    def to_csv(self, path: StrPath) -> None:
        """Write a row for each nucleus, with its measurements and its vote."""
        self.nuclei.to_csv(path, [self.tallies[i].value for i in self.tally_indices.tolist()])


def classify(
    archive: Archive,
    nuclei: Nuclei,
    column: str = "label",
    *,
    k: int = 15,
    index: str | None = None,
    where: Where = None,
    leave_out: str | None = None,
    progress: Progress = ignore_progress,
    **options: object,
) -> CellClassification:
    """Predict a metadata ``column`` by the vote of ``nuclei``, each by its ``k`` nearest nuclei.

    An image never votes for itself. Nor do sources that share its value in the column
    ``leave_out``, such as "patient". ``index`` is fitted in memory, on the voting sources only, if
    it is not stored, was fitted on the image, or is given ``options`` such as ``bits``.
    """
    if not 1 <= k <= MAX_K:
        raise SlidekinError(f"k must be from 1 to {MAX_K:,}, not {k}")
    reader = archive.get_reader()
    feature_set = get_nuclei_feature_set(reader.snapshot, nuclei.from_mask).name
    labels, path = reader.get_column_codes(column)[1], get_file_path(nuclei.image)
    query_sources = find_query_sources(reader, path.resolve()) if path else set()
    selected = select_sources(reader, where, query_sources, leave_out)
    voters = np.arange(len(labels)) if selected is None else selected
    voters = voters[labels[voters] >= 0]
    if not len(voters):
        raise SlidekinError(f"{archive.path}: no other source with a {column} is left to vote")
    if not len(nuclei):
        raise SlidekinError("no nuclei were found in the image, so there is nothing to vote")

    options = {option: value for option, value in options.items() if value is not None}
    stored = reader.snapshot.get_index(feature_set, index) if index else None
    if not options and (index is None or (stored and not query_sources)):
        searcher, row_ranges = (
            reader.get_searcher(feature_set, index),
            reader.get_row_ranges(voters),
        )
        row_labels = np.full(row_ranges[-1, 1], -1)
        for source in voters:
            row_labels[reader.get_source_rows(source)] = labels[source]
    else:
        progress("fitting the index", 0)
        options = {**(stored.options if stored else {}), **options}
        method = create_index(reader.snapshot.settings, feature_set, index or "exact", options)
        rows = np.concatenate([reader.get_source_rows(source) for source in voters])
        row_labels, row_ranges = (
            labels[reader.get_source_indices(rows)],
            np.array([[0, len(rows), 0]]),
        )
        searcher = build_memory_searcher(method, reader.get_features(feature_set, rows), row_labels)
    predicted = _predict_labels(searcher, row_ranges, row_labels, nuclei.features, k, progress)

    counts, values = np.bincount(predicted), reader.list_values(column)
    ranked = np.argsort(-counts, kind="stable")
    tallies = [
        VoteCount(values[(labels == label).argmax()], count / len(predicted), count)
        for label, count in zip(ranked.tolist(), counts[ranked].tolist(), strict=True)
        if count
    ]
    return CellClassification(nuclei, tallies, np.argsort(ranked)[predicted])


def _predict_labels(
    searcher: Searcher,
    row_ranges: Int64Array,
    row_labels: Int64Array,
    features: Features,
    k: int,
    progress: Progress,
) -> Int64Array:
    """Return the label of each row of ``features``, weighting votes by inverse label frequency."""
    weights = 1 / np.bincount(row_labels[row_labels >= 0]).clip(min=1)
    predicted, depth = [], k * _TIE_FACTOR
    batch_size = max(1, _MAX_BATCH_NEIGHBOURS // max(depth, len(weights)))
    for start in range(0, len(features), batch_size):
        progress("voting", start / len(features))
        neighbours = searcher.search(features[start : start + batch_size], depth, row_ranges)
        rows, distances = neighbours.ids[:, 0], neighbours.distances[:, 0]
        nucleus, rank = np.nonzero((rows >= 0) & (distances <= distances[:, k - 1 : k]))
        scores = np.zeros((len(rows), len(weights)))
        np.add.at(scores, (nucleus, row_labels[rows[nucleus, rank]]), 1)
        predicted.append((scores * weights).argmax(axis=1))
    return np.concatenate(predicted)
