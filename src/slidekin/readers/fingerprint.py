"""Detecting whether a file is the one that was indexed, without decoding it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

_MAX_FULLY_HASHED_BYTES = 64 * 2**20
_SAMPLE_COUNT, _SAMPLE_BYTES = 64, 2**16


@dataclass(frozen=True, slots=True)
class FileStat:
    """The total ``size`` in bytes of a source's files, and their latest mtime and ctime."""

    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def from_files(cls, files: Sequence[Path]) -> Self:
        stats = [file.stat() for file in files]
        return cls(
            sum(stat.st_size for stat in stats),
            max(stat.st_mtime_ns for stat in stats),
            max(stat.st_ctime_ns for stat in stats),
        )

    @property
    def is_fully_hashed(self) -> bool:
        """Whether the fingerprint covers every byte."""
        return self.size <= _MAX_FULLY_HASHED_BYTES


@lru_cache(maxsize=4096)
def compute_fingerprint(files: tuple[Path, ...], file_stat: FileStat) -> str:
    """Return the cached ``hash_files(files)``. The files' current stat is part of the cache key."""
    return hash_files(files)


def hash_files(files: Sequence[Path]) -> str:
    """Hash every byte of each file up to 64 MiB, and evenly spaced samples of a larger one."""
    digest = hashlib.sha256()
    for path in filter(Path.is_file, files):
        size = path.stat().st_size
        digest.update(f"{size}:".encode())
        with path.open("rb") as file:
            if size <= _MAX_FULLY_HASHED_BYTES:
                digest.update(hashlib.file_digest(file, "sha256").digest())
                continue
            for index in range(_SAMPLE_COUNT):
                file.seek((size - _SAMPLE_BYTES) * index // (_SAMPLE_COUNT - 1))
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:32]
