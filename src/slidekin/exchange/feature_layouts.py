"""Writing one slide's features in the layout of CLAM, TRIDENT or STAMP."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from slidekin.core.errors import SlidekinError
from slidekin.core.outputs import write_atomically
from slidekin.core.types import Boxes, Features, Source

_CREATOR = "slidekin"


@dataclass(frozen=True, slots=True)
class SourceFeatures:
    """A source's tiles. ``scale`` has those keys of ``FeatureFile.scale`` that are known."""

    source: Source
    boxes: Boxes
    features: Features
    extractor: str | None
    scale: Mapping[str, float]


def _write_clam(file: h5py.File, tiles: SourceFeatures) -> None:
    file["features"], file["coords"] = tiles.features, tiles.boxes[:, :2]
    file["coords"].attrs.update(
        patch_size=tiles.source.tile_px, patch_level=0, downsample=(1.0, 1.0)
    )
    if tiles.extractor:
        file["features"].attrs["encoder"] = tiles.extractor


def _write_trident(file: h5py.File, tiles: SourceFeatures) -> None:
    source, name = tiles.source, tiles.source.name
    file["features"], file["coords"] = tiles.features, tiles.boxes[:, :2].astype(np.int64)
    input_px = int(tiles.scale.get("input_px", source.tile_px))
    attributes = file["coords"].attrs
    attributes.update(name=name, patch_size=input_px, patch_size_level0=source.tile_px)
    if source.path:
        attributes.update(level0_width=source.width, level0_height=source.height)
    if magnification := tiles.scale.get("magnification"):
        attributes["target_magnification"] = magnification
        attributes["level0_magnification"] = magnification * source.tile_px / input_px
    file["features"].attrs["name"] = name
    if tiles.extractor:
        file["features"].attrs["encoder"] = tiles.extractor


def _write_stamp(file: h5py.File, tiles: SourceFeatures) -> None:
    source = tiles.source
    if source.mpp is None:
        raise SlidekinError(
            f"{source.name}: STAMP's coordinates are in microns, and its pixel size is unknown; "
            "give it with --mpp or a metadata column mpp"
        )
    file["feats"], file["coords"] = tiles.features, tiles.boxes[:, :2] * source.mpp
    file.attrs.update(
        unit="um",
        feat_type="tile",
        tile_size_um=float(tiles.scale.get("tile_um", source.tile_px * source.mpp)),
    )
    if "input_px" in tiles.scale:
        file.attrs["tile_size_px"] = int(tiles.scale["input_px"])
    if tiles.extractor:
        file.attrs["extractor"] = tiles.extractor


LAYOUTS: dict[str, Callable[[h5py.File, SourceFeatures], None]] = {
    "clam": _write_clam,
    "trident": _write_trident,
    "stamp": _write_stamp,
}


def write_feature_file(path: Path, layout: str, tiles: SourceFeatures) -> None:
    with (
        write_atomically(path, is_exported_file) as temporary_path,
        h5py.File(temporary_path, "w") as file,
    ):
        LAYOUTS[layout](file, tiles)
        file.attrs["creator"] = _CREATOR


def is_exported_file(path: Path) -> bool:
    """Return whether ``write_feature_file`` wrote ``path``."""
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path, "r") as file:
        return str(file.attrs.get("creator")) == _CREATOR
