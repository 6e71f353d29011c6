"""Annotations drawn in QuPath, as the outline of a query."""

import gzip
import hashlib
import json
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import ReadError, SlidekinError
from slidekin.core.types import Boxes, Region, StrPath
from slidekin.exchange.qupath import read_transform
from slidekin.readers.slide import Slide
from slidekin.readers.table import normalize_text

MAX_GEOJSON_BYTES = 2**28
MAX_POLYGONS = 10_000
_RASTER_PX = 2048

type Polygon = list[NDArray[np.float64]]
"""The outer ring and then the holes, each as rows of x and y."""


@dataclass(frozen=True, slots=True)
class Outline:
    path: Path
    polygons: list[Polygon]

    def transform_to_slide(self, slide: StrPath | Slide | None, scene: int = 0) -> Outline:
        """Return the outline converted from QuPath's coordinates to those of ``slide``."""
        offset, stretch = read_transform(slide, scene)
        polygons = [[(ring + offset) * stretch for ring in rings] for rings in self.polygons]
        return Outline(self.path, polygons)

    @property
    def region(self) -> Region:
        return _compute_bounds(np.concatenate([rings[0] for rings in self.polygons]))

    @property
    def digest(self) -> str | None:
        """A hash that distinguishes outlines with equal bounds, or None for a single rectangle."""
        rings = [ring for rings in self.polygons for ring in rings]
        if len(rings) == 1 and np.isclose(_compute_area(rings[0]), np.ptp(rings[0], axis=0).prod()):
            return None
        return hashlib.sha256(b"".join(sorted(ring.tobytes() for ring in rings))).hexdigest()

    def select_tiles(self, select_region_tiles: Callable[[Region], Boxes]) -> Boxes:
        """Return the tiles in the polygons. ``select_region_tiles`` tiles a bounding box."""
        selected = []
        for rings in self.polygons:
            boxes = select_region_tiles(_compute_bounds(rings[0]))
            selected.append(boxes[_select_boxes(rings, boxes)])
        boxes = np.concatenate(selected)
        self._require_tiles(len(boxes) > 0)
        return boxes[np.sort(np.unique(boxes, axis=0, return_index=True)[1])]

    def select_boxes(self, boxes: Boxes) -> NDArray[np.bool_]:
        """Return a mask of the existing ``boxes`` that represent the outline."""
        selected = np.zeros(len(boxes), bool)
        for rings in self.polygons:
            selected |= _select_boxes(rings, boxes)
        self._require_tiles(bool(selected.any()))
        return selected

    def _require_tiles(self, has_tiles: bool) -> None:
        if not has_tiles:
            raise SlidekinError(f"{self.path}: no tissue of this slide lies in the annotation")


def read_outline(path: StrPath, label: str | None = None) -> Outline:
    """Read the annotated areas in a GeoJSON file, or those whose name or class is ``label``.

    Points and lines are skipped, and so are cells and tiles unless the file has nothing else.
    """
    path = Path(path).expanduser()
    try:
        objects = [
            (properties, parsed)
            for properties, geometry in _iterate_features(_load_json(path))
            if (parsed := _parse_polygons(geometry))
        ]
        if label is not None:
            names = sorted({name for properties, _ in objects for name in _list_names(properties)})
            objects = [
                item
                for item in objects
                if normalize_text(label) in map(normalize_text, _list_names(item[0]))
            ]
            if not objects:
                available_names = ", ".join(names[:20]) or "(none)"
                raise ReadError(
                    path, f"no annotation is called {label!r}; choose from: {available_names}"
                )
        annotations = [
            item for item in objects if item[0].get("objectType", "annotation") == "annotation"
        ]
    except OSError as error:
        raise ReadError(path, error.strerror or str(error)) from error
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise ReadError(path, f"it is not GeoJSON as QuPath exports it ({error})") from error
    except (EOFError, zlib.error) as error:
        raise ReadError(path, f"it cannot be decompressed ({error})") from error
    polygons = [rings for _, parsed in annotations or objects for rings in parsed]
    if not polygons:
        raise ReadError(path, "it holds no annotation with an area")
    if len(polygons) > MAX_POLYGONS:
        raise ReadError(path, f"it has more than {MAX_POLYGONS:,} polygons; export a selection")
    return Outline(path, polygons)


