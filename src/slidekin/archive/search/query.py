"""The ``Query`` type, and the encoding of a query's tiles."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL.Image import Image

from slidekin.archive import extraction
from slidekin.archive.encoding import collect_encoders
from slidekin.archive.ingest.jobs import choose_chunk_size
from slidekin.core.errors import InputWarning, SlidekinError
from slidekin.core.types import Boxes, Features, Int64Array, Pixels, Region, StrPath
from slidekin.encoders.feature_pipeline import FeaturePipeline
from slidekin.readers.slide import Slide
from slidekin.store.full_text import MAX_QUERY_CHARACTERS

type QueryImage = StrPath | Pixels | Image | Slide
"""A file, the directory of a DICOM series, the name of a stored source, or an image in memory.

A path or name followed by ``#N`` is scene N of that file.
"""

MAX_QUERY_TILES = 512
"""A larger query is represented by an evenly spaced sample of this many tiles."""


@dataclass(frozen=True, slots=True)
class Query:
    """An encoded query, which can be reused for any number of searches.

    ``features`` and ``boxes`` have a row for each tile; a query of ``text`` alone has none.
    ``source`` is the query's name in the archive, if it is stored there. ``subject`` is its image,
    if that can be read again, and ``scene`` the scene of that image. ``slice`` is the slice of a
    volume that contains ``region``. ``outline`` is a digest of its shape, if that is not
    ``region``.

    ``others`` caches its features in other feature sets for rerankers. They are read from the
    stored tiles ``ids``, or encoded from ``boxes`` at the tile size ``tile_px``.

    ``warnings`` lists what the reader and the encoders skipped or assumed. ``excluded_sources``
    names stored sources that count as the query itself and never give a hit.
    """

    feature_set: str
    features: Features
    boxes: Boxes
    name: str
    source: str | None = None
    region: Region | None = None
    subject: Path | Slide | None = None
    outline: str | None = None
    ids: Int64Array | None = None
    tile_px: int | None = None
    others: dict[str, Features] = field(default_factory=dict)
    text: str | None = None
    slice: int | None = None
    warnings: tuple[InputWarning, ...] = ()
    scene: int = 0
    excluded_sources: frozenset[str] = frozenset()


def normalize_text(text: str) -> str:
    """Truncate ``text``, and replace NUL and the surrogates of undecodable terminal input."""
    if not isinstance(text, str):
        raise SlidekinError(f"text must be a string, not {type(text).__name__}")
    return text[:MAX_QUERY_CHARACTERS].encode(errors="replace").decode().replace("\0", " ").strip()


def validate_tile_id(tile_id: int) -> None:
    if not isinstance(tile_id, int | np.integer) or not 0 <= tile_id < 2**63:
        raise SlidekinError(f"a tile id is the whole number in a hit's `id`, not {tile_id!r}")


def open_image(image: Path | Slide, scene: int = 0) -> AbstractContextManager[Slide]:
    """Return a context manager for ``image`` that closes it only if it was given as a path."""
    return Slide.open(image, scene) if isinstance(image, Path) else nullcontext(image)


def get_file_path(image: Path | Slide) -> Path | None:
    """Return the path of ``image``, or None for a slide that exists only in memory."""
    if isinstance(image, Path):
        return image
    return image.path if image.path.is_absolute() and image.path.is_file() else None


def encode_boxes(pipeline: FeaturePipeline, slide: Slide, boxes: Boxes, tile_px: int) -> Features:
    """Encode a few tiles in this process. For many tiles the ingest pipeline is faster."""
    return encode_feature_sets({"": pipeline}, slide, boxes, tile_px)[""]


def encode_feature_sets(
    pipelines: Mapping[str, FeaturePipeline], slide: Slide, boxes: Boxes, tile_px: int
) -> dict[str, Features]:
    """Return the features of ``boxes`` from each of ``pipelines``, reading the pixels once."""
    encoders, regions = collect_encoders(pipelines), [Region(*box) for box in boxes.tolist()]
    extractors = set(map(extraction.get_extractor, encoders.values()))
    batch_size = choose_chunk_size({encoder.size_px for encoder in encoders.values()})
    batches = (
        extraction.extract_tiles(slide, regions[start : start + batch_size], tile_px, extractors)
        for start in range(0, len(regions), batch_size)
    )
    encoded = [extraction.encode_tiles(encoders, [batch]) for batch in batches]
    return {
        name: np.concatenate(list(map(p.compute_features, encoded)))
        for name, p in pipelines.items()
    }
