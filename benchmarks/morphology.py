"""Top-1 accuracy across slides, cases and stains, and its change when queries are degraded.

    python benchmarks/morphology.py [--half development|test|both] [--degraded] [ENCODER]...

The query's group is always left out. A half is every second group, in sorted order, as queries;
designs are chosen on the development half. Features are cached.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from PIL import Image, ImageOps
from scipy.spatial.distance import cdist

from accuracy import PERTURBATIONS, scale_stains
from common import DATA_DIRECTORY, WORK_DIRECTORY, print_table
from slidekin import Slide
from slidekin.core.types import Region, Tiling
from slidekin.encoders.registry import describe_encoder, load_encoder
from slidekin.evaluation.features import Patch, encode_patches
from slidekin.readers.table import read_table
from slidekin.tiling.tile_selection import select_tiles

ATLAS_TILE_PX = 512
HALVES = {"development": slice(0, None, 2), "test": slice(1, None, 2), "both": slice(None)}


@dataclass(frozen=True)
class Task:
    """Query ``i`` may find the stored rows whose exclusion key differs from ``query_keys[i]``."""

    stored: list[Patch]
    stored_labels: np.ndarray
    stored_keys: np.ndarray
    queries: list[Patch]
    query_labels: np.ndarray
    query_keys: np.ndarray
    query_groups: np.ndarray


def perturb_stain_strongly(image: Image.Image, index: int) -> Image.Image:
    """Change haematoxylin and eosin by 30%, with each combination of signs in turn."""
    return scale_stains(image, 1.3 if index % 2 else 0.7, 1.3 if index // 2 % 2 else 0.7)


def recolour_image(image: Image.Image, index: int) -> Image.Image:
    """Rotate the hue by 60 to 300 degrees, or map the grey levels to brown, in turn."""
    if index % 6 == 0:
        return ImageOps.colorize(image.convert("L"), "#1e0f00", "white", "#a06e32")
    hue, saturation, value = image.convert("HSV").split()
    hue = hue.point(lambda level: (level + 256 * (index % 6) // 6) % 256)
    return Image.merge("HSV", (hue, saturation, value)).convert("RGB")


DEGRADATIONS: dict[str, Callable[[Image.Image, int], Image.Image]] = {
    **{name: PERTURBATIONS[name] for name in ("blur-1px", "jpeg-50", "turn-30")},
    "stain-30%": perturb_stain_strongly,
}


def write_transformed_patches(
    patches: list[Patch], name: str, transform: Callable[[Image.Image, int], Image.Image]
) -> list[Patch]:
    """Apply ``transform`` at full resolution, and cache the images under ``name``."""
    directory = WORK_DIRECTORY / "morphology" / name
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{index}.bmp" for index in range(len(patches))]
    for index, (patch, path) in enumerate(zip(patches, paths, strict=True)):
        if not path.exists():
            with Slide.open(patch.path) as slide:
                region = patch.region or slide.bounds
                image = Image.fromarray(slide.read(region, region.width, region.height))
            transform(image, index).save(path.with_suffix(".partial"), "BMP")
            path.with_suffix(".partial").rename(path)
    return [Patch(path) for path in paths]


def load_patch_task(name: str, target: str) -> Task:
    rows = [
        r for r in read_table(DATA_DIRECTORY / name / "labels.csv").rows if r["label"] != "empty"
    ]
    patches = [Patch(DATA_DIRECTORY / name / row["path"]) for row in rows]
    labels, groups = (np.array([row[column] for row in rows]) for column in (target, "group"))
    return Task(patches, labels, groups, patches, labels, groups, groups)


@cache
def list_atlas_tiles() -> tuple[list[Patch], dict[str, np.ndarray]]:
    """Return the tiles that ``add`` selects, and their slides' columns."""
    patches, rows = [], []
    for row in read_table(DATA_DIRECTORY / "atlas-slides/labels.csv").rows:
        with Slide.open(DATA_DIRECTORY / "atlas-slides" / row["path"]) as slide:
            boxes = select_tiles(slide, Tiling(), None, ATLAS_TILE_PX).boxes
            patches += [Patch(slide.path, Region(*box)) for box in boxes.tolist()]
        rows += [row] * len(boxes)
    return patches, {c: np.array([row[c] for row in rows]) for c in ("label", "group", "stain")}


