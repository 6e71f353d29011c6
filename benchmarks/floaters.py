"""Detection rate, origin accuracy and false positives for synthetic floaters.

A band of each atlas slide is whitened, and the remainder is indexed. Floaters are cropped from the
bands, rotated, and pasted among non-overlapping fragments of another slide, the host. With
``--held-out end`` the band is at one end, so it may contain tissue types that the archive lacks for
that slide.

The constants were tuned on the ``tune`` cases. The ``report`` cases have perpendicular bands,
another seed, and four more slides as hosts and origins. A slide's own stored tiles are excluded, so
the result is the same whether or not the host, with its floaters, has been added.
"""

import argparse
import csv
import json
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import tifffile

from common import DATA_DIRECTORY, WORK_DIRECTORY, print_table
from slidekin import Archive, Region
from slidekin.applications.floaters import Fragment
from slidekin.applications.floaters.components import find_components
from slidekin.applications.floaters.detection import build_fragments
from slidekin.archive.encoding import load_stored_pipeline
from slidekin.archive.search.query import encode_boxes
from slidekin.readers.slide import Slide
from slidekin.tiling.tissue import compute_tissue_mask

MPP = 0.5
SEEDS = {"tune": 0, "report": 2}
FLOATER_PX = 1090, 3150
"""The range of a floater's bounding box length, for a floater 0.5 to 1.5 mm long."""
HELD_OUT_SLIDES = (
    "celiac-disease_HE",
    "fibrosis_HE",
    "pituitary-adenoma_HE",
    "helicobacterpylori_giemsa",
)
HOST_LAYOUTS = (
    ([(0, 0, 0.7, 1), (0.7, 0, 0.3, 1)], 3),
    ([(x / 2, y / 2, 1 / 2, 1 / 2) for x in range(2) for y in range(2)], 2),
    ([(x / 3, y / 2, 1 / 3, 1 / 2) for x in range(3) for y in range(2)], 2),
)
"""The grid cells of a host's fragments, as fractions of the slide, and the floater count."""
CONDITIONS = {
    "new": "Host not in the archive",
    "section": "Another section of the host in the archive",
    "absent": "Origins not in the archive",
}
_BAND_PX = 1500
_GAP_PX = 400
_REDUCTION = 16

type Cutout = tuple[np.ndarray, np.ndarray]
"""Pixels and their opacity."""


@dataclass(frozen=True)
class Scene:
    """A synthetic slide. ``parts`` has each fragment's region and the name of its origin."""

    path: Path
    host: str
    parts: list[tuple[Region, str]]


@cache
def read_stains() -> dict[str, str]:
    with (DATA_DIRECTORY / "atlas-slides/labels.csv").open() as file:
        return {row["label"]: row["stain"] for row in csv.DictReader(file)}


@cache
def load_slide(name: str, cases: str) -> tuple[np.ndarray, np.ndarray]:
    """Return an atlas slide's pixels and tissue mask."""
    pixels = tifffile.imread(DATA_DIRECTORY / f"atlas-slides/slides/{name}.tif")
    if cases == "report":
        pixels = cv2.rotate(pixels, cv2.ROTATE_90_CLOCKWISE)
    thumbnail = cv2.resize(pixels, None, None, 1 / _REDUCTION, 1 / _REDUCTION, cv2.INTER_AREA)
    return pixels, compute_tissue_mask(thumbnail, MPP * _REDUCTION)


