"""Ingest of nuclei: an archive in which each nucleus is a tile.

A source has no ``stamp``, since its image was not tiled. Its ``fingerprint`` is that of the image,
a space, and a digest of the detection options.
"""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from slidekin.applications.cells.detection import find_nuclei
from slidekin.applications.cells.masks import MaskLookup
from slidekin.applications.cells.measurement import MEASURES
from slidekin.archive import maintenance
from slidekin.archive.archive import Archive
from slidekin.archive.ingest.metadata import read_metadata
from slidekin.archive.ingest.pairing import Relation
from slidekin.archive.ingest.reader_pool import ReaderPool
from slidekin.archive.ingest.reconciliation import Reconciliation, reconcile_sources
from slidekin.archive.ingest.requests import THUMBNAIL_PX, ReaderContext, Request
from slidekin.archive.ingest.result import AddResult, report_deleted_marks
from slidekin.archive.ingest.segment_writer import open_segment_writer, remove_sources
from slidekin.core.errors import InputWarning, ReadError, SlidekinError
from slidekin.core.types import (
    Boxes,
    Failure,
    Features,
    FeatureSet,
    Progress,
    Region,
    StrPath,
    ignore_progress,
    validate_mpp,
)
from slidekin.readers.discovery import discover_images
from slidekin.readers.fingerprint import hash_files
from slidekin.reports.images import encode_jpeg
from slidekin.store import catalogue
from slidekin.store.records import SourceRecord
from slidekin.store.snapshot import Snapshot
from slidekin.store.writer import Writer, open_writer

_EXTRACTORS = {False: "nuclei by watershed, version 1", True: "nuclei from masks, version 1"}


def get_nuclei_feature_set(snapshot: Snapshot, from_masks: bool) -> FeatureSet:
    """Return the feature set for nuclei, or raise if the archive holds incomparable features."""
    stored, expected = snapshot.settings.get_feature_set(None), _EXTRACTORS[from_masks]
    extractor = stored.encoder or (stored.recipe or {}).get("extractor")
    if extractor == _EXTRACTORS[not from_masks] and snapshot.sources:
        hint = "leave the masks out" if from_masks else "give masks here too"
        raise SlidekinError(f"{snapshot.root}: this archive holds {extractor}; {hint}")
    if stored.encoder or (snapshot.sources and extractor != expected):
        raise SlidekinError(
            f"{snapshot.root}: this archive holds {extractor or 'other'} features; "
            "nuclei need a new one, made by `slidekin cells add`"
        )
    return replace(stored, columns=len(MEASURES), recipe={"extractor": expected})


def add_cells(
    archive: StrPath,
    paths: StrPath | Iterable[StrPath],
    *,
    metadata: StrPath | None = None,
    masks: StrPath | None = None,
    region: Sequence[int] | None = None,
    mpp: float | None = None,
    wait: float = 0,
    progress: Progress = ignore_progress,
) -> AddResult:
    """Store the nuclei of new and changed images under ``paths``. ``archive`` may be a new path.

    ``masks`` is a directory with a file of the same stem for each image. ``mpp`` is the pixel size
    of files that record none. ``tiles`` in the result counts nuclei.
    """
    start_time, paths = time.monotonic(), [paths] if isinstance(paths, str | PathLike) else [*paths]
    validate_mpp(mpp)
    box = None if region is None else Region.from_values(region)
    table = None if metadata is None else read_metadata(metadata)
    mask_lookup = None if masks is None else MaskLookup(Path(masks).expanduser())
    discovery = discover_images(paths)
    images = [
        candidate
        for candidate in discovery.candidates.values()
        if not (mask_lookup and mask_lookup.is_mask(candidate.path))
    ]
    if not images:
        cause = f"no images were found in: {', '.join(map(str, paths))}"
        raise SlidekinError(discovery.failures[0].error if discovery.failures else cause)
    root, result = Path(archive).expanduser().resolve(), AddResult(failed=discovery.failures)
    if not catalogue.exists(root):
        Archive.create(root, None, "l1", wait=wait)
    with open_writer(Archive.open(root).path, wait) as writer:
        snapshot = Snapshot.load(root)
        feature_set = get_nuclei_feature_set(snapshot, mask_lookup is not None)
        reconciliation = reconcile_sources(snapshot, images, table)
        pairs = reconciliation.pairing.pairs
        result.failed += reconciliation.pairing.failures
        result.unmatched = reconciliation.matches.unmatched
        result.warnings = [*discovery.warnings, *reconciliation.warnings]
        result.relinked = [pair.path for pair in pairs if pair.relation is Relation.MOVED]
        with report_deleted_marks(root, result.warnings):
            reconciliation.commit(writer, reconciliation.list_described_records())
            requests = list(_create_requests(reconciliation, mask_lookup, box, mpp, result.failed))
            _execute_requests(writer, feature_set, requests, result, progress)
        maintenance.refit_indexes(writer)
    result.seconds = time.monotonic() - start_time
    return result


