"""The sources of one commit of an archive, arranged for filtering and paging."""

from collections import Counter, defaultdict
from functools import cached_property

import numpy as np

from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search.filters import MetadataFilter, Where
from slidekin.archive.source_ids import compute_source_id
from slidekin.core.types import Boxes, Int64Array, Source
from slidekin.readers.table import normalize_text


class SourceListing:
    """Summaries of the sources of ``reader``, each computed on first use."""

    def __init__(self, reader: ArchiveReader) -> None:
        self._reader, self._records = reader, reader.snapshot.sources
        self.source_count, self.tile_count = reader.source_count, reader.tile_count
        self.contents = reader.snapshot.content_version
        """A key that changes whenever a tile is added or removed."""

    def list_page(
        self, words: str, where: Where, offset: int, limit: int
    ) -> tuple[int, dict[str, Source]]:
        """Return how many sources match ``where`` and all ``words``, and one page of them.

        The page maps source ids to sources, in order of name.
        """
        indices = self._indices_by_name
        indices = indices[MetadataFilter.parse(where).compute_mask(self._reader)[indices]]
        for word in set(normalize_text(words).split()):
            texts = self._texts
            indices = indices[np.array([word in texts[index] for index in indices.tolist()], bool)]
        records = (self._records[index] for index in indices[offset : offset + limit])
        return len(indices), {
            compute_source_id(r): self._reader.snapshot.make_source(r) for r in records
        }

    def get_boxes(self, name: str) -> Boxes:
        """Return the boxes of the stored tiles of the source ``name``."""
        return self._reader.get_boxes(self._reader.find_rows(name))

    @cached_property
    def value_counts(self) -> dict[str, Counter[str]]:
        """For each metadata column, the number of sources with each value."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for metadata in self._reader.metadata:
            for column, value in metadata.items():
                counts[column][value] += 1
        return dict(counts)

    @cached_property
    def kinds(self) -> list[str]:
        """The kinds of the sources, the most frequent first."""
        return [kind for kind, _ in Counter(r.kind for r in self._records).most_common()]

    @cached_property
    def _indices_by_name(self) -> Int64Array:
        names = [record.name.casefold() for record in self._records]
        return np.array(sorted(range(len(names)), key=names.__getitem__), np.int64)

    @cached_property
    def _texts(self) -> list[str]:
        pairs = zip(self._records, self._reader.metadata, strict=True)
        return [
            normalize_text(" ".join([record.name, *metadata.values()]))
            for record, metadata in pairs
        ]
