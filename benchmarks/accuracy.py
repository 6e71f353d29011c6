"""Top-1 accuracy on the labelled data sets, compared with Shafiei et al. (2021).

Usage: accuracy.py [clean | PERTURBATION]...   The default is all tables. Features are cached.
"""

import sys
from collections.abc import Callable
from functools import cache
from io import BytesIO

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage
from skimage import color

from common import DATA_DIRECTORY, WORK_DIRECTORY, print_table
from slidekin import Slide
from slidekin.encoders.registry import describe_encoder, load_encoder
from slidekin.evaluation.dataset import EvaluationDataset
from slidekin.evaluation.features import Patch, encode_patches
from slidekin.evaluation.scoring import score_features
from slidekin.evaluation.tables import evaluate

METHODS = {
    "densenet121, l1": ("densenet121", "exact"),
    "densenet121, barcode": ("densenet121", "barcode"),
    "default": ("texture", "exact"),
    "default, origin": ("texture", "origin"),
}
TASKS = {
    "atlas, patch to slide": ("atlas-slides/patches.csv", "label", None),
    "kather, patch to slide": ("kather2016/labels.csv", "group", None),
    "kather, tissue class": ("kather2016/labels.csv", "label", "group"),
    "monuseg, organ": ("monuseg/labels.csv", "label", "group"),
}
EXCLUDE_BACKGROUND = "label!=empty"


def recompress_jpeg(image: Image.Image, _: int) -> Image.Image:
    buffer = BytesIO()
    image.save(buffer, "JPEG", quality=50)
    return Image.open(buffer)


def rotate_image(image: Image.Image, _: int) -> Image.Image:
    """Rotate by 30 degrees, filling the corners by reflection."""
    pixels = np.asarray(image, np.float32)
    pixels = ndimage.rotate(pixels, 30, reshape=False, order=3, mode="reflect")
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))


def perturb_stain(image: Image.Image, row_index: int) -> Image.Image:
    """Scale haematoxylin by 1.1 and eosin by 0.9, or the reverse for an even ``row_index``."""
    return scale_stains(image, *((1.1, 0.9) if row_index % 2 else (0.9, 1.1)))


def scale_stains(image: Image.Image, haematoxylin_gain: float, eosin_gain: float) -> Image.Image:
    gains = haematoxylin_gain, eosin_gain, 1
    mixing = (color.hed_from_rgb @ np.diag(gains) @ color.rgb_from_hed).astype(np.float32)
    density = -np.log((np.asarray(image, np.float32) + 1) / 256)
    pixels = 256 * np.exp(-density @ mixing) - 1
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))


PERTURBATIONS: dict[str, Callable[[Image.Image, int], Image.Image]] = {
    "jpeg-50": recompress_jpeg,
    "blur-1px": lambda image, _: image.filter(ImageFilter.GaussianBlur(1)),
    "turn-90": lambda image, _: image.transpose(Image.Transpose.ROTATE_90),
    "turn-30": rotate_image,
    "stain-10%": perturb_stain,
}


def is_applicable(index: str, leave_out: str | None) -> bool:
    """Return False for ``origin`` with ``leave_out``: it retrieves the query's own slide."""
    return not (index == "origin" and leave_out)


def build_clean_row(task: str) -> list[object]:
    table, target, leave_out = TASKS[task]
    options = {"target": target, "leave_out": leave_out, "where": EXCLUDE_BACKGROUND}
    cells = []
    for encoder, index in METHODS.values():
        if is_applicable(index, leave_out):
            scores = evaluate(DATA_DIRECTORY / table, encoder=encoder, index=index, **options)
            low, high = scores.intervals()["eta_p"]
            cells.append(
                f"{100 * scores['eta_p']:.1f} ({100 * low:.0f}–{100 * high:.0f}); "
                f"{100 * scores['map']:.1f}"
            )
        else:
            cells.append("")
    return [task, len(scores.task.queries), *cells]


@cache
def load_items(table: str) -> EvaluationDataset:
    return EvaluationDataset(
        DATA_DIRECTORY / table, "label", None, EXCLUDE_BACKGROUND, has_qrels=False
    )


@cache
def encode_table(table: str, encoder: str, perturbation: str | None) -> np.ndarray:
    """Encode all rows, or only the query rows after ``perturbation`` at full resolution."""
    items = load_items(table)
    patches = items.patches
    if perturbation:
        patches = [
            create_perturbed_patch(table, patches[row], row, perturbation)
            for row in items.task.queries.tolist()
        ]
    return encode_patches(patches, load_encoder(encoder))


def create_perturbed_patch(table: str, patch: Patch, row_index: int, perturbation: str) -> Patch:
    path = WORK_DIRECTORY / "accuracy" / table.partition("/")[0] / perturbation / f"{row_index}.bmp"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with Slide.open(patch.path) as slide:
            region = patch.region or slide.bounds
            image = Image.fromarray(slide.read(region, region.width, region.height))
        PERTURBATIONS[perturbation](image, row_index).save(path.with_suffix(".tmp"), "BMP")
        path.with_suffix(".tmp").rename(path)
    return Patch(path)


def compute_top_1(task: str, method: str, perturbation: str | None) -> float:
    """Return top-1 % of the query rows against unperturbed index rows, or other groups' rows."""
    (table, target, leave_out), (encoder, index) = TASKS[task], METHODS[method]
    items, stored = load_items(table), encode_table(table, encoder, None)
    queries = items.task.queries
    indexed = np.arange(len(stored)) if leave_out else items.task.indexed
    query_features = encode_table(table, encoder, perturbation) if perturbation else stored[queries]
    rows = [items.rows[row] for row in (*indexed, *queries)]
    scores = score_features(
        np.vstack([stored[indexed], query_features]),
        [row[target] for row in rows],
        split=["index"] * len(indexed) + ["query"] * len(queries),
        groups=[row[leave_out] for row in rows] if leave_out else None,
        metric=describe_encoder(encoder).metric,
        index=index,
        ks=[1],
        depth=1,
    )
    return 100 * scores["eta_p"]


def build_perturbation_row(task: str, method: str, perturbations: list[str]) -> list[object]:
    baseline = compute_top_1(task, method, None)
    differences = (
        f"{compute_top_1(task, method, perturbation) - baseline:+.1f}"
        for perturbation in perturbations
    )
    return [task, method, f"{baseline:.1f}", *differences]


def main(requested: list[str]) -> None:
    if "clean" in requested:
        print("Top-1 % (95% interval); MAP %\n")
        print_table(["Task", "Queries", *METHODS], [build_clean_row(task) for task in TASKS])
    if perturbations := [
        perturbation for perturbation in PERTURBATIONS if perturbation in requested
    ]:
        print("\nTop-1 % of the query rows, and the difference in points under each perturbation\n")
        rows = [
            build_perturbation_row(task, method, perturbations)
            for task, (table, _, leave_out) in TASKS.items()
            for method, (_, index) in METHODS.items()
            if is_applicable(index, leave_out) and not table.startswith("monuseg")
        ]
        print_table(["Task", "Method", "Unchanged", *perturbations], rows)


if __name__ == "__main__":
    main(sys.argv[1:] or ["clean", *PERTURBATIONS])
