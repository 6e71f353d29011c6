"""Accuracy on kather2016, and speed through `add`, of every encoder of 2-D images.

    python benchmarks/encoders.py accuracy [NAME]...   tissue class, leaving a slide out
    python benchmarks/encoders.py speed [NAME]...      tiles per second, with baselines
    python benchmarks/encoders.py table                write the results to docs/encoders.md

A baseline loop reads each 512 px tile with OpenSlide, resizes it to 128 px, and calls a library.
"""

import json
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from io import StringIO

import cv2
import numpy as np
import openslide
from scipy import ndimage, stats
from skimage import feature, filters

import words
from accuracy import EXCLUDE_BACKGROUND
from common import (
    DATA_DIRECTORY,
    ROOT,
    WORK_DIRECTORY,
    create_stitched_slide,
    measure_seconds,
    print_table,
)
from slidekin import evaluate
from slidekin.encoders import handcrafted, neurons, volumes
from slidekin.encoders.feature_pipeline import FeaturePipeline
from slidekin.encoders.handcrafted import gabor, gist, glcm, lbp, tamura
from slidekin.encoders.handcrafted.base import SIZE_PX, convert_to_grey
from slidekin.encoders.registry import ENCODERS, describe_encoder

IMAGE_ENCODERS = [
    name for name, method in ENCODERS.items() if method not in (*volumes.METHODS, *neurons.METHODS)
]
JOINED_ENCODERS = ["gist+colour_moments", "texture+lbp", "texture+colour_moments+bow_sift"]
RESULTS_PATH, DOC_PATH = WORK_DIRECTORY / "encoders.json", ROOT / "docs/encoders.md"
SLOW_ENCODERS = ("densenet121", "inception_v3", "vgg16")
BASELINE_TILE_COUNT = 16


def compute_lbp(tile):
    codes = (
        feature.local_binary_pattern(convert_to_grey(tile), *ring, "uniform") for ring in lbp.RINGS
    )
    return [np.bincount(ring_codes.astype(int).ravel()) for ring_codes in codes]


def compute_glcm(tile):
    matrices = feature.graycomatrix(
        convert_to_grey(tile) // 8, glcm.DISTANCES, glcm.ANGLES, 32, True, True
    )
    names = "contrast", "homogeneity", "energy", "correlation", "entropy", "std"
    return [feature.graycoprops(matrices, name) for name in names]


def compute_colour_moments(tile):
    lab = cv2.cvtColor(tile, cv2.COLOR_RGB2Lab).reshape(-1, 3)
    return lab.mean(0), lab.std(0), np.cbrt(stats.moment(lab, 3))


def compute_shape_moments(tile):
    return cv2.HuMoments(
        cv2.moments(cv2.threshold(convert_to_grey(tile), 0, 1, cv2.THRESH_OTSU)[1])
    )


