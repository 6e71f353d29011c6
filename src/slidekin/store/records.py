"""Python types for the rows of the catalogue."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from slidekin.core.errors import NotFoundError
from slidekin.core.types import FeatureSet, Tiling
from slidekin.store.arrays import StoredArray

BOXES = "boxes"
UNCHECKED, OUTDATED, READER_VERSION = 0, -1, 1
"""Values of ``reader_version``: written in format 1; known to have been misread; current."""


def get_feature_array_name(feature_set: str) -> str:
    """Return the name of the array of ``feature_set`` in a segment."""
    return f"features/{feature_set}"


class SourceRecord(NamedTuple):
    """A row of ``sources``, with the fields in the order of ``SOURCE_COLUMNS``.

    Its tile ids start at ``first_tile``, which is also its key. ``native_mpp`` is the pixel size
    that the file states, and ``mpp`` the one in use. Each of a file's ``scene_count`` scenes has
    its own row, with the same ``path`` and ``fingerprint``.
    """

    first_tile: int = 0
    name: str = ""
    segment: int = 0
    first_row: int = 0
    tile_count: int = 0
    path: str | None = None
    relative_path: str | None = None
    file_stat: str | None = None
    fingerprint: str | None = None
    width: int = 0
    height: int = 0
    mpp: float | None = None
    native_mpp: float | None = None
    tile_px: int = 0
    metadata: str = "{}"
    kind: str = "slide"
    slices: int = 1
    scene: int = 0
    scene_count: int = 1
    reader_version: int = READER_VERSION

    @property
    def content(self) -> str | None:
        """The fingerprint of the image file, or None if the features were precomputed.

        A source of nuclei appends a digest of its options to the fingerprint. An imported source
        stores a hash of its feature file's path, followed by that file's stat as a JSON list.
        """
        content, _, suffix = (self.fingerprint or "").partition(" ")
        return content if content and not suffix.startswith("[") else None


def make_scene_key(content: str, scene: int) -> str:
    """Return the identity of one scene of a file whose fingerprint is ``content``."""
    return f"{content}#{scene}" if scene else content


@dataclass(frozen=True, slots=True)
class IndexRecord:
    """A stored index. ``fitted_on`` is the archive's ``content_version`` when it was fitted."""

    id: int
    feature_set: str
    name: str
    options: Mapping[str, object]
    fitted_on: str
    state: dict[str, StoredArray] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Segment:
    """The arrays of consecutive tiles: boxes and features by name, and index arrays by index id."""

    arrays: dict[str, StoredArray] = field(default_factory=dict)
    index_arrays: dict[int, dict[str, StoredArray]] = field(default_factory=dict)

    @property
    def row_count(self) -> int:
        return self.arrays[BOXES].shape[0]


@dataclass(frozen=True, slots=True)
class Settings:
    """The settings that apply to every source. The first feature set is the default.

    While they are ``provisional``, the kind of the first sources selects the encoder.
    """

    tiling: Tiling
    feature_sets: tuple[FeatureSet, ...]
    provisional: bool = False

    def get_feature_set(self, name: str | None) -> FeatureSet:
        """Return the feature set whose name or encoder is ``name``; the first if it is None."""
        for feature_set in self.feature_sets:
            if name in (None, feature_set.name, feature_set.encoder):
                return feature_set
        names = [feature_set.name for feature_set in self.feature_sets]
        raise NotFoundError.from_unknown_name("feature set", str(name), names)
