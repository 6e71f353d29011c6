"""Exact top-10 through `search_features`, against FAISS's flat indexes with equal threads.

    python benchmarks/exact.py [METRIC...]

Each float row is a random, noisy convex combination of the DenseNet-121 features of three Kather
tiles. Queries are other tiles. Codes are random bits.
"""

import sys
import tempfile
import time

import faiss
import numpy as np

from common import DATA_DIRECTORY, measure_seconds, print_table
from slidekin import Archive
from slidekin.encoders.registry import load_encoder
from slidekin.evaluation.features import Patch, encode_patches

BATCH_SIZE = 128
CHUNK_ROWS = 50_000
FAISS_METRICS = {"l1": faiss.METRIC_L1, "l2": faiss.METRIC_L2, "cosine": faiss.METRIC_INNER_PRODUCT}
rng = np.random.default_rng(0)


def generate_float_rows(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    patches = [Patch(path) for path in sorted((DATA_DIRECTORY / "kather2016").glob("*/*.jpg"))]
    real = rng.permutation(encode_patches(patches, load_encoder("densenet121")))
    queries, real = real[:BATCH_SIZE], real[BATCH_SIZE:]
    rows = np.empty((row_count, real.shape[1]), np.float32)
    for start in range(0, row_count, CHUNK_ROWS):
        chunk = rows[start : start + CHUNK_ROWS]
        weights = rng.dirichlet([0.5] * 3, len(chunk)).astype(np.float32)
        indices = rng.integers(len(real), size=(3, len(chunk)))
        chunk[:] = sum(weights[:, [i]] * real[indices[i]] for i in range(3))
        chunk *= 0.9 + 0.2 * rng.random(chunk.shape, np.float32)
    return rows, queries


def compare_with_faiss(metric: str, rows: np.ndarray, queries: np.ndarray) -> list[object]:
    peer_queries = queries.copy()
    if metric == "hamming":
        peer = faiss.IndexBinaryFlat(8 * rows.shape[1])
    else:
        peer = faiss.IndexFlat(rows.shape[1], FAISS_METRICS[metric])
    if metric == "cosine":
        faiss.normalize_L2(rows)
        faiss.normalize_L2(peer_queries)
    peer.add(rows)
    with tempfile.TemporaryDirectory() as directory:
        archive = Archive.create(directory, encoder=None, metric=metric)
        archive.add_features("rows", rows)
        result: list[object] = [metric, f"{len(rows):,}"]
        for query_count, repeat_count in ((1, 15), (BATCH_SIZE, 1)):
            time.sleep(0.2)  # FAISS's threads spin for a while after a search.
            slidekin_s = measure_seconds(
                lambda n=query_count: archive.search_features(queries[:n], index="exact"),
                repeat_count,
            )
            faiss_s = measure_seconds(
                lambda n=query_count: peer.search(peer_queries[:n], 10), repeat_count
            )
            result.append(
                f"{1e3 * slidekin_s:.2f} / {1e3 * faiss_s:.1f} ({faiss_s / slidekin_s:.1f}×)"
            )
        neighbours = archive.search_features(queries[:16], index="exact")
        distances, ids = peer.search(peer_queries[:16], 10)
    is_equal = neighbours.distances == distances if metric == "hamming" else neighbours.ids == ids
    return [*result, f"{is_equal.mean():.1%}"]


if __name__ == "__main__":
    metrics, table = sys.argv[1:] or ["hamming", *FAISS_METRICS], []
    if "hamming" in metrics:
        codes = rng.integers(256, size=(1_000_000 + BATCH_SIZE, 128), dtype=np.uint8)
        table.append(compare_with_faiss("hamming", codes[BATCH_SIZE:], codes[:BATCH_SIZE]))
    if float_metrics := [metric for metric in FAISS_METRICS if metric in metrics]:
        for count in (22_591, 500_000):
            rows, queries = generate_float_rows(count)
            table += [compare_with_faiss(metric, rows, queries) for metric in float_metrics]
    header = [
        "Metric",
        "Rows",
        "One query, ms: slidekin / FAISS",
        f"{BATCH_SIZE} queries",
        "Same neighbours",
    ]
    print_table(header, table)
