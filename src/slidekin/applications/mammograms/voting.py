"""Classifying a region of a mammogram by the vote of the most similar stored regions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from slidekin.applications.mammograms import regions
from slidekin.applications.mammograms.findings import CALCIFICATION, MASS, NORMAL
from slidekin.applications.mammograms.indexing import FINDING, MAMMOGRAM_HASH
from slidekin.archive.archive import Archive
from slidekin.archive.crops import MAMMOGRAM_COLUMN
from slidekin.archive.search.filters import MetadataFilter, Where
from slidekin.archive.search.hits import Hits
from slidekin.archive.search.query import Query
from slidekin.core.errors import SlidekinError
from slidekin.core.types import Region, StrPath
from slidekin.readers.fingerprint import hash_files


@dataclass(frozen=True, slots=True)
class MammogramClassification:
    """``finding`` is "mass" or "normal". ``mass_share`` is a vote fraction, not a probability."""

    finding: str
    mass_share: float
    hits: Hits

    def report(self, path: StrPath) -> None:
        """Write an HTML page of the region, the vote and the hits."""
        self.hits.report(path, FINDING)


def classify(
    archive: Archive,
    film: StrPath,
    region: Sequence[int],
    k: int = 5,
    *,
    where: Where = None,
    leave_out: str | None = None,
    encoder: str | None = None,
    index: str | None = None,
) -> MammogramClassification:
    """Return the weighted vote of the ``k`` stored regions nearest to (x, y, width, height).

    Calcifications never vote, nor do regions of ``film`` itself, even if it has been moved or
    copied. Nor do those that share its value in the column ``leave_out``, such as "patient".
    """
    box = Region.from_values(region)
    with regions.open_mammogram(film) as mammogram:
        crop = regions.extract_crop(mammogram, box)
    name = f"{mammogram.path.name} at {box.x}, {box.y}"
    query = create_region_query(archive, mammogram.path, crop, name, encoder)
    if missing := {MASS, NORMAL} - set(archive.get_column(FINDING)):
        raise SlidekinError(
            f"{archive.path}: it has no {min(missing)} regions, so a vote has only one outcome"
        )
    hits = retrieve_regions(
        archive, query, k, where, f"{FINDING}!={CALCIFICATION}", leave_out, index
    )
    votes = hits.vote(FINDING)
    return MammogramClassification(
        votes[0].value, sum((v.share for v in votes if v.value == MASS), 0.0), hits
    )


def create_region_query(
    archive: Archive, path: Path, crop: regions.Grey, name: str, encoder: str | None
) -> Query:
    """Encode ``crop`` as a query that excludes the stored regions of the mammogram at ``path``.

    Regions are stored as crops, so their metadata identifies the mammogram, by path or by hash.
    """
    metadata = {source.name: source.metadata for source in archive.sources()}
    if not metadata or any(FINDING not in row for row in metadata.values()):
        raise SlidekinError(f"{archive.path}: it holds no regions; create it with `mammograms add`")
    content_hash = hash_files([path])
    paths = {
        row[MAMMOGRAM_COLUMN]
        for row in metadata.values()
        if row.get(MAMMOGRAM_HASH) == content_hash
    }
    paths.add(str(path))
    excluded = frozenset(
        source for source, row in metadata.items() if row[MAMMOGRAM_COLUMN] in paths
    )
    return replace(archive.query(crop, encoder=encoder), name=name, excluded_sources=excluded)


def retrieve_regions(
    archive: Archive,
    query: Query,
    k: int,
    where: Where,
    finding_condition: str,
    leave_out: str | None,
    index: str | None,
) -> Hits:
    """Return the ``k`` nearest regions that match ``where`` and ``finding_condition``."""
    conditions = [*MetadataFilter.parse(where).format_conditions(), finding_condition]
    hits = archive.search(query, k=k, where=conditions, leave_out=leave_out, index=index)
    if not hits:
        raise SlidekinError(
            f"{archive.path}: no region of another {leave_out or 'mammogram'} matches "
            + ", ".join(conditions)
        )
    return hits
