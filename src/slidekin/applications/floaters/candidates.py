"""Selecting the stored tiles to compare with a slide's components."""

from collections.abc import Sequence

import numpy as np

from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search.retrieval import SearchScope, retrieve_candidates
from slidekin.core.types import Features, Int64Array

MAX_ROWS = 16_384
MAX_SOURCES = 64
_MAX_PROBES = 256
_MAX_PROBES_PER_COMPONENT = 8


def select_candidate_rows(
    reader: ArchiveReader, feature_set: str, sources: Int64Array, components: Sequence[Features]
) -> list[Int64Array]:
    """Return sorted rows for each of a subset of ``sources``, at most ``MAX_ROWS`` in total.

    A small archive gives all its rows. A large one gives the sources nearest to ``components``:
    the nearest tiles of each, and an evenly spaced sample of the same size.
    """
    if reader.tile_counts[sources].sum() <= MAX_ROWS and len(sources) <= MAX_SOURCES:
        return [reader.get_source_rows(source) for source in sources.tolist()]
    index = "origin" if reader.snapshot.get_index(feature_set, "origin") else "exact"
    searcher, scope = reader.get_searcher(feature_set, index), SearchScope(sources, by_source=True)
    probe_count = np.clip(_MAX_PROBES // len(components), 1, _MAX_PROBES_PER_COMPONENT)
    probes = [features[:probe_count] for features in components]
    rankings = np.array(
        [retrieve_candidates(reader, searcher, probe, MAX_SOURCES, scope).rows for probe in probes]
    )
    # Every component's best source precedes any component's second best.
    ranked_sources = dict.fromkeys(reader.get_source_indices(rankings.T.ravel()).tolist())
    selected = np.sort(list(ranked_sources)[:MAX_SOURCES])
    sample_size = MAX_ROWS // len(selected) // 2
    depth = max(1, sample_size // sum(map(len, probes)))
    row_ranges = reader.get_row_ranges(selected, grouped=True)
    neighbours = searcher.search(np.concatenate(probes), depth, row_ranges, len(selected))
    rows = []
    for group, source in enumerate(selected.tolist()):
        order = neighbours.distances[:, group].ravel().argsort()[:sample_size]
        nearest = neighbours.ids[:, group].ravel()[order]
        offsets = (
            np.linspace(0, reader.tile_counts[source] - 1, sample_size).round().astype(np.int64)
        )
        rows.append(np.union1d(nearest[nearest >= 0], reader.start_rows[source] + offsets))
    return rows