def load_cross_stain_task() -> Task:
    """Which case a tile is from, among the tiles of all slides that have another stain."""
    patches, columns = list_atlas_tiles()
    cases, stains = columns["group"], columns["stain"]
    rows = np.flatnonzero([len(set(stains[cases == case])) > 1 for case in cases])
    queries = [patches[row] for row in rows]
    return Task(patches, cases, stains, queries, cases[rows], stains[rows], columns["label"][rows])


def load_recoloured_task() -> Task:
    """Which slide a recoloured tile is from, among the real tiles other than itself."""
    patches, columns = list_atlas_tiles()
    slides, rows = columns["label"], np.arange(len(patches))
    queries = write_transformed_patches(patches, "recoloured", recolour_image)
    return Task(patches, slides, rows, queries, slides, rows, slides)


PATCH_TASKS = {
    "kather2016": lambda: load_patch_task("kather2016", "label"),
    "ebhi-seg": lambda: load_patch_task("ebhi-seg", "label"),
    "breakhis": lambda: load_patch_task("breakhis", "malignancy"),
}
TASKS = PATCH_TASKS | {"cross-stain": load_cross_stain_task, "recoloured": load_recoloured_task}


def select_queries(task: Task, half: str) -> np.ndarray:
    return np.flatnonzero(np.isin(task.query_groups, np.unique(task.query_groups)[HALVES[half]]))


def measure_top_1(task: Task, encoder_name: str, half: str) -> float:
    """Return the percentage of queries whose nearest permitted row has their label."""
    encoder, metric = load_encoder(encoder_name), describe_encoder(encoder_name).metric
    rows = select_queries(task, half)
    stored = encode_patches(task.stored, encoder)
    queries = encode_patches([task.queries[row] for row in rows], encoder)
    correct_count = 0
    for key in np.unique(task.query_keys[rows]):
        permitted, selected = task.stored_keys != key, task.query_keys[rows] == key
        centre = stored[permitted].mean(axis=0) * (metric == "centred")
        scipy_metric = {"l1": "cityblock", "l2": "euclidean"}.get(metric, "cosine")
        distances = cdist(queries[selected] - centre, stored[permitted] - centre, scipy_metric)
        predicted = task.stored_labels[permitted][distances.argmin(axis=1)]
        correct_count += int((predicted == task.query_labels[rows[selected]]).sum())
    return 100 * correct_count / len(rows)


def measure_degradations(name: str, encoder_name: str, half: str) -> list[str]:
    task = TASKS[name]()
    baseline, changes = measure_top_1(task, encoder_name, half), []
    for degradation, transform in DEGRADATIONS.items():
        queries = write_transformed_patches(task.queries, f"{name}-{degradation}", transform)
        changes.append(measure_top_1(replace(task, queries=queries), encoder_name, half) - baseline)
    return [f"{change:+.1f}" for change in changes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoders", nargs="*", default=["texture", "densenet121"])
    parser.add_argument("--half", choices=HALVES, default="both")
    parser.add_argument("--degraded", action="store_true")
    options = parser.parse_args()
    if options.degraded:
        rows = (
            [name, encoder, *measure_degradations(name, encoder, options.half)]
            for name in PATCH_TASKS
            for encoder in options.encoders
        )
        print_table(["Task", "Encoder", *DEGRADATIONS], rows)
        return
    tasks = {name: load_task() for name, load_task in TASKS.items()}
    rows = (
        [name, len(select_queries(task, options.half))]
        + [f"{measure_top_1(task, encoder, options.half):.1f}" for encoder in options.encoders]
        for name, task in tasks.items()
    )
    print_table(["Task", "Queries", *options.encoders], rows)


if __name__ == "__main__":
    main()
