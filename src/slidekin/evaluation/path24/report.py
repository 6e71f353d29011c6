"""A study's Tables 1 to 3 and Figures 1 and 2, as one HTML page and three CSV files."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path

import numpy as np
from PIL import Image

from slidekin.core.types import Neighbours, Region
from slidekin.evaluation.accuracy import Accuracy
from slidekin.evaluation.features import Patch
from slidekin.evaluation.path24.extraction import (
    BACKGROUNDS,
    OVERLAPS,
    SEGMENTERS,
    Configuration,
    Thumbnail,
)
from slidekin.evaluation.path24.results import Study
from slidekin.evaluation.path24.scans import Scan
from slidekin.exchange.spreadsheet import write_csv
from slidekin.readers.slide import Slide
from slidekin.reports.html import Card, render_template, save_html
from slidekin.reports.images import draw_mask_overlay, encode_jpeg

REPORT_NAME = "report.html"
MAX_SEGMENTATION_FIGURES = 24
EXAMPLE_HIT_COUNT = 3
_EXAMPLE_COUNT = 5
_FIGURE_BACKGROUND = 0.5
_THUMBNAIL_PX, _PATCH_PX = 600, 320


@dataclass(frozen=True, slots=True)
class SegmentationFigure:
    """A slide in Figure 1.

    ``jpeg`` is the image without an overlay. ``overlays`` maps each segmenter to the JPEG with its
    overlay and to its number of training patches.
    """

    scan: Scan
    extent: Region
    jpeg: bytes
    overlays: dict[str, tuple[bytes, int]]


@dataclass(frozen=True, slots=True)
class QueryExample:
    """A row of Figure 2. Each hit is (card, distance, whether it is from the query's slide)."""

    query: Card
    hits: list[tuple[Card, float, bool]]


def draw_segmentation(scan: Scan, thumbnail: Thumbnail) -> SegmentationFigure:
    image = Image.fromarray(thumbnail.pixels)
    size = [max(1, round(length * _THUMBNAIL_PX / max(image.size))) for length in image.size]
    pixels, overlays = np.asarray(image.resize(size)), {}
    for segmenter in SEGMENTERS:
        [regions] = thumbnail.select_regions(Configuration(segmenter, 0, _FIGURE_BACKGROUND))
        mask = np.asarray(Image.fromarray(thumbnail.get_tissue_mask(segmenter)).resize(size))
        boxes = np.array(regions, np.int32).reshape(-1, 4)
        overlay = draw_mask_overlay(pixels, mask, boxes, thumbnail.extent)
        overlays[segmenter] = encode_jpeg(np.asarray(overlay)), len(regions)
    return SegmentationFigure(scan, thumbnail.extent, encode_jpeg(pixels), overlays)


def draw_examples(
    test: Sequence[Patch], training: Sequence[Patch], neighbours: Neighbours
) -> list[QueryExample]:
    """Return evenly spaced queries with their hits, regardless of whether these are correct."""
    examples = []
    queries = np.unique(np.linspace(0, len(test) - 1, _EXAMPLE_COUNT).round().astype(int))
    for query in queries.tolist():
        rows, distances = neighbours.ids[query], neighbours.distances[query]
        hits = [
            (_create_card(training[row]), distance, training[row].path == test[query].path)
            for row, distance in zip(rows, distances, strict=True)
            if row >= 0
        ]
        examples.append(QueryExample(_create_card(test[query]), hits))
    return examples


def _create_card(patch: Patch) -> Card:
    with Slide.open(patch.path) as slide:
        slide.whitened_regions = patch.whiten
        jpeg = encode_jpeg(slide.read_thumbnail(patch.region or slide.bounds, _PATCH_PX))
    return Card(patch.path.name, patch.region, jpeg)


def write_report(
    directory: Path,
    study: Study,
    segmentations: list[SegmentationFigure],
    examples: list[QueryExample],
) -> None:
    """Write ``table1.csv`` to ``table3.csv`` and the HTML report to ``directory``."""
    setting_names = [field.name for field in fields(Configuration)]
    metric_names = [field.name for field in fields(Accuracy)]
    table1 = ((*astuple(configuration), count) for configuration, count in study.patches.items())
    write_csv(directory / "table1.csv", [*setting_names, "patches"], table1)
    table2, table3, accuracies = [], [], []
    for (network, method, configuration), accuracy in study.accuracy.items():
        row = network, study.input_px[network], method, *astuple(configuration), *astuple(accuracy)
        if method == "features":
            table2.append(row)
            accuracies.append(asdict(accuracy))
        if configuration == Configuration():
            table3.append(row)
    header = ["network", "input_px", "method", *setting_names, *metric_names]
    write_csv(directory / "table2.csv", header, table2)
    write_csv(directory / "table3.csv", header, table3)
    html = render_template(
        "study.html",
        study=study,
        configuration=Configuration,
        overlaps=OVERLAPS,
        backgrounds=BACKGROUNDS,
        highest={name: max(values[name] for values in accuracies) for name in metric_names},
        segmentations=segmentations,
        figure_background=_FIGURE_BACKGROUND,
        examples=examples,
    )
    save_html(directory / REPORT_NAME, html)