def _load_json(path: Path) -> Any:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        content = file.read(MAX_GEOJSON_BYTES + 1)
    if len(content) > MAX_GEOJSON_BYTES:
        raise ReadError(path, f"it is over {MAX_GEOJSON_BYTES >> 20} MB; export annotations only")
    return json.loads(content)


def _iterate_features(node: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    """Yield (properties, geometry) from a feature collection, a list or a single feature."""
    if isinstance(node, list) or node["type"] == "FeatureCollection":
        for child in node if isinstance(node, list) else node["features"]:
            yield from _iterate_features(child)
    elif node["type"] == "Feature":
        yield node.get("properties") or {}, node["geometry"]
    else:
        yield {}, node


def _list_names(properties: dict[str, Any]) -> list[str]:
    """Return an object's name and class. A derived class is listed joined and by its parts."""
    classification = properties.get("classification") or {}
    classification = {"name": classification} if isinstance(classification, str) else classification
    parts = classification.get("names", [])
    names = properties.get("name"), classification.get("name"), ": ".join(parts), *parts
    return [str(name) for name in names if name]


def _parse_polygons(geometry: Any) -> list[Polygon]:
    geometry_type = geometry and geometry["type"]
    if geometry_type == "GeometryCollection":
        return [rings for part in geometry["geometries"] for rings in _parse_polygons(part)]
    if geometry_type not in ("Polygon", "MultiPolygon"):
        return []
    shapes = [geometry["coordinates"]] if geometry_type == "Polygon" else geometry["coordinates"]
    polygons = [[np.array(ring, float)[:, [0, 1]] for ring in rings] for rings in shapes if rings]
    if not all((abs(ring) < 2**29).all() for rings in polygons for ring in rings):
        raise ValueError("a coordinate is not a finite number below 2**29")
    return [rings for rings in polygons if np.ptp(rings[0], axis=0).min() >= 1]


def _compute_bounds(points: NDArray[np.float64]) -> Region:
    return Region.from_values([*points.min(axis=0), *np.ptp(points, axis=0)])


def _compute_area(ring: NDArray[np.float64]) -> float:
    x, y = (ring - ring[0]).T
    return float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)


def _select_boxes(rings: Polygon, boxes: Boxes) -> NDArray[np.bool_]:
    """Mark the ``boxes`` mostly inside a polygon or, if there are none, those that overlap most."""
    overlap_areas = _compute_overlap_areas(rings, boxes)
    is_mostly_inside = 2 * overlap_areas > boxes[:, 2].astype(float) * boxes[:, 3]
    return (
        is_mostly_inside
        if is_mostly_inside.any()
        else (overlap_areas > 0) & (overlap_areas >= 0.9 * overlap_areas.max())
    )


def _compute_overlap_areas(rings: Polygon, boxes: Boxes) -> NDArray[np.float64]:
    """Return each box's area inside a polygon, measured on a raster of bounded size."""
    import cv2

    region = _compute_bounds(rings[0])
    step = max(1, max(region[2:]) / _RASTER_PX)
    size = np.ceil(np.divide(region[2:], step)).astype(int)
    raster = np.zeros(size[::-1], np.uint8)
    cv2.fillPoly(raster, [((ring - region[:2]) // step).astype(np.int32) for ring in rings], [1])
    sums = cv2.integral(raster)
    (left, top), (right, bottom) = (
        np.rint((corners - region[:2]) / step).astype(int).clip(0, size).T
        for corners in (boxes[:, :2], boxes[:, :2] + boxes[:, 2:])
    )
    counts = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    return np.asarray(counts * step**2, np.float64)
