"""Sample images for ``slidekin demo``, from scikit-image. Each is public domain or CC0."""

from pathlib import Path

from PIL import Image
from skimage import data

from slidekin.core.errors import SlidekinError
from slidekin.core.outputs import make_prefix_predicate
from slidekin.core.types import Region
from slidekin.exchange.spreadsheet import write_csv

QUERY_FILE_NAME = "colon.png"
QUERY_REGION = Region(60, 150, 128, 128)

_SAMPLES = (
    (
        QUERY_FILE_NAME,
        data.immunohistochemistry,
        "colonic glands",
        "IHC for FHL2, with haematoxylin",
    ),
    ("retina.png", data.retina, "retina", "fundus photograph"),
    ("cell.png", data.cell, "cell in saline", "quantitative phase"),
    ("microaneurysms.png", data.microaneurysms, "retina", "fundus photograph, green channel"),
    ("gravel.png", data.gravel, "gravel", "photograph"),
)


def write_samples(directory: Path) -> Path:
    """Write the images to ``directory``, and return the path of their metadata table."""
    table_path = directory / "samples.csv"
    if not table_path.exists() and any(directory.glob("*")):
        raise SlidekinError(
            f"{directory}: this directory contains other files; use a new directory"
        )
    rows = [(name, specimen, method) for name, _, specimen, method in _SAMPLES]
    write_csv(
        table_path,
        ("file", "subject", "method"),
        rows,
        make_prefix_predicate('"file","subject","method"'),
    )
    for name, load_image, _, _ in _SAMPLES:
        Image.fromarray(load_image()).save(directory / name, compress_level=1)
    return table_path
