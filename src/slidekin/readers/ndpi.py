"""Hamamatsu NDPI: OpenSlide reads the pixels, and the TIFF tags list the focal planes."""

import struct
from pathlib import Path

from slidekin.readers.openslide_reader import OpenSlideReader
from slidekin.readers.signatures import TIFF_SIGNATURES

_Z_OFFSET_TAG = 65424
_ENTRY = struct.Struct("<HHIi")
"""A tag's code, type, count and value."""


def open_ndpi(path: Path) -> OpenSlideReader:
    reader = OpenSlideReader(path)
    if (plane_count := count_focal_planes(path)) > 1:
        reader.warnings += (f"only the one at offset 0 of its {plane_count} focal planes was read",)
    return reader


def count_focal_planes(path: Path) -> int:
    """Return the number of distinct Z offsets, or 0 if ``path`` is not a TIFF, as a VMS is not.

    NDPI is little-endian classic TIFF with 64-bit directory offsets. tifffile would also load the
    table of JPEG restart markers, which has up to millions of entries.
    """
    z_offsets, visited = set(), set()
    with path.open("rb") as file:
        if file.read(4) not in TIFF_SIGNATURES:
            return 0
        while (offset := int.from_bytes(file.read(8), "little")) and offset not in visited:
            visited.add(offset)
            file.seek(offset)
            entries = file.read(_ENTRY.size * int.from_bytes(file.read(2), "little"))
            z_offsets |= {
                z for code, _, _, z in _ENTRY.iter_unpack(entries) if code == _Z_OFFSET_TAG
            }
    return len(z_offsets)
