"""Nuclei in MoNuSeg: segmentation overlap and speed, and classification of a field's organ.

python benchmarks/cells.py [overlap] [vote] [speed] [slide]
"""

import csv
import resource
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage import color, feature, filters, measure, morphology, segmentation

from common import DATA_DIRECTORY, create_stitched_slide, measure_seconds, print_table, run_parts
from neurons import format_accuracy, score_nearest_neighbours
from slidekin import Archive
from slidekin.applications.cells import add_cells, classify, find_nuclei

MONUSEG = DATA_DIRECTORY / "monuseg"
PROPERTIES = (
    *("area", "perimeter_crofton", "axis_major_length", "axis_minor_length", "eccentricity"),
    *("centroid", "bbox", "intensity_mean", "intensity_std", "solidity"),
)


@cache
def read_fields() -> list[dict[str, str]]:
    with (MONUSEG / "labels.csv").open() as file:
        return list(csv.DictReader(file))


def segment_with_skimage(path: Path, reduction: int = 1) -> np.ndarray:
    """Run the standard scikit-image watershed. It computes no texture or graph features."""
    pixels = np.asarray(Image.open(path).reduce(reduction), np.float32) / 255
    stain = color.rgb2hed(pixels)[..., 0]
    smooth = filters.gaussian(stain, 2.4 / reduction)
    mask = ndimage.binary_fill_holes(smooth > filters.threshold_otsu(smooth))
    mask = morphology.remove_small_objects(mask, max_size=64 // reduction**2)
    distance = ndimage.distance_transform_edt(mask)
    peaks = feature.peak_local_max(distance, 10 // reduction, exclude_border=False)
    markers = np.zeros(mask.shape, np.int32)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    labels = segmentation.watershed(-distance, markers, mask=mask)
    measure.regionprops_table(labels, stain, PROPERTIES)
    return labels


def benchmark_overlap() -> None:
    splits, rows = np.array([row["split"] for row in read_fields()]), []
    methods = {
        "slidekin": lambda path: find_nuclei(path).labels,
        "scikit-image": segment_with_skimage,
    }
    for name, method in methods.items():
        dice = np.empty(len(splits))
        for index, row in enumerate(read_fields()):
            predicted, truth = method(MONUSEG / row["path"]) > 0, Image.open(MONUSEG / row["mask"])
            dice[index] = 2 * (predicted & truth).sum() / (predicted.sum() + np.sum(truth))
        cells = []
        for subset in (dice[splits == "train"], dice[splits == "test"], dice):
            bootstrap_means = (
                np.random.default_rng(0).choice(subset, (4000, len(subset))).mean(axis=1)
            )
            low, high = np.percentile(bootstrap_means, (2.5, 97.5))
            cells.append(f"{subset.mean():.3f} ({low:.2f} to {high:.2f})")
        rows.append((name, *cells))
    print_table(("Mean Dice (95% interval)", "train", "test", "all"), rows)


def benchmark_vote() -> None:
    """Exclude each field's patient from the voting rows and from KSH's training rows."""
    labels = np.array([record["label"] for record in read_fields()])
    paths = [MONUSEG / record["path"] for record in read_fields()]
    outcomes = {"The most frequent organ": labels == max(labels, key=list(labels).count)}
    colours = np.array([np.asarray(Image.open(path)).mean(axis=(0, 1)) for path in paths])
    outcomes["Nearest field by mean colour"] = score_nearest_field(colours, labels)
    for kind, masks in (("watershed", None), ("given masks", MONUSEG / "masks")):
        results = [
            find_nuclei(path, mask=masks and masks / f"{path.stem}.png", mpp=0.25) for path in paths
        ]
        means = np.array([nuclei.features.mean(axis=0) for nuclei in results])
        outcomes[f"Nearest field by its mean nucleus, {kind}"] = score_nearest_field(means, labels)
        graphs = np.array([list(nuclei.field().values()) for nuclei in results])
        outcomes[f"Nearest field by its graphs, {kind}"] = score_nearest_field(graphs, labels)
        with tempfile.TemporaryDirectory() as directory:
            add_cells(directory, paths, metadata=MONUSEG / "labels.csv", masks=masks, mpp=0.25)
            classify_field = partial(classify, Archive.open(directory), leave_out="group")
            for title, options in (("exact", {}), ("KSH, 32 bits", {"index": "ksh", "bits": 32})):
                votes = [classify_field(nuclei, **options).label for nuclei in results]
                outcomes[f"Vote, {title}, {kind}"] = labels == votes
    rows = [(name, results.sum(), format_accuracy(results)) for name, results in outcomes.items()]
    print_table(("Organ", f"correct of {len(labels)}", "% (95% interval)"), rows)


def score_nearest_field(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    scaled = values / values.std(axis=0)
    return score_nearest_neighbours(cdist(scaled, scaled), labels)


def benchmark_speed() -> None:
    paths = [MONUSEG / row["path"] for row in read_fields()[::3]]
    methods = {
        "slidekin, with texture and graphs": lambda path: find_nuclei(path).field(),
        "scikit-image": segment_with_skimage,
        "scikit-image at half size, slidekin's working scale": partial(
            segment_with_skimage, reduction=2
        ),
    }
    durations = {
        name: measure_seconds(lambda method=method: list(map(method, paths)), 1) / len(paths)
        for name, method in methods.items()
    }
    slidekin_duration = next(iter(durations.values()))
    rows = [
        (name, f"{1000 * duration:.0f}", f"{duration / slidekin_duration:.1f}")
        for name, duration in durations.items()
    ]
    print_table(("From file to measurements", "ms", "Ratio to slidekin"), rows)


def benchmark_slide() -> None:
    """Run this part alone: the peak RSS includes earlier parts."""
    path, started = create_stitched_slide(16_384), time.perf_counter()
    nuclei = find_nuclei(path)
    nuclei.field()
    duration = time.perf_counter() - started
    peak_rss_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"16,384 px square: {len(nuclei):,} nuclei in {duration:.1f} s, "
        f"peak {peak_rss_kib // 1024} MiB"
    )


if __name__ == "__main__":
    run_parts(
        overlap=benchmark_overlap, vote=benchmark_vote, speed=benchmark_speed, slide=benchmark_slide
    )
