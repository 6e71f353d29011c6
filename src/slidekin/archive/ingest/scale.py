"""The tile size for slides of unknown scale in an archive of slides of known scale."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median_low

from slidekin.archive.ingest.jobs import Job
from slidekin.archive.ingest.reader_pool import ReaderPool
from slidekin.archive.ingest.requests import ScaleRequest
from slidekin.archive.modality import find_median_source
from slidekin.core.errors import InputWarning, ReadError
from slidekin.store.records import SourceRecord
from slidekin.store.snapshot import Snapshot
from slidekin.tiling.grid import sample_indices

_MAX_SAMPLED_FILES = 9
_MPP_HINT = "set it with --mpp or a metadata column mpp"


def assume_archive_scale(snapshot: Snapshot, pool: ReaderPool, jobs: Sequence[Job]) -> list[Job]:
    """Return ``jobs`` with the typical tile size as that of a slide of unknown scale.

    A query of unknown scale is tiled in the same way. In an archive without slides, a sample of the
    files of ``jobs`` decides.
    """
    tiling = snapshot.settings.tiling
    if tiling.tile_um is None or all(job.mpp or job.default_mpp for job in jobs):
        return list(jobs)
    if slides := [r for r in snapshot.sources if r.kind == "slide" and not _is_unscaled_patch(r)]:
        tile_px = find_median_source(slides).tile_px
    elif len(jobs) > 1:
        sample = [jobs[index] for index in sample_indices(len(jobs), _MAX_SAMPLED_FILES)]
        responses = pool.map_requests(ScaleRequest(job.path) for job in sample)
        scales = [
            job.mpp or mpp
            for job, mpp in zip(sample, responses, strict=True)
            if not isinstance(mpp, ReadError)
        ]
        known_scales = [mpp for mpp in scales if mpp and tiling.infer_kind(mpp) == "slide"]
        if not known_scales or 2 * len(known_scales) < len(scales):
            return list(jobs)
        tile_px = tiling.compute_tile_px(median_low(known_scales))
    else:
        return list(jobs)
    assumed = replace(tiling, tile_px=max(tile_px, 16))
    return [replace(job, tiling=assumed) for job in jobs]


def list_scale_warnings(
    previous: Snapshot, added: Sequence[SourceRecord]
) -> Iterator[InputWarning]:
    """Warn where the ``added`` sources mix slides of known and of unknown scale in the archive."""
    if not (tile_um := previous.settings.tiling.tile_um):
        return
    added_names = {record.name for record in added}
    old = [r for r in previous.sources if r.kind == "slide" and r.name not in added_names]
    new = [record for record in added if record.kind == "slide"]
    if not any(record.mpp for record in (*old, *new)):
        return
    for record in new:
        if record.mpp is None:
            message = (
                f"the pixel size is unknown, so {record.tile_px} px are assumed to be one tile of "
                f"{tile_um:g} µm, as on the archive's other slides; {_MPP_HINT}"
            )
            yield InputWarning(str(record.path), message)
    if old and not any(record.mpp for record in old):
        message = (
            f"the pixel size of its {len(old)} earlier slides is unknown, so their tiles may not "
            f"cover {tile_um:g} µm as those of the new slides do; {_MPP_HINT}"
        )
        yield InputWarning(str(previous.root), message)


def _is_unscaled_patch(record: SourceRecord) -> bool:
    return record.mpp is None and record.tile_px >= max(record.width, record.height)