class _DetectedNuclei(NamedTuple):
    record: SourceRecord
    boxes: Boxes
    features: Features
    thumbnail: bytes | None


@dataclass(frozen=True)
class _NucleiRequest(Request[tuple[_DetectedNuclei | None, list[str]]]):
    """Returns the nuclei of an image, or None if they are already stored, and any warnings.

    ``content`` is the image's fingerprint, and ``stored_fingerprint`` that of its source, if any.
    """

    name: str
    content: str
    metadata: dict[str, str]
    stored_fingerprint: str | None
    mask_path: Path | None
    region: Region | None
    default_mpp: float | None

    def execute(self, context: ReaderContext) -> tuple[_DetectedNuclei | None, list[str]]:
        slide = context.open_slide(self.path)
        warnings = list(slide.warnings)
        if slide.scene_count > 1:
            warnings.append(f"only the first of its {slide.scene_count} scenes is used")
        mpp = float(self.metadata.get("mpp", 0)) or slide.mpp or self.default_mpp
        options = repr((self.region, mpp, self.mask_path and hash_files([self.mask_path])))
        digest = hashlib.sha256(options.encode()).hexdigest()[:16]
        source_fingerprint = f"{self.content} {digest}"
        if source_fingerprint == self.stored_fingerprint:
            return None, warnings
        nuclei = find_nuclei(
            slide,
            self.region,
            mask=self.mask_path,
            mpp=mpp,
            progress=lambda _, fraction: context.send_heartbeat(fraction),
        )
        record = SourceRecord(
            name=self.name,
            tile_count=len(nuclei),
            path=str(self.path),
            fingerprint=source_fingerprint,
            width=slide.width,
            height=slide.height,
            mpp=mpp,
            native_mpp=slide.mpp,
            tile_px=int(np.median(nuclei.boxes[:, 2:])) if len(nuclei) else 0,
            metadata=json.dumps(self.metadata),
        )
        thumbnail = None
        if not slide.has_burned_in_annotation:
            thumbnail = encode_jpeg(slide.read_thumbnail(slide.bounds, THUMBNAIL_PX))
        return _DetectedNuclei(record, nuclei.boxes, nuclei.features, thumbnail), warnings


def _create_requests(
    reconciliation: Reconciliation,
    masks: MaskLookup | None,
    region: Region | None,
    mpp: float | None,
    failures: list[Failure],
) -> Iterator[_NucleiRequest]:
    """Yield a request for each requested image, or append to ``failures`` if a file is missing."""
    for pair in filter(lambda pair: pair.is_requested, reconciliation.pairing.pairs):
        stored = pair.records[0] if pair.records else SourceRecord()
        try:
            yield _NucleiRequest(
                path=pair.candidate.path,
                name=pair.name,
                content=pair.content,
                metadata=reconciliation.get_metadata(pair),
                stored_fingerprint=stored.fingerprint if pair.is_indexed else None,
                mask_path=masks.find_mask(pair.candidate.discovered_path) if masks else None,
                region=region,
                default_mpp=mpp or stored.mpp,
            )
        except (ReadError, OSError) as error:
            failures.append(Failure(pair.path, str(error)))


def _execute_requests(
    writer: Writer,
    feature_set: FeatureSet,
    requests: Sequence[_NucleiRequest],
    result: AddResult,
    progress: Progress,
) -> None:
    """Store the nuclei of each request. One process suffices, as detection uses every core."""
    empty_names = []
    with ReaderPool(1) as pool, open_segment_writer(writer) as segment_writer:
        for index, request in enumerate(requests):

            def report_progress(fraction: float, index: int = index) -> None:
                progress(requests[index].path.name, (index + fraction) / len(requests))

            path, response = str(request.path), pool.execute_request(request, report_progress)
            if isinstance(response, ReadError):
                result.failed.append(Failure(path, str(response)))
                continue
            nuclei, warnings = response
            result.warnings += [InputWarning(path, message) for message in warnings]
            if nuclei is None:
                result.unchanged.append(path)
            elif len(nuclei.boxes):
                segment_writer.append_tiles(nuclei.boxes, [feature_set], [nuclei.features])
                segment_writer.finish_source(nuclei.record, nuclei.thumbnail)
                result.record_source(path, len(nuclei.boxes))
            else:
                empty_names.append(request.name)
                result.empty.append(path)
    remove_sources(writer, empty_names)
