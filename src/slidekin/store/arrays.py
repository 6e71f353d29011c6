"""Immutable ``.npy`` files, written incrementally and verified by CRC-32."""

import os
import secrets
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import DamagedError
from slidekin.core.types import Arrays

_HEADER_BYTES = 128
_CHUNK_BYTES = 4 * 2**20
_MIN_MAPPED_BYTES = 2**20
"""Smaller files are read into memory, since every memory map holds a file descriptor."""


@dataclass(frozen=True, slots=True)
class StoredArray:
    """A finished file and its catalogue entry. ``crc32`` covers the data, not the header."""

    path: Path
    dtype: str
    shape: tuple[int, ...]
    crc32: int

    @property
    def _row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * prod(self.shape[1:])

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self._row_bytes

    def load(self) -> NDArray[Any]:
        """Return the array, memory-mapped unless it is small."""
        self._verify_size()
        if self.nbytes < _MIN_MAPPED_BYTES:
            return self.read(0, self.shape[0])
        return np.asarray(np.memmap(self.path, self.dtype, "r", _HEADER_BYTES, self.shape))

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Copy rows ``start:stop``. Unlike a memory map, this leaves no pages resident."""
        row_count = min(stop, self.shape[0]) - start
        offset = _HEADER_BYTES + start * self._row_bytes
        flat = np.fromfile(self.path, self.dtype, row_count * prod(self.shape[1:]), offset=offset)
        return flat.reshape(row_count, *self.shape[1:])

    def iter_chunks(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        chunk_rows = max(1, _CHUNK_BYTES // max(1, self._row_bytes))
        for chunk_start in range(start, stop, chunk_rows):
            yield self.read(chunk_start, min(stop, chunk_start + chunk_rows))

    def verify(self) -> None:
        """Raise ``DamagedError`` if the size, header or checksum of the file is wrong."""
        self._verify_size()
        crc32 = 0
        for chunk in self.iter_chunks(0, self.shape[0]):
            crc32 = zlib.crc32(chunk.data, crc32)
        with self.path.open("rb") as file:
            if crc32 != self.crc32 or file.read(_HEADER_BYTES) != _make_header(
                self.dtype, self.shape
            ):
                raise self._make_error("checksum or header mismatch")

    def _verify_size(self) -> None:
        if not self.path.is_file():
            raise self._make_error("the file is missing")
        if self.path.stat().st_size != _HEADER_BYTES + self.nbytes:
            raise self._make_error(f"expected a size of {_HEADER_BYTES + self.nbytes} bytes")

    def _make_error(self, cause: str) -> DamagedError:
        return DamagedError(f"{self.path}: {cause}; `slidekin check` lists the repair steps")


class ArrayWriter:
    """Appends rows with the dtype and row shape of ``template`` to a new, unreferenced file."""

    def __init__(self, directory: Path, template: NDArray[Any]) -> None:
        self._path = directory / f"{secrets.token_hex(12)}.npy"
        self._dtype, self._row_shape = template.dtype.newbyteorder("<").str, template.shape[1:]
        self._file = self._path.open("xb")
        self._file.seek(_HEADER_BYTES)
        self._row_count = self._crc32 = 0
        self._savepoint = _HEADER_BYTES, 0, 0

    def append(self, rows: NDArray[Any]) -> None:
        data = np.ascontiguousarray(rows, self._dtype)
        self._file.write(data.data)
        self._row_count, self._crc32 = (
            self._row_count + len(data),
            zlib.crc32(data.data, self._crc32),
        )

    def set_savepoint(self) -> None:
        """Record the current length as the one that ``rollback`` restores."""
        self._savepoint = self._file.tell(), self._row_count, self._crc32

    def rollback(self) -> None:
        position, self._row_count, self._crc32 = self._savepoint
        self._file.truncate(self._file.seek(position))

    def finish(self) -> StoredArray:
        """Write the header, fsync and close the file."""
        stored = StoredArray(
            self._path, self._dtype, (self._row_count, *self._row_shape), self._crc32
        )
        with self._file as file:
            file.seek(0)
            file.write(_make_header(stored.dtype, stored.shape))
            file.flush()
            os.fsync(file.fileno())
        return stored

    def close(self) -> None:
        self._file.raw.close()  # Without a flush, as the disk may be full.


class ArraySetWriter:
    """Appends rows to a set of named arrays, with one file for each in ``directory``."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._writers: dict[str, ArrayWriter] = {}

    def append(self, arrays: Arrays) -> None:
        for name, rows in arrays.items():
            if name not in self._writers:
                self._writers[name] = ArrayWriter(self._directory, rows)
            self._writers[name].append(rows)

    def set_savepoint(self) -> None:
        for writer in self._writers.values():
            writer.set_savepoint()

    def rollback(self) -> None:
        """Discard the rows appended since the last ``set_savepoint``."""
        for writer in self._writers.values():
            writer.rollback()

    def finish(self) -> dict[str, StoredArray]:
        """Finish and return the files. The writer is then empty and reusable."""
        stored = {name: writer.finish() for name, writer in self._writers.items()}
        self._writers.clear()
        return stored

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()


def _make_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    """Return an NPY 1.0 header. Its length is fixed, so it can be written after the rows."""
    text = repr({"descr": dtype, "fortran_order": False, "shape": shape})
    return b"\x93NUMPY\x01\x00\x76\x00" + text.encode().ljust(_HEADER_BYTES - 11) + b"\n"
