"""Extraction of a dataset in the layout of Kimia Path24C."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from slidekin.core.system import get_cpu_count
from slidekin.core.types import Progress, Region, StrPath, ignore_progress
from slidekin.evaluation.path24.extraction import Configuration, Thumbnail
from slidekin.evaluation.path24.output_directory import stage_directory
from slidekin.evaluation.path24.scans import PATCH_PX, Scan, read_scans
from slidekin.exchange.spreadsheet import write_csv
from slidekin.readers.slide import Slide

_JPEG_QUALITY = 95
# Columns named x and y would be read as a box on the patch file itself.
_COLUMNS = ("path", "label", "split", "slide", "slide_x", "slide_y", "slide_side_px")


@dataclass(frozen=True, slots=True)
class ExtractedSlide:
    """A slide's ``training`` and ``test`` patch counts. ``label`` names its directories."""

    label: str
    path: Path
    training: int
    test: int


@dataclass(frozen=True, slots=True)
class Dataset:
    """The result of ``extract``. ``resized`` counts the test boxes not of the patch size."""

    folder: Path
    configuration: Configuration
    slides: list[ExtractedSlide]
    resized: int


def extract(
    table: StrPath,
    output: StrPath,
    *,
    segmenter: str = "gmm",
    overlap: float = 0.0,
    background: float = 0.7,
    mpp: float | None = None,
    artefacts: StrPath | None = None,
    progress: Progress = ignore_progress,
) -> Dataset:
    """Write patches of the slides of ``table`` to ``training/s0``, ``test/s0`` and so on.

    ``output`` must be a new or empty directory. Its ``patches.csv`` records each patch's slide
    and position.
    """
    configuration = Configuration(segmenter, overlap, background)
    output_directory, scans = Path(output).expanduser(), read_scans(table, mpp, artefacts)
    slides: list[ExtractedSlide] = []
    rows: list[tuple[object, ...]] = []
    with stage_directory(output_directory) as staging_directory:
        for scan_index, scan in enumerate(scans):
            progress(scan.path.name, scan_index / len(scans))
            label = f"s{scan_index}"
            with Slide.open(scan.path) as slide:
                [training] = Thumbnail(slide, scan).select_regions(configuration)
                slide.whitened_regions = scan.whitened_regions
                saved = _save_patches(slide, training, staging_directory, "training", label)
                rows += _build_rows(saved, label, "index", scan)
                slide.whitened_regions = ()
                saved = _save_patches(slide, list(scan.tests), staging_directory, "test", label)
                rows += _build_rows(saved, label, "query", scan)
            slides.append(ExtractedSlide(label, scan.path, len(training), len(scan.tests)))
        write_csv(staging_directory / "patches.csv", _COLUMNS, rows)
    resized_count = sum(scan.resized_count for scan in scans)
    return Dataset(output_directory, configuration, slides, resized_count)


def _save_patches(
    slide: Slide, regions: list[Region], root: Path, subset: str, label: str
) -> dict[str, Region]:
    """Write ``regions`` as JPEGs, and return them keyed by their paths relative to ``root``."""
    by_path = {f"{subset}/{label}/{label}_{i}.jpg": region for i, region in enumerate(regions)}
    (root / subset / label).mkdir(parents=True)

    def save_patch(path: str, region: Region) -> None:
        pixels = slide.read_tile(region, region.width, PATCH_PX)
        Image.fromarray(pixels).save(root / path, quality=_JPEG_QUALITY)

    with ThreadPoolExecutor(get_cpu_count()) as executor:
        list(executor.map(save_patch, by_path, regions))
    return by_path


def _build_rows(
    regions_by_path: dict[str, Region], label: str, split: str, scan: Scan
) -> list[tuple[object, ...]]:
    return [(path, label, split, scan.path, *box[:3]) for path, box in regions_by_path.items()]
