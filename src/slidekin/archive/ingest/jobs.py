"""The units of ingest work: a job for each source, whose tiles are read in chunks."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from slidekin.core.types import Tiling

MAX_CHUNK_TILES = 32
_MAX_CHUNK_PIXELS = MAX_CHUNK_TILES * 300**2
_SMALL_FILE_BYTES = 2**20


def choose_chunk_size(sizes_px: Iterable[int]) -> int:
    """Return how many tiles to read at once, at each of ``sizes_px``. This bounds memory."""
    pixels_per_tile = sum(size_px**2 for size_px in sizes_px)
    return max(2, min(MAX_CHUNK_TILES, _MAX_CHUNK_PIXELS // pixels_per_tile))


@dataclass(frozen=True, slots=True)
class Job:
    """One scene of a file, to be tiled, encoded and stored as the source ``name``.

    ``mpp`` overrides the file's pixel size, and ``default_mpp`` applies if there is neither.
    ``dominant_kind`` is the most frequent kind in the archive, which resolves ambiguous images.
    """

    name: str
    path: Path
    files: tuple[Path, ...]
    size_bytes: int
    tiling: Tiling
    mpp: float | None
    default_mpp: float | None
    metadata: dict[str, str]
    dominant_kind: str | None = None
    scene: int = 0

    @property
    def is_small(self) -> bool:
        return self.size_bytes <= _SMALL_FILE_BYTES

    @property
    def cost(self) -> int:
        """The job's weight in progress reports, which is positive even for an empty file."""
        return self.size_bytes + 1
