"""Determining which scenes an ``add`` must encode, and which sources need only a new record."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from slidekin.archive import files
from slidekin.archive.ingest.jobs import Job
from slidekin.archive.ingest.pairing import Pair, Relation, pair_files
from slidekin.archive.ingest.reconciliation import Reconciliation, reconcile_sources
from slidekin.core.types import Failure
from slidekin.readers.discovery import Discovery, discover_images
from slidekin.readers.table import Table
from slidekin.store.records import OUTDATED, SourceRecord
from slidekin.store.snapshot import Snapshot
from slidekin.tiling.tile_selection import compute_tile_size


@dataclass
class IngestPlan:
    """``updates`` are changed records of sources that need no encoding.

    The number of scenes of a new file is known only once it has been read, so ``jobs`` holds its
    first scene, and ``plan_remaining_scenes`` gives the rest.
    """

    reconciliation: Reconciliation
    default_mpp: float | None
    jobs: list[Job] = field(default_factory=list)
    updates: list[SourceRecord] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    relinked: list[str] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    _pending_scenes: dict[Path, tuple[Pair, float | None]] = field(default_factory=dict)

    def plan_remaining_scenes(
        self, scene_counts: Mapping[Path, int]
    ) -> tuple[list[Job], list[str]]:
        """Return jobs for the later scenes of files, and the names of scenes that they now lack."""
        jobs, obsolete_names = [], []
        for path, (pair, mpp) in self._pending_scenes.items():
            if scene_count := scene_counts.get(path):
                jobs += [self._make_job(pair, scene, mpp) for scene in range(1, scene_count)]
                obsolete_names += [
                    self.reconciliation.pairing.get_source_name(pair, record.scene)
                    for record in pair.records
                    if record.scene >= scene_count and pair.relation is not Relation.COPIED
                ]
        return jobs, obsolete_names

    def plan_file(self, pair: Pair) -> None:
        mpp = self.default_mpp if pair.is_requested else None
        if pair.relation is Relation.MOVED:
            self.relinked.append(pair.path)
        if pair.records and pair.relation is not Relation.REPLACED:
            mpp = mpp or _get_supplied_mpp(pair.records[0])
        if not pair.is_indexed or _needs_reindexing(pair):
            self._pending_scenes[pair.candidate.path] = pair, mpp
            self.jobs.append(self._make_job(pair, 0, mpp))
            return
        current_scenes = set()
        for record in pair.records:
            relinked = self.reconciliation.pairing.relink_record(pair, record)
            metadata = self.reconciliation.get_metadata(pair, record.scene)
            if self._plan_update(relinked, metadata, mpp):
                current_scenes.add(record.scene)
        scenes = (
            range(pair.records[0].scene_count)
            if pair.is_requested
            else [r.scene for r in pair.records]
        )
        self.jobs += [self._make_job(pair, s, mpp) for s in scenes if s not in current_scenes]
        self.unchanged += [pair.path] if pair.is_requested else []

    def plan_metadata_update(self, record: SourceRecord) -> None:
        """Apply the table to a stored source whose file was not among the paths."""
        metadata = self.reconciliation.get_described_metadata(record)
        if self._plan_update(record, metadata, _get_supplied_mpp(record)):
            return
        snapshot = self.reconciliation.snapshot
        discovery = discover_images([snapshot.resolve_path(record) or record.name])
        pairing = pair_files(snapshot, discovery.candidates.values())
        self.failures += [*discovery.failures, *pairing.failures]
        for pair in pairing.pairs:
            if record in pair.records and pair.is_indexed:
                pair.name = files.get_file_name(record)
                self.jobs.append(self._make_job(pair, record.scene, None))

    def _plan_update(
        self, record: SourceRecord, metadata: dict[str, str], default_mpp: float | None
    ) -> bool:
        """Queue the new metadata and scale. Return False if they change the tile grid."""
        mpp = _get_stated_mpp(metadata) or record.native_mpp or default_mpp
        if record.file_stat and mpp != record.mpp:
            tiling = self.reconciliation.snapshot.settings.tiling
            size = record.width, record.height // record.slices
            was_inferred = record.kind == "radiology" and record.native_mpp is None
            is_other_kind = was_inferred and tiling.infer_kind(mpp) == "slide"
            if (
                is_other_kind
                or compute_tile_size(tiling, *size, mpp, record.kind) != record.tile_px
            ):
                return False
        updated = record._replace(metadata=json.dumps(metadata), mpp=mpp)
        if updated != record:
            self.updates.append(updated)
        return True

    def _make_job(self, pair: Pair, scene: int, default_mpp: float | None) -> Job:
        metadata = self.reconciliation.get_metadata(pair, scene)
        return Job(
            name=self.reconciliation.pairing.get_source_name(pair, scene),
            path=pair.candidate.path,
            files=pair.candidate.files,
            size_bytes=pair.file_stat.size,
            tiling=self.reconciliation.snapshot.settings.tiling,
            mpp=_get_stated_mpp(metadata),
            default_mpp=default_mpp,
            metadata=metadata,
            scene=scene,
        )


def plan_ingest(
    snapshot: Snapshot, discovery: Discovery, table: Table | None, mpp: float | None
) -> IngestPlan:
    """``mpp`` is the pixel size of the discovered files that state none."""
    reconciliation = reconcile_sources(snapshot, discovery.candidates.values(), table)
    plan = IngestPlan(reconciliation, mpp)
    plan.failures = [*discovery.failures, *reconciliation.pairing.failures]
    for pair in reconciliation.pairing.pairs:
        plan.plan_file(pair)
    for record in reconciliation.described:
        plan.plan_metadata_update(record)
    return plan


def _needs_reindexing(pair: Pair) -> bool:
    if not pair.is_requested:
        return False
    record = pair.records[0]
    is_outdated = record.file_stat is None or record.reader_version == OUTDATED
    return is_outdated or pair.may_be_edited


def _get_stated_mpp(metadata: Mapping[str, str]) -> float | None:
    return float(metadata["mpp"]) if "mpp" in metadata else None


def _get_supplied_mpp(record: SourceRecord) -> float | None:
    """Return the pixel size that an earlier ``add`` was given as an option."""
    return None if record.native_mpp or "mpp" in json.loads(record.metadata) else record.mpp
