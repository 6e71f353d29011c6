"""Verifying the integrity of an archive."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from slidekin.archive import files
from slidekin.core.errors import DamagedError
from slidekin.core.types import Progress
from slidekin.store import catalogue
from slidekin.store.arrays import StoredArray
from slidekin.store.records import BOXES, get_feature_array_name
from slidekin.store.snapshot import Snapshot


@dataclass
class IntegrityReport:
    """The result of ``Archive.check``. The archive is intact if there are no ``problems``.

    ``damaged`` names the sources to remove and add again, and ``damaged_indexes`` the indexes to
    rebuild. ``missing`` lists slide files that no longer exist, which is not a problem.
    ``changed`` lists files whose content differs from what was indexed, which is.
    """

    problems: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    damaged_indexes: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems


def check_integrity(snapshot: Snapshot, progress: Progress) -> IntegrityReport:
    report = IntegrityReport(missing=[path for path in snapshot.by_path if not Path(path).exists()])
    with catalogue.connect(snapshot.root) as connection:
        lines = [line for (line,) in connection.execute("PRAGMA integrity_check") if line != "ok"]
    report.problems += [f"{snapshot.root / catalogue.CATALOGUE}: {line}" for line in lines]
    required = {BOXES, *(get_feature_array_name(s.name) for s in snapshot.settings.feature_sets)}
    intact_row_counts = {}
    for position, (segment_id, segment) in enumerate(snapshot.segments.items()):
        progress("checking", position / len(snapshot.segments))
        errors = list(_verify_arrays(segment.arrays))
        report.problems += errors
        if not errors and required <= segment.arrays.keys():
            intact_row_counts[segment_id] = min(array.shape[0] for array in segment.arrays.values())
    if errors := [error for state in snapshot.states.values() for error in _verify_arrays(state)]:
        report.problems += errors
        intact_row_counts.clear()  # Without its codebook, no query can be encoded.
    for record in snapshot.sources:
        if record.first_row + record.tile_count > intact_row_counts.get(record.segment, 0):
            report.damaged.append(record.name)
    for index in snapshot.indexes:
        groups = [
            index.state,
            *(s.index_arrays.get(index.id, {}) for s in snapshot.segments.values()),
        ]
        errors = [error for arrays in groups for error in _verify_arrays(arrays)]
        report.problems += errors
        if errors or not all(groups[1:]):
            report.damaged_indexes.append(index.name)
    if (report.damaged or report.damaged_indexes) and report.ok:
        report.problems.append("the catalogue lacks the record of some arrays")
    for path, record in snapshot.by_path.items():
        if record.content and Path(path).exists() and not files.has_content(record, path):
            report.changed.append(path)
            report.problems.append(f"{path}: {files.CHANGED_MESSAGE}")
    return report


def _verify_arrays(arrays: Mapping[str, StoredArray]) -> Iterator[str]:
    for array in arrays.values():
        try:
            array.verify()
        except DamagedError as error:
            yield str(error).partition("; `")[0]
