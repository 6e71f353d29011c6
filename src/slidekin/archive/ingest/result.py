"""The result of an ``add``."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from slidekin.core.errors import InputWarning
from slidekin.core.types import Failure
from slidekin.store import marks


@dataclass
class AddResult:
    """What ``add`` did, as lists of paths.

    ``relinked`` files were found at a new path. ``unmatched`` describes the rows of the metadata
    table that name no source. ``tiles`` and ``source_count`` count the new ones; a file gives a
    source for each scene. ``backends`` maps each encoder that ran to "openvino", "torch" or
    "numpy". ``warnings`` lists what was skipped, assumed or deleted.
    """

    added: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)
    relinked: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    tiles: int = 0
    seconds: float = 0.0
    backends: dict[str, str] = field(default_factory=dict)
    warnings: list[InputWarning] = field(default_factory=list)
    source_count: int = 0

    def record_source(self, path: str, tile_count: int) -> None:
        self.added.append(path)
        self.tiles += tile_count
        self.source_count += 1

    def extend(self, other: AddResult) -> None:
        """Append the encoding results of ``other``. Call ``deduplicate`` afterwards."""
        self.added += other.added
        self.empty += other.empty
        self.failed += other.failed
        self.backends |= other.backends
        self.warnings += other.warnings
        self.tiles += other.tiles
        self.seconds += other.seconds
        self.source_count += other.source_count

    def merge(self, other: AddResult) -> None:
        self.extend(other)
        self.deduplicate()

    def deduplicate(self) -> None:
        """List each file once, whatever its number of scenes, and each message once."""
        added = dict.fromkeys(self.added)
        reported = {*added, *(failure.path for failure in self.failed)}
        unchanged = dict.fromkeys(path for path in self.unchanged if path not in reported)
        self.added, self.unchanged = list(added), list(unchanged)
        self.empty = [p for p in dict.fromkeys(self.empty) if p not in added and p not in unchanged]
        self.failed = list(dict.fromkeys(self.failed))
        self.warnings = list(dict.fromkeys(self.warnings))


@contextmanager
def report_deleted_marks(root: Path, warnings: list[InputWarning]) -> Iterator[None]:
    """Append a warning for each file on whose tiles the block leaves fewer marks."""
    previous_counts = marks.count_by_image(root)
    yield
    current_counts = marks.count_by_image(root) if previous_counts else {}
    for image, (path, mark_count) in previous_counts.items():
        if (deleted_count := mark_count - current_counts.get(image, (path, 0))[1]) > 0:
            message = (
                f"marks deleted, as their tiles or query images were replaced: {deleted_count}"
            )
            warnings.append(InputWarning(path, message))
