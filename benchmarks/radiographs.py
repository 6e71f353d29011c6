"""How often an ordinary image is classified as radiology, for radiographs and for grey tissue.

python benchmarks/radiographs.py

Patients and cases are split in two by a hash. The thresholds were chosen on the first half.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from common import DATA_DIRECTORY, print_table
from slidekin import Slide
from slidekin.readers.table import read_table

type Grey = NDArray[np.uint8]

RADIOLOGY_SETS = "mias", "vqa-rad", "chest-xray-notes"
TISSUE_SETS = "monuseg", "atlas-slides", "ebhi-seg", "breakhis", "slide-thumbnails"
IMAGES_PER_SET = 60


def list_images(name: str, max_count: int | None = None) -> Iterator[tuple[int, Path]]:
    """Yield the half (0 or 1) and the path of evenly spaced images of a data set."""
    rows = read_table(DATA_DIRECTORY / name / "labels.csv").rows
    for row in rows[:: max(1, len(rows) // (max_count or len(rows)))]:
        yield zlib.crc32(row["group"].encode()) % 2, DATA_DIRECTORY / name / row["path"]


def add_surrounds(grey: Grey, rng: np.random.Generator) -> dict[str, Grey]:
    """Return the ways in which a grey field of tissue comes to have a black surround."""
    height, width = grey.shape
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    angle, radius = np.arctan2(y, x), np.hypot(y, x)
    outline = 0.75 + sum(0.08 * np.sin(k * angle + rng.uniform(0, 7)) for k in (2, 3, 5))
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(15, 75), 0.8)
    images = {
        "padded": np.pad(grey, int(max(grey.shape) * rng.uniform(0.05, 0.5))),
        "eyepiece": grey * np.clip((0.95 - radius) * 20, 0, 1) * (1 - 0.2 * radius**2),
        "rotated": cv2.warpAffine(grey, rotation, (width, height)),
        "masked section": grey * (radius < outline),
        "inverted section": (255 - grey) * (radius < outline) + rng.uniform(0, 8, grey.shape),
    }
    return {name: image.clip(0, 255).astype(np.uint8) for name, image in images.items()}


def generate_samples() -> Iterator[tuple[str, int, NDArray[np.uint8]]]:
    """Yield the row name, the half and the pixels of each sample."""
    for name in RADIOLOGY_SETS:
        for half, path in list_images(name):
            yield f"`{name}`", half, np.asarray(Image.open(path).convert("RGB"))
    for half, path in list_images("radiology-files"):
        with Slide.open(path) as slide:
            indices = {slide.slices * n // 6 for n in range(1, 6)}
            for index in (
                sorted(indices) if slide.file_slice_index is None else [slide.file_slice_index]
            ):
                pixels = slide.read_thumbnail(slide.get_slice_bounds(index), 512, enlarge=True)
                yield "`radiology-files`, as images", half, pixels
    rng = np.random.default_rng(0)
    for name in TISSUE_SETS:
        for half, path in list_images(name, IMAGES_PER_SET):
            with Slide.open(path) as slide:
                pixels = slide.read_thumbnail(slide.bounds, int(rng.choice([512, 1024, 1536])))
            grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
            yield f"`{name}` in grey", half, grey
            for image in add_surrounds(grey, rng).values():
                yield f"`{name}` in grey, in black", half, image


def main() -> None:
    results: dict[str, tuple[list[bool], list[bool]]] = defaultdict(lambda: ([], []))
    for name, half, pixels in generate_samples():
        results[name][half].append(Slide.from_pixels(pixels).kind == "radiology")
    rows = [
        [name, *(f"{sum(outcomes)} of {len(outcomes)}" for outcomes in halves)]
        for name, halves in results.items()
    ]
    print_table(["Classified as radiology", "First half", "Second half"], rows)


if __name__ == "__main__":
    main()