def get_held_out_band(name: str, cases: str, held_out: str) -> Region:
    """Return the band that is not indexed, centred at 50% or 85% of the slide's tissue."""
    pixels, mask = load_slide(name, cases)
    cumulative_tissue = np.cumsum(mask.sum(axis=1)) / mask.sum()
    centre_y = cumulative_tissue.searchsorted(0.5 if held_out == "middle" else 0.85) * _REDUCTION
    top = np.clip(centre_y - _BAND_PX // 2, 0, len(pixels) - _BAND_PX)
    return Region(0, int(top), pixels.shape[1], _BAND_PX)


def extract_cutout(
    name: str, cases: str, bounds: Region, size: tuple[float, float], rng: np.random.Generator
) -> Cutout:
    """Return a randomly rotated, irregular ellipse of mostly tissue, with a hard or soft edge."""
    pixels, mask = load_slide(name, cases)
    width, height = min(int(size[0]), bounds.width), min(int(size[1]), bounds.height)
    xs = bounds.x + rng.integers(0, bounds.width - width + 1, 30)
    ys = bounds.y + rng.integers(0, bounds.height - height + 1, 30)
    boxes = np.column_stack([xs, ys, xs + width, ys + height]) // _REDUCTION
    tissue_fractions = [
        min(mask[top:bottom, left:right].mean(), 0.8) for left, top, right, bottom in boxes
    ]
    x, y = xs[np.argmax(tissue_fractions)], ys[np.argmax(tissue_fractions)]

    angles = np.linspace(0, 2 * np.pi, 180)
    harmonics = sum(np.sin(n * angles + rng.uniform(0, 7)) for n in (3, 5, 8))
    radius = 0.46 + 0.04 * harmonics / 3
    outline = (0.5 + radius[:, None] * np.c_[np.cos(angles), np.sin(angles)]) * (width, height)
    rotation = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), 1)
    outline = outline @ rotation[:, :2].T
    rotation[:, 2] = -outline.min(axis=0)
    size = np.ptp(outline, axis=0).astype(int) + 1
    crop = pixels[y : y + height, x : x + width]
    rotated = cv2.warpAffine(crop, rotation, size, borderMode=cv2.BORDER_REFLECT)
    opacity = np.zeros(size[::-1], np.uint8)
    cv2.fillPoly(opacity, [(outline + rotation[:, 2]).astype(np.int32)], 255)
    return rotated, cv2.blur(opacity, (31, 31)) if rng.random() < 0.5 else opacity


def compose_scene(parts: list[Cutout], background: int) -> tuple[np.ndarray, list[Region]]:
    """Arrange ``parts`` in two rows. Return the image and each part's region."""
    regions, row_ends = [], [_GAP_PX, _GAP_PX]
    second_row_y = max(len(pixels) for pixels, _ in parts) + 2 * _GAP_PX
    for pixels, _ in parts:
        row = int(row_ends[1] < row_ends[0])
        regions.append(
            Region(row_ends[row], second_row_y if row else _GAP_PX, *pixels.shape[1::-1])
        )
        row_ends[row] += pixels.shape[1] + _GAP_PX
    height = max(region.y + region.height for region in regions) + _GAP_PX
    scene = np.full((height, max(row_ends), 3), background, np.uint8)
    for (pixels, opacity), (x, y, width, height) in zip(parts, regions, strict=True):
        destination, weight = scene[y : y + height, x : x + width], opacity / np.float32(255)
        destination[:] = cv2.blendLinear(pixels, destination, weight, 1 - weight)
    return scene, regions


def write_slide(path: Path, pixels: np.ndarray) -> Path:
    """Write a pyramidal TIFF without a pixel size, like the atlas slides."""
    path.parent.mkdir(parents=True, exist_ok=True)
    layout = {"tile": (256, 256), "compression": "jpeg", "compressionargs": {"level": 85}}
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, metadata=None, **layout)
        reduced = cv2.resize(pixels, None, None, 1 / 4, 1 / 4, cv2.INTER_AREA)
        file.write(reduced, subfiletype=1, metadata=None, **layout)
    return path


