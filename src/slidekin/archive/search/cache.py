"""Text matches, models and feature means that rerankers reuse for the lifetime of a reader."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from slidekin.archive.reader import ArchiveReader
from slidekin.core.types import Arrays, Features, Float64Array, Int64Array
from slidekin.store import full_text, models

_MAX_CACHED_TEXTS = 8
_CENTRE_SAMPLE_ROWS = 1024


class RerankCache:
    """Created by ``get_rerank_cache``. It must not refer to its reader, which is its weak key."""

    def __init__(self, reader: ArchiveReader) -> None:
        self._snapshot, self._first_ids = reader.snapshot, reader.get_tile_ids(reader.start_rows)
        self._matches: LRUCache[str, tuple[Int64Array, Float64Array]] = LRUCache(_MAX_CACHED_TEXTS)
        self._models: dict[tuple[str, str], Arrays] = {}
        self._centres: dict[str, Features] = {}
        self._matches_lock, self._models_lock = Lock(), Lock()

    def search_text(self, text: str) -> tuple[Int64Array, Float64Array]:
        """Return the sorted indices of the sources that match ``text``, and their BM25 scores."""
        with self._matches_lock:
            matches = self._matches.get(text)
        if matches is None:
            ids, scores = full_text.search(self._snapshot.root, text)
            order = np.argsort(ids)
            order = order[np.isin(ids[order], self._first_ids)]  # Others are newer than the reader.
            matches = self._first_ids.searchsorted(ids[order]), scores[order]
            with self._matches_lock:
                self._matches[text] = matches
        return matches

    def get_or_fit_model(self, feature_set: str, name: str, fit: Callable[[], Arrays]) -> Arrays:
        """Return a model from memory or the catalogue, or else call ``fit`` and store it."""
        key = feature_set, name
        with self._models_lock:
            if key not in self._models:
                if (arrays := models.load_stored_model(self._snapshot, *key)) is None:
                    models.try_store_model(self._snapshot, *key, arrays := fit())
                self._models[key] = arrays
            return self._models[key]

    def get_centre(self, reader: ArchiveReader, feature_set: str) -> Features:
        """Return the mean of sampled rows and one row of zeros, as in the centred metric."""
        if feature_set not in self._centres:
            rows = ArchiveCorpus(reader, feature_set).sample_rows(_CENTRE_SAMPLE_ROWS)
            features = reader.get_features(feature_set, rows)
            self._centres[feature_set] = features.sum(axis=0) / (len(rows) + 1)
        return self._centres[feature_set]


_CACHES: WeakKeyDictionary[ArchiveReader, RerankCache] = WeakKeyDictionary()


def get_rerank_cache(reader: ArchiveReader) -> RerankCache:
    return _CACHES.get(reader) or _CACHES.setdefault(reader, RerankCache(reader))


@dataclass(frozen=True, slots=True)
class ArchiveCorpus:
    """Implements ``Corpus`` for one feature set."""

    reader: ArchiveReader
    feature_set: str

    def sample_rows(self, max_count: int) -> Int64Array:
        total = self.reader.tile_count
        indices = np.random.default_rng(0).choice(total, min(max_count, total), replace=False)
        return self.reader.get_live_rows(np.sort(indices))

    def list_words(self, rows: Int64Array) -> list[list[str]]:
        indices, records = (
            self.reader.get_source_indices(rows).tolist(),
            self.reader.snapshot.sources,
        )
        by_source = {index: full_text.tokenize_source(records[index]) for index in set(indices)}
        return [by_source[index] for index in indices]

    def get_or_fit_model(self, key: str, fit: Callable[[], Arrays]) -> Arrays:
        return get_rerank_cache(self.reader).get_or_fit_model(self.feature_set, key, fit)
