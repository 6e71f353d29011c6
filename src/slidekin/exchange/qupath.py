"""Export of boxes as GeoJSON for QuPath.

QuPath's origin is the corner of the scanned area, while that of slidekin and OpenSlide is the
corner of the whole image. QuPath also counts non-square pixels as they are stored.
"""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from slidekin.core.outputs import make_prefix_predicate, write_atomically
from slidekin.core.types import Region, StrPath
from slidekin.readers.slide import Slide

_NEVER_OFFSET = (".svs", ".ndpi")
"""OpenSlide gives no bounds for these, so the slide file may be absent."""
_HEAD = {"type": "FeatureCollection", "creator": "slidekin"}
is_slidekin_geojson = make_prefix_predicate(json.dumps(_HEAD).removesuffix("}"))
"""Tests whether slidekin wrote a file. A user's annotations are never overwritten."""


@dataclass(frozen=True, slots=True)
class Annotation:
    """A box on a slide. QuPath colours objects of the kind "tile" by their measurements."""

    region: Region
    name: str | None = None
    classification: str | None = None
    measurements: Mapping[str, float] = field(default_factory=dict)
    kind: Literal["annotation", "tile"] = "annotation"


class Transform(NamedTuple):
    """Our coordinates are ``(QuPath's + offset) * stretch``."""

    offset: tuple[int, int] = (0, 0)
    stretch: tuple[float, float] = (1, 1)


def write_annotations(
    path: StrPath, annotations: Iterable[Annotation], slide_path: StrPath | None, scene: int = 0
) -> None:
    """Write the annotations of one scene. Without ``slide_path``, coordinates are unchanged."""
    text = json.dumps(build_feature_collection(annotations, slide_path, scene))
    with write_atomically(path, is_slidekin_geojson) as temporary_path:
        temporary_path.write_text(text, "ascii")


def build_feature_collection(
    annotations: Iterable[Annotation], slide_path: StrPath | None, scene: int = 0
) -> dict[str, object]:
    transform = read_transform(slide_path, scene)
    return {**_HEAD, "features": [_build_feature(item, transform) for item in annotations]}


def read_transform(slide: StrPath | Slide | None, scene: int = 0) -> Transform:
    if isinstance(slide, Slide):
        return Transform(slide.scan_offset, slide.stretch)
    if slide is None or (Path(slide).suffix.lower() in _NEVER_OFFSET and not Path(slide).exists()):
        return Transform()
    with Slide.open(slide, scene) as opened:
        return read_transform(opened)


def _build_feature(annotation: Annotation, transform: Transform) -> dict[str, object]:
    x, y, width, height = map(int, annotation.region)
    (offset_x, offset_y), (stretch_x, stretch_y) = transform
    left, right = (round(edge / stretch_x) - offset_x for edge in (x, x + width))
    top, bottom = (round(edge / stretch_y) - offset_y for edge in (y, y + height))
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    properties: dict[str, object] = {"objectType": annotation.kind}
    if annotation.name:
        properties["name"] = annotation.name
    if annotation.classification:
        properties["classification"] = {"name": annotation.classification}
    # JSON has no way to write a number that is not finite.
    properties["measurements"] = {
        name: float(value)
        for name, value in annotation.measurements.items()
        if math.isfinite(value)
    }
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}
