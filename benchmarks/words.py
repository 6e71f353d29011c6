"""Vocabulary tree indexes, and the bag-of-words baselines that `encoders.py` uses.

    python benchmarks/words.py speed      fit and query times
    python benchmarks/words.py accuracy   kather2016 by tissue class, leaving a slide out

A baseline computes descriptors at the same points of the same 128 px tiles, and quantizes them with
scikit-learn. Its time excludes fitting the codebook, whereas `add` also detects tissue, fits its
codebook and stores the result.
"""

import sys
import tempfile
import time
from functools import partial

import cv2
import numpy as np

import slidekin
from common import DATA_DIRECTORY, measure_seconds, print_table
from slidekin.core.protocols import BLOCK_ROWS, IndexSegment
from slidekin.encoders.registry import load_encoder
from slidekin.encoders.words import bags, lbp, local, scattering, sift, surf
from slidekin.evaluation.features import Patch, encode_patches
from slidekin.indexes.registry import make_index

TILE_PX, SIZE_PX = 512, 128
INDEXES = {
    "`vocabulary`": ("vocabulary", {}),
    "`vocabulary`, adaptive": ("vocabulary", {"weighting": "adaptive"}),
    "`plsa`, all words": ("plsa", {"keep": 1}),
    "`plsa`, half": ("plsa", {}),
}


def create_baseline_descriptors():
    from kymatio.scattering2d.frontend.numpy_frontend import ScatteringNumPy2D
    from mahotas.features.surf import descriptors
    from skimage.feature import local_binary_pattern

    blank = np.zeros((SIZE_PX, SIZE_PX), np.uint8)
    # mahotas drops points near the edge, so the grid is contracted.
    positions = local.compute_grid_points(blank)[:, :2] * 0.6 + 26
    points = np.column_stack([positions, np.tile([surf.SCALE_PX, 1, 1], (len(positions), 1))])
    transform = ScatteringNumPy2D(scattering.SCALES, blank.shape, scattering.ANGLES)

    def compute_lbp(image):
        rings = [local_binary_pattern(image, lbp.POINTS, radius, "uniform") for radius in lbp.RADII]
        codes = np.dstack(rings).astype(int) + (lbp.POINTS + 2) * np.arange(len(rings))
        patch_px, width = 2 * lbp.CELL_PX, lbp.LocalPatterns.width
        starts = range(0, SIZE_PX - patch_px, lbp.CELL_PX)
        patches = (codes[y : y + patch_px, x : x + patch_px] for y in starts for x in starts)
        return np.array([np.bincount(patch.ravel(), minlength=width) for patch in patches])

    def compute_scattering(image):
        values = transform(image.astype(np.float32))
        return values.reshape(len(values), -1).T

    return {
        "bow_sift": lambda image: cv2.SIFT.create().compute(image, sift.create_key_points(image))[
            1
        ],
        "bow_surf": lambda image: descriptors(image, points, descriptor_only=True),
        "bow_lbp": compute_lbp,
        "scattering": compute_scattering,
    }


def time_baseline(compute_descriptors, tiles):
    from sklearn.cluster import KMeans

    sample = np.vstack([np.nan_to_num(compute_descriptors(tile)) for tile in tiles[:6]]).astype(
        np.float32
    )
    codebook = KMeans(bags.WORD_COUNT, init="random", n_init=1, max_iter=3, random_state=0).fit(
        sample
    )
    started = time.perf_counter()
    for tile in tiles:
        np.bincount(codebook.predict(np.nan_to_num(compute_descriptors(tile)).astype(np.float32)))
    return (time.perf_counter() - started) / len(tiles)


def time_add(encoder, slide):
    """Return the seconds per tile of ``Archive.add``."""
    with tempfile.TemporaryDirectory() as directory:
        added = slidekin.Archive.create(directory, encoder, tile_px=TILE_PX).add(slide)
    return added.seconds / added.tiles


def benchmark_speed():
    """Time queries on 1 and 32 copies of one block of tiles."""
    paths = sorted((DATA_DIRECTORY / "kather2016").glob("*/*.jpg"))
    rows, table_rows = encode_patches([Patch(path) for path in paths], load_encoder("sift")), []
    for title, (name, options) in INDEXES.items():
        index = make_index(name, "local", **options)
        index.fit(rows[:4], None)
        started = time.perf_counter()
        state = index.fit(rows, None)
        fit_s, block = time.perf_counter() - started, np.resize(rows, (BLOCK_ROWS, rows.shape[1]))
        arrays, times = index.build(state, block), []
        for block_count in (1, 32):
            parts = [
                IndexSegment(block, {k: v.copy() for k, v in arrays.items()})
                for _ in range(block_count)
            ]
            row_ranges = np.array(
                [[i * BLOCK_ROWS, (i + 1) * BLOCK_ROWS, 0] for i in range(block_count)]
            )
            search = partial(index.open(state, parts).search, rows[:1], 10, row_ranges)
            times.append(f"{1e3 * measure_seconds(search):.1f}")
        bytes_per_tile = sum(array.nbytes for array in arrays.values()) / BLOCK_ROWS
        table_rows.append([title, f"{bytes_per_tile:.0f}", f"{fit_s:.1f}", *times])
    sizes = (f"Query, ms, {block_count * BLOCK_ROWS:,} tiles" for block_count in (1, 32))
    print_table(["Index on `sift`", "Bytes a tile", "Fit, s", *sizes], table_rows)


def benchmark_accuracy():
    table, table_rows = DATA_DIRECTORY / "kather2016/labels.csv", []
    for title, (index, options) in INDEXES.items():
        scores = slidekin.evaluate(table, encoder="sift", index=index, leave_out="group", **options)
        table_rows.append([title, *(f"{100 * scores[name]:.1f}" for name in ("eta_p", "map"))])
    print_table(["Index on `sift`", "Top-1", "MAP"], table_rows)


if __name__ == "__main__":
    {"speed": benchmark_speed, "accuracy": benchmark_accuracy}[sys.argv[1]]()