def compute_tamura(tile):
    """Use SciPy's filters, since no maintained library implements Tamura features."""
    image, differences = convert_to_grey(tile).astype(np.float32), []
    for window_px in tamura.WINDOWS:
        means = ndimage.uniform_filter(image, window_px)
        axis_differences = [
            np.roll(means, window_px // 2, shift_axis) - np.roll(means, -window_px // 2, shift_axis)
            for shift_axis in (0, 1)
        ]
        differences.append(np.abs(axis_differences).max(0))
    dy, dx = (ndimage.prewitt(image, axis) for axis in (0, 1))
    angles = np.arctan2(dy, dx)[np.abs(dx) + np.abs(dy) >= 24] % np.pi
    contrast = image.std() / stats.kurtosis(image, None, fisher=False) ** 0.25
    return np.argmax(differences, 0).mean(), contrast, np.histogram(angles, 16, (0, np.pi))


def create_gabor_baseline(frequencies, orientations):
    """Apply scikit-image's Gabor kernels with OpenCV, whose filtering is much faster."""
    angles = np.pi * np.arange(orientations) / orientations
    bank = [
        filters.gabor_kernel(frequency, angle, dtype=np.complex64)
        for frequency in frequencies
        for angle in angles
    ]
    pairs = [(kernel.real.copy(), kernel.imag.copy()) for kernel in bank]

    def apply_filter_bank(tile):
        image = convert_to_grey(tile).astype(np.float32)
        responses = (
            cv2.magnitude(*(cv2.filter2D(image, -1, kernel_part) for kernel_part in pair))
            for pair in pairs
        )
        return [cv2.meanStdDev(response) for response in responses]

    return apply_filter_bank


BASELINES: dict[str, Callable[[np.ndarray], object]] = {
    "lbp": compute_lbp,
    "gist": create_gabor_baseline(gist.FREQUENCIES, gist.ORIENTATIONS),
    "hog": lambda tile: feature.hog(convert_to_grey(tile), 9, (32, 32), (2, 2)),
    "colour_histogram": lambda tile: cv2.calcHist([tile], [0, 1, 2], None, [8] * 3, [0, 256] * 3),
    "colour_moments": compute_colour_moments,
    "shape_moments": compute_shape_moments,
    "gabor": create_gabor_baseline(gabor.FREQUENCIES, gabor.ORIENTATIONS),
    "tamura": compute_tamura,
    "glcm": compute_glcm,
}


def load_results() -> dict[str, dict[str, float]]:
    return json.loads(RESULTS_PATH.read_text()) if RESULTS_PATH.exists() else {}


def save_result(name: str, **measurements: float) -> None:
    results = load_results()
    results.setdefault(name, {}).update(measurements)
    WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
    RESULTS_PATH.write_text(json.dumps(results, indent=1))


def benchmark_accuracy(names: list[str]) -> None:
    for name in names:
        table = DATA_DIRECTORY / "kather2016/labels.csv"
        scores = evaluate(table, encoder=name, leave_out="group", where=EXCLUDE_BACKGROUND)
        feature_count = encode_tiles(name, np.stack(read_tiles(2))).shape[1]
        save_result(name, top_1=scores["eta_p"], map=scores["map"], width=feature_count)


def read_tiles(tile_count: int) -> list[np.ndarray]:
    size_px = words.TILE_PX
    with openslide.OpenSlide(create_stitched_slide(16_384)) as slide:
        regions = (
            slide.read_region((index * size_px, 0), 0, (size_px, size_px))
            for index in range(tile_count)
        )
        return [np.asarray(region.convert("RGB").resize((SIZE_PX, SIZE_PX))) for region in regions]


def encode_tiles(name: str, tiles: np.ndarray) -> np.ndarray:
    """Return the features of ``tiles``. This also compiles or converts the encoder."""
    pipeline = FeaturePipeline.load(name)
    encoded = {
        part: encoder.encode(np.array([cv2.resize(tile, (encoder.size_px,) * 2) for tile in tiles]))
        for part, encoder in pipeline.encoders.items()
    }
    return pipeline.fit(encoded).compute_features(encoded)


def time_stock_torch() -> float:
    import timm
    import torch

    model = timm.create_model("densenet121").eval()
    batch = torch.rand(BASELINE_TILE_COUNT, 3, 224, 224)
    with torch.inference_mode():
        return measure_seconds(lambda: model(batch), 1) / BASELINE_TILE_COUNT


def benchmark_speed(names: list[str]) -> None:
    tiles = read_tiles(BASELINE_TILE_COUNT)
    descriptor_baselines = words.create_baseline_descriptors()
    read_s = measure_seconds(lambda: read_tiles(BASELINE_TILE_COUNT), 3) / BASELINE_TILE_COUNT
    for name in names:
        encode_tiles(name, np.stack(tiles[:2]))
        size_px = 8192 if any(map(name.__contains__, SLOW_ENCODERS)) else 16_384
        size_px = 32_768 if name in [method.name for method in handcrafted.METHODS] else size_px
        save_result(name, add_s=words.time_add(name, create_stitched_slide(size_px)))
        if baseline := BASELINES.get(name):
            call_s = (
                measure_seconds(lambda baseline=baseline: list(map(baseline, tiles)), 3)
                / BASELINE_TILE_COUNT
            )
            save_result(name, call_s=call_s, read_s=read_s)
        elif name in descriptor_baselines:
            save_result(
                name,
                call_s=words.time_baseline(
                    descriptor_baselines[name], [*map(convert_to_grey, tiles)]
                ),
                read_s=read_s,
            )
    save_result("stock torch", call_s=time_stock_torch())


def format_row(name: str, result: dict[str, float]) -> list[object]:
    cells = [f"`{name}`", f"{result['width']:,}", describe_encoder(name).metric]
    cells += [
        f"{100 * result['top_1']:.1f}",
        f"{100 * result['map']:.1f}",
        f"{1 / result['add_s']:,.0f}",
    ]
    if "call_s" not in result:
        return [*cells, "", ""]
    baseline_durations = result["read_s"] + result["call_s"], result["call_s"]
    return [
        *cells,
        *(
            f"{duration / result['add_s']:.{1 + (duration < result['add_s'])}f}×"
            for duration in baseline_durations
        ),
    ]


def update_docs(names: list[str]) -> None:
    results = load_results()
    header = (
        "Encoder",
        "Values",
        "Metric",
        "Top-1 %",
        "MAP %",
        "Tiles/s",
        "To a loop",
        "To its call",
    )
    with redirect_stdout(StringIO()) as text:
        print_table(header, [format_row(name, results[name]) for name in names])
        stock_throughput = 1 / results["stock torch"]["call_s"]
        print(
            f"\nDenseNet-121 in stock torch, with no reading, "
            f"does {stock_throughput:.0f} tiles a second."
        )
    print(text.getvalue())
    generated_pattern = r"(?<=<!-- generated -->\n).*(?=<!-- end -->)"
    DOC_PATH.write_text(
        re.sub(generated_pattern, text.getvalue(), DOC_PATH.read_text("utf-8"), flags=re.S), "utf-8"
    )


if __name__ == "__main__":
    commands = {"accuracy": benchmark_accuracy, "speed": benchmark_speed, "table": update_docs}
    commands[sys.argv[1]](sys.argv[2:] or [*IMAGE_ENCODERS, *JOINED_ENCODERS])