def create_scenes(directory: Path, cases: str, held_out: str) -> list[Scene]:
    """Write three slides per host. The first floater has the host's stain where possible."""
    rng, scenes = np.random.default_rng(SEEDS[cases]), []
    names = [name for name in read_stains() if cases == "report" or name not in HELD_OUT_SLIDES]
    for host in names:
        others = [name for name in names if name != host]
        same_stain = [
            name for name in others if read_stains()[name] == read_stains()[host]
        ] or others
        mask = load_slide(host, cases)[1]
        rows, columns = np.nonzero(mask)
        extent = np.minimum([np.ptp(columns), np.ptp(rows)], 4000 // _REDUCTION)
        corner = np.array([columns.min() + columns.max(), rows.min() + rows.max()]) / 2 - extent / 2
        for layout_index, (cells, floater_count) in enumerate(HOST_LAYOUTS):
            parts = []
            for cell in cells:
                box = np.r_[corner + cell[:2] * extent, cell[2:] * extent].astype(int)
                if mask[box[1] : box[1] + box[3], box[0] : box[0] + box[2]].mean() > 0.2:
                    bounds = Region.from_values(box * _REDUCTION)
                    size = np.multiply(bounds[2:], rng.uniform(0.6, 1, 2))
                    parts.append(extract_cutout(host, cases, bounds, size, rng))
            origins = [host] * len(parts)
            for floater_index in range(floater_count):
                candidates = [
                    name
                    for name in (others if floater_index else same_stain)
                    if name not in origins
                ]
                origins.append(str(rng.choice(candidates)))
                length = rng.uniform(*FLOATER_PX)
                size = length, length * rng.uniform(0.5, 1)
                bounds = get_held_out_band(origins[-1], cases, held_out)
                parts.append(extract_cutout(origins[-1], cases, bounds, size, rng))
            pixels, regions = compose_scene(parts, rng.choice([255, 243]))
            path = write_slide(directory / f"scenes/{host}-{layout_index}.tif", pixels)
            scenes.append(Scene(path, host, list(zip(regions, origins, strict=True))))
    return scenes


def prepare_inputs(cases: str, held_out: str) -> tuple[Archive, list[Scene]]:
    directory = WORK_DIRECTORY / "floaters" / f"{cases}-{held_out}"
    if not (manifest_path := directory / "scenes.json").exists():
        for name in read_stains():
            pixels = load_slide(name, cases)[0].copy()
            band = get_held_out_band(name, cases, held_out)
            pixels[band.y : band.y + band.height] = 255
            write_slide(directory / f"indexed/{name}.tif", pixels)
        manifest = [
            (scene.path.name, scene.host, scene.parts)
            for scene in create_scenes(directory, cases, held_out)
        ]
        manifest_path.write_text(json.dumps(manifest))
        load_slide.cache_clear()
    archive = Archive.create(directory / "archive", exist_ok=True)
    archive.add(directory / "indexed")
    entries = json.loads(manifest_path.read_text())
    return archive, [Scene(directory / "scenes" / name, *rest) for name, *rest in entries]


def encode_scene(archive: Archive, scene: Scene) -> tuple[list, list]:
    """Return a scene's components and their features, which all conditions use."""
    encoder = load_stored_pipeline(archive.get_reader().snapshot, archive.feature_sets[0], "cpu")
    tile_px = archive.tiling.tile_px
    with Slide.open(scene.path) as slide:
        components = find_components(slide, None, tile_px)
        return components, [
            encode_boxes(encoder, slide, component.boxes, tile_px) for component in components
        ]


def classify_fragments(
    archive: Archive, scene: Scene, encoded: tuple, condition: str
) -> list[Fragment]:
    excluded_names = {
        "new": {scene.host},
        "section": set(),
        "absent": {name for _, name in scene.parts},
    }
    is_included = [
        Path(source.name).stem not in excluded_names[condition] for source in archive.sources()
    ]
    return build_fragments(archive.get_reader(), np.flatnonzero(is_included), *encoded)


def count_outcomes(scene: Scene, fragments: list[Fragment], counts: dict[str, Counter]) -> None:
    """Update ``counts``. A floater is scored by its largest fragment, the host by all of its."""
    for (x, y, width, height), name in scene.parts:
        inside = [
            fragment
            for fragment in fragments
            if 0 <= fragment.x + fragment.width / 2 - x < width
            and 0 <= fragment.y + fragment.height / 2 - y < height
        ]
        outcome = Counter(own=len(inside), false=sum(fragment.suspect for fragment in inside))
        if name != scene.host:
            outcome = Counter(floaters=1)
            for fragment in inside[:1]:
                outcome["flagged"] += fragment.suspect
                outcome["named"] += fragment.origin is not None
                outcome["correct"] += Path(fragment.origin or "").stem == name
        counts["all"].update(outcome)
        if read_stains()[name] == read_stains()[scene.host] == "H&E":
            counts["H&E on H&E"].update(outcome)
        if name in HELD_OUT_SLIDES:
            counts["from slides never tuned on"].update(outcome)


def format_row(outcomes: Counter) -> list[str]:
    wrong_count, floater_count = outcomes["named"] - outcomes["correct"], outcomes["floaters"]
    percentages = (
        f"{n / floater_count:.1%}" for n in (outcomes["flagged"], outcomes["correct"], wrong_count)
    )
    return [floater_count, *percentages, f"{outcomes['false']} of {outcomes['own']}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", choices=SEEDS, default="report")
    parser.add_argument("--held-out", choices=["middle", "end"], default="middle")
    options = parser.parse_args()
    archive, scenes = prepare_inputs(options.cases, options.held_out)
    counts = {condition: defaultdict(Counter) for condition in CONDITIONS}
    for scene in scenes:
        encoded = encode_scene(archive, scene)
        for condition, groups in counts.items():
            count_outcomes(scene, classify_fragments(archive, scene, encoded, condition), groups)
    print_table(
        [
            "Archive",
            "Cases",
            "Floaters",
            "Flagged",
            "Correct origin",
            "Wrong origin",
            "Own flagged",
        ],
        [
            [CONDITIONS[condition], group, *format_row(count)]
            for condition, groups in counts.items()
            for group, count in sorted(groups.items(), key=lambda pair: -pair[1]["floaters"])
        ],
    )


if __name__ == "__main__":
    main()
