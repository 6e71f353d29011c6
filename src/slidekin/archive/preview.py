"""Previewing the tiles of a slide, without encoding them."""

from pathlib import Path

from slidekin.archive.files import split_scene
from slidekin.core.types import StrPath, Tiling, validate_mpp
from slidekin.readers.discovery import find_directory_series
from slidekin.readers.slide import Slide
from slidekin.reports.images import draw_mask_overlay, save_png
from slidekin.tiling.tile_selection import TileSelection, compute_tile_size, select_tiles


def save_preview(
    path: StrPath, output_path: Path, tiling: Tiling, mpp: float | None = None
) -> TileSelection:
    """Select tiles as ``add`` would, and save a PNG overview with the mask and tiles drawn."""
    validate_mpp(mpp)
    scene = None
    if not Path(path).exists():
        path, scene = split_scene(str(path))
    if Path(path).is_dir():
        path = find_directory_series(Path(path).resolve()) or path
    with Slide.open(path, scene or 0) as slide:
        mpp = slide.mpp or mpp
        kind = slide.resolve_kind(tiling.infer_kind(mpp))
        tile_px = compute_tile_size(tiling, slide.width, slide.slice_height, mpp, kind)
        selection = select_tiles(slide, tiling, mpp, tile_px)
    image = draw_mask_overlay(selection.overview, selection.mask, selection.boxes, selection.extent)
    save_png(output_path, image)
    return selection
