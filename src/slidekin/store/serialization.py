"""The stored form of catalogue values. The keys and column names here are part of the format."""

import json
from dataclasses import asdict
from pathlib import Path

from slidekin.core.types import FeatureSet, Tiling
from slidekin.store import catalogue
from slidekin.store.arrays import StoredArray
from slidekin.store.records import Settings

SOURCE_COLUMNS = (
    *("first_tile", "name", "segment", "first_row", "tiles"),
    *("path", "relative_path", "stamp", "fingerprint"),
    *("width", "height", "mpp", "own_mpp", "tile_px", "metadata", "kind", "slices"),
    *("scene", "scene_count", "reader_version"),
)
"""The columns of the table ``sources``, in the order of the fields of ``SourceRecord``."""


def serialize_settings(settings: Settings) -> str:
    """Return ``settings`` as JSON. The nested keys are the public fields of their classes."""
    return json.dumps(
        {
            "tiling": asdict(settings.tiling),
            "feature_sets": [asdict(feature_set) for feature_set in settings.feature_sets],
            "provisional": settings.provisional,
        }
    )


def deserialize_settings(text: str) -> Settings:
    values = json.loads(text)
    feature_sets = tuple(FeatureSet(**fields) for fields in values["feature_sets"])
    return Settings(Tiling(**values["tiling"]), feature_sets, values["provisional"])


def serialize_array_fields(array: StoredArray) -> tuple[str, str, int]:
    """Return the values of the columns ``dtype``, ``shape`` and ``crc32``."""
    return array.dtype, json.dumps(array.shape), array.crc32


def deserialize_array(root: Path, file: str, dtype: str, shape: str, crc32: int) -> StoredArray:
    """Return the array of a catalogue row. Any directory part of ``file`` is ignored."""
    path = root.joinpath(catalogue.SEGMENTS, Path(file).name)
    return StoredArray(path, dtype, tuple(json.loads(shape)), crc32)
