"""Limits on image size, which are checked from the header before any pixel is decoded."""

from pathlib import Path

from slidekin.core.errors import ReadError

MAX_SIDE_PX = 1_000_000
MAX_UNTILED_PIXELS = 2**28
"""The limit for a PNG, a JPEG or one compressed TIFF segment, which cannot be decoded in part."""


def validate_image_size(path: Path, width: int, height: int) -> None:
    if not (0 < width <= MAX_SIDE_PX and 0 < height <= MAX_SIDE_PX):
        raise ReadError(path, f"{width} x {height} px is past the limit of {MAX_SIDE_PX:,} a side")


def validate_scene(path: Path, scene: int, scene_count: int) -> None:
    if not 0 <= scene < scene_count:
        raise ReadError(path, f"scene must be from 0 to {scene_count - 1}, got {scene}")


def build_size_error(path: Path) -> ReadError:
    return ReadError(
        path,
        f"it is past the limit of {MAX_UNTILED_PIXELS:,} pixels for an image without tiles; "
        "save it as a tiled TIFF",
    )
