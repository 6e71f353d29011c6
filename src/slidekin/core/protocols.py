"""The interfaces that decouple the archive from particular file formats and methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from slidekin.core.types import Arrays, Features, Int64Array, Neighbours, Pixels

BLOCK_ROWS = 8192
"""The number of rows per ``Index.build`` call, which bounds memory. Part of the archive format."""


class Level(NamedTuple):
    """One resolution level of a reader.

    ``stored_downsample`` is the downsample of the data in the file. It is smaller than
    ``downsample_x`` if the decoder reduces finer data while reading. ``shift`` is the offset of the
    image's origin from the level's origin, in the level's pixels.
    """

    width: int
    height: int
    downsample_x: float
    downsample_y: float
    stored_downsample: float
    shift: float = 0


class Reader(Protocol):
    """Reads pixels from one file format. ``Slide`` adds scaling, padding and colour conversion.

    A reader subclasses this protocol to inherit the default values.
    """

    levels: list[Level]
    """Level 0 has the full resolution."""
    mpp: float | None = None
    """The pixel width in microns that the file states, not validated."""
    mpp_y: float | None = None
    """The pixel height in microns, where a slide's format states it separately."""
    icc_profile: bytes | None = None
    is_striped: bool = False
    """Whether a whole row of the image costs as little to decode as a part of it."""
    kind: str | None = None
    """The kind of image that the format implies, such as "radiology" or "neuron"."""
    slices: int = 1
    """The number of slices that are stacked vertically in each level."""
    file_slice_index: int | None = None
    """The index of the opened file's slice, where each slice of a volume has a file."""
    scan_offset: tuple[int, int] = (0, 0)
    """The origin of OpenSlide's bounds rectangle, in full-resolution pixels."""
    scene_count: int = 1
    """The number of separately scanned regions, or of volumes, in the file."""
    warnings: tuple[str, ...] = ()
    """Messages on what the reader skipped or assumed. They do not include the path."""
    has_burned_in_annotation: bool = False
    """Whether the pixels may show identifying text, in which case none may be stored."""

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        """Return a window of ``level``, in that level's pixels, with unscanned areas white."""

    def close(self) -> None: ...


class Encoder(Protocol):
    """Converts square tiles to feature vectors. It must be thread-safe.

    An encoder that needs large batches for full throughput states the size as ``batch_tiles``.
    """

    @property
    def size_px(self) -> int: ...

    @property
    def backend(self) -> str:
        """The library that computes the features: "openvino", "torch" or "numpy"."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """Messages for the user, such as why a network runs on a slower backend."""

    @property
    def recipe(self) -> Mapping[str, object]:
        """Everything that determines the vectors, as JSON values.

        Vectors with different recipes are never compared. The key "hints" may hold index options
        that follow from the vectors' layout.
        """

    def encode(self, tiles: Pixels) -> Features:
        """Map uint8 (n, size_px, size_px, 3) to float32 (n, d), or to uint8 local descriptors."""


@runtime_checkable
class FeatureTransformer(Protocol):
    """Computes a feature set from other features, with state fitted on a sample of the archive.

    Its methods receive one array for each of ``input_names``, which are encoder names.
    """

    @property
    def input_names(self) -> Sequence[str]: ...

    @property
    def recipe(self) -> Mapping[str, object]: ...

    def fit(self, input_features: Sequence[Features]) -> Arrays:
        """Return the state to store, such as a codebook. The sample may be a single tile.

        If the output concatenates several feature sets, the state's "widths" holds their column
        counts.
        """

    def may_hold_copies(self, state: Arrays) -> bool:
        """Return whether ``state`` may reveal a single vector of the sample it was fitted on."""

    def transform(self, state: Arrays, input_features: Sequence[Features]) -> Features: ...


@dataclass(frozen=True, slots=True)
class IndexSegment:
    """A segment's features, and the ``arrays`` that ``Index.build`` computed from them.

    ``removed_ranges`` lists the (start, stop) row ranges of removed sources.
    """

    features: Features
    arrays: Arrays
    removed_ranges: Sequence[tuple[int, int]] = ()


class Searcher(Protocol):
    """Top-k search over concatenated segments, with row indices that continue across them."""

    def search(
        self, queries: Features, k: int, row_ranges: Int64Array, group_count: int = 1
    ) -> Neighbours:
        """Return the nearest rows in each group, shaped (queries, group_count, k).

        Only the rows in ``row_ranges`` are searched. Each range is (start, stop, group). Ranges are
        in ascending order, and none crosses a segment boundary.
        """


@runtime_checkable
class ApproximateSearcher(Protocol):
    """A searcher whose top k of a row set may differ from the merged top k of its subsets."""

    def is_approximate(
        self, queries: Features, k: int, row_ranges: Int64Array, group_count: int
    ) -> bool:
        """Return whether this search is approximate; if so, also for any 6 or more ``queries``."""


class Index(Protocol):
    """A method of ranking features, constructed as ``Index(metric, **options)``."""

    needs_sample: bool
    """Whether ``fit`` needs a sample of the features."""
    uses_source_labels: bool
    """Whether its labels are the tiles' sources, so that it is refitted when those change."""

    def fit(self, features: Features, labels: Int64Array | None) -> Arrays:
        """Fit on a sample of ``features`` and return the ``state`` for ``build`` and ``open``."""

    def build(self, state: Arrays, block: Features) -> Arrays:
        """Return arrays for at most ``BLOCK_ROWS`` rows; blocks are concatenated on axis 0."""

    def open(self, state: Arrays, segments: Sequence[IndexSegment]) -> Searcher: ...
