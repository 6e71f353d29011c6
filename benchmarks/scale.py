"""The partitioned index through `search_features`, against FAISS and USearch.

    python benchmarks/scale.py million   # 1,000,000 tiles; accepts FAISS recipes, or usearch
    python benchmarks/scale.py graphs    # 100,000 tiles
    python benchmarks/scale.py growth    # 500,000 and 5,000,000 tiles of 256 values
    python benchmarks/scale.py cells     # 96,000 queries on 484,136 short codes; accepts a recipe

Rows and queries come from `windows.py`. slidekin runs with its defaults. Each peer gets centred,
normalized rows, and the fastest settings that reach a recall@10 of 0.95 on the timed queries.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import pairwise

import faiss
import numpy as np

import peers
import windows
from common import WORK_DIRECTORY, measure_seconds, print_table
from peers import K, Peer, Search, find_best_settings, time_call
from slidekin import Archive
from slidekin.hashing.itq import ITQ

QUERY_COUNT, SOURCE_ROWS = 500, 2000
CELL_COUNT, CELL_QUERY_COUNT = 484_136, 96_000
HEADER = ["Index", "Settings", "Build, s", "Recall@10", "Queries/s singly", "Queries/s batched"]


def load_rows(row_count: int) -> np.ndarray:
    return np.concatenate(windows.load_views(row_count))[:row_count]


def create_recall_function(exact_ids: np.ndarray) -> Callable[[np.ndarray], float]:
    return lambda ids: float((ids[:, :, None] == exact_ids[:, None]).any(axis=1).mean())


def measure_throughput(search: Search, queries: np.ndarray) -> list[str]:
    time.sleep(0.2)  # FAISS's threads spin for a while after a search.
    is_slow = time_call(lambda: search(queries)) > 0.2
    sequential_s = measure_seconds(
        lambda: [search(query[None]) for query in queries], 1 if is_slow else 3
    )
    return [
        f"{len(queries) / duration:,.0f}"
        for duration in (
            sequential_s,
            measure_seconds(lambda: search(queries), 1 if is_slow else 5),
        )
    ]


def compare_with_peers(
    row_count: int, build_peers: Callable[[np.ndarray, faiss.IndexFlat], Iterable[Peer]]
) -> None:
    """Print tables without a filter, and with one that selects every hundredth source."""
    rows, queries = load_rows(row_count), windows.load_queries(query_count=QUERY_COUNT)
    sources = np.arange(row_count) // min(SOURCE_ROWS, row_count // 100)
    allowed, tables, recall_functions = sources % 100 == 3, ([], []), []
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
        archive = Archive.create(directory, encoder=None, metric="centred")
        edges = [0, *np.flatnonzero(np.diff(allowed)) + 1, row_count]
        add_s = -time.perf_counter()
        for start, stop in pairwise(edges):
            archive.add_features(
                f"{start}", rows[start:stop], metadata={"selected": allowed[start]}
            )
        add_s += time.perf_counter()
        for name in ("as added", "compacted"):
            build = f"{add_s:.0f}, with storing"
            if name == "compacted":
                archive.compact()
                build = f"{time_call(lambda: archive.index('partitioned')):.1f}"
            recall_functions = []
            for table, where in zip(tables, (None, {"selected": True}), strict=True):
                exact_ids = archive.search_features(queries, K, where=where, index="exact").ids
                recall_functions.append(create_recall_function(exact_ids))

                def search_archive(batch: np.ndarray, where: object = where) -> np.ndarray:
                    return archive.search_features(batch, K, where=where).ids

                recall = f"{recall_functions[-1](search_archive(queries)):.3f}"
                table.append(
                    [
                        f"slidekin, {name}",
                        "defaults",
                        build,
                        recall,
                        *measure_throughput(search_archive, queries),
                    ]
                )
        print(*tables[0], *tables[1], sep="\n", file=sys.stderr)
        outlier_queries = windows.load_queries(out_of_distribution=True, query_count=QUERY_COUNT)
        ids, exact_ids = (
            archive.search_features(outlier_queries, K, index=i).ids for i in (None, "exact")
        )
        print(
            f"Recall@10 of other laboratories' tiles: {create_recall_function(exact_ids)(ids):.3f}"
        )
        print(f"Bytes a tile: {count_index_bytes(archive) / row_count:.1f}", flush=True)
    centre = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
    for matrix in (rows, queries):
        matrix -= centre
        faiss.normalize_L2(matrix)
    flat = faiss.IndexFlatL2(rows.shape[1])
    flat.add(rows)
    for peer in build_peers(rows, flat):
        for table, compute_recall, row_filter in zip(
            tables, recall_functions, (None, allowed), strict=True
        ):
            if best := find_best_settings(peer, queries, compute_recall, row_filter):
                settings, search = best
                build = f"{peer.build_seconds:.1f}"
                recall = f"{compute_recall(search(queries)):.3f}"
                table.append(
                    [peer.name, settings, build, recall, *measure_throughput(search, queries)]
                )
                print(*table[-1], file=sys.stderr, flush=True)
    for title, table in zip(("all", "1%"), tables, strict=True):
        print(f"\n{row_count:,} tiles, searching {title}\n")
        print_table(HEADER, table)


def count_index_bytes(archive: Archive) -> int:
    snapshot = archive.get_reader().snapshot
    record = snapshot.get_index("features", "partitioned")
    groups = [
        record.state,
        *(segment.index_arrays[record.id] for segment in snapshot.segments.values()),
    ]
    return sum(array.nbytes for arrays in groups for array in arrays.values())


def benchmark_million(*recipes: str) -> None:
    recipes = recipes or (
        "PCA128,IVF2048,PQ64x4fsr",
        "PCA256,IVF2048,PQ128x4fs",
        "PCAR256,IVF2048,RaBitQfs",
        "HNSW32,SQ8",
        "usearch",
    )

    def build_peers(rows: np.ndarray, flat: faiss.IndexFlat) -> Iterable[Peer]:
        for recipe in recipes:
            if recipe.startswith("HNSW"):
                yield peers.build_faiss_hnsw(recipe, rows)
            elif recipe == "usearch":
                yield peers.build_usearch("bf16", rows)
            else:
                yield peers.build_faiss_refined(recipe, rows, flat)
        yield peers.build_faiss_subset(flat)

    compare_with_peers(1_000_000, build_peers)


def benchmark_graphs() -> None:
    def build_peers(rows: np.ndarray, flat: faiss.IndexFlat) -> Iterable[Peer]:
        yield peers.build_faiss_subset(flat)
        yield peers.build_faiss_refined("PCA256,IVF512,PQ128x4fs", rows, flat)
        yield peers.build_faiss_hnsw("HNSW32,SQ8", rows)
        yield peers.build_usearch("i8", rows)
        yield peers.build_usearch("bf16", rows)

    compare_with_peers(100_000, build_peers)


def create_large_archive(row_count: int) -> Archive:
    """Return a cached archive of ``row_count`` short feature vectors."""
    archive = Archive.create(
        WORK_DIRECTORY / f"grown-{row_count}", encoder=None, metric="centred", exist_ok=True
    )
    for index, rows in enumerate(windows.generate_short_chunks(row_count // 500_000)):
        if index >= len(archive.sources()):
            archive.add_features(f"{index}", rows)
    return archive


def benchmark_growth() -> None:
    queries, table = windows.load_short_queries(QUERY_COUNT), []
    for archive in [create_large_archive(row_count) for row_count in (500_000, 5_000_000)]:
        tile_count = sum(source.tiles for source in archive.sources())
        ids, exact_ids = (archive.search_features(queries, K, index=i).ids for i in (None, "exact"))
        open_durations = [
            statistics.median(
                time_call(lambda c=call, a=archive: c(Archive.open(a.path))) for _ in range(31)
            )
            for call in (lambda _: None, lambda opened: opened.search_features(queries[:1]))
        ]
        table.append(
            [
                f"{tile_count:,}",
                f"{create_recall_function(exact_ids)(ids):.3f}",
                *measure_throughput(
                    lambda batch, a=archive: a.search_features(batch, K).ids, queries
                ),
                *(f"{1e3 * duration:.2f}" for duration in open_durations),
                f"{count_index_bytes(archive) / tile_count:.1f}",
            ]
        )
    print_table(["Tiles", *HEADER[3:], "Open, ms", "Open and search, ms", "Bytes a tile"], table)


def load_cell_codes(bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Return ITQ codes of stored windows, and query codes of windows from later views."""
    path = WORK_DIRECTORY / f"cells-{bits}.npy"
    if not path.exists():
        rows, coder = load_rows(CELL_COUNT + CELL_QUERY_COUNT), ITQ(bits=bits)
        rows -= rows[:CELL_COUNT].mean(axis=0)
        np.save(path, coder.encode(coder.fit(rows[:CELL_COUNT:32], None), rows))
    codes = np.load(path)
    return codes[:CELL_COUNT], np.random.default_rng(0).permutation(codes[CELL_COUNT:])


def benchmark_cells(recipe_filter: str = "") -> None:
    """Count any code as near as the tenth as correct. A slow peer runs 1/16 of the queries."""
    for bits in (32, 64):
        (codes, queries), table = load_cell_codes(bits), []
        query_sample = queries[:2000]
        with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory:
            archive = Archive.create(directory, encoder=None, metric="hamming")
            build_s = time_call(lambda a=archive, c=codes: a.add_features("cells", c))
            kth_distances = archive.search_features(query_sample, K, index="exact").distances[
                :, -1:
            ]

            def compute_recall(
                ids: np.ndarray, c=codes, q=query_sample, kth_distances=kth_distances
            ) -> float:
                distances = np.bitwise_count(c[ids] ^ q[:, None]).sum(axis=2)
                return float(((distances <= kth_distances) & (ids >= 0)).mean())

            for index in [None] if recipe_filter else [None, "exact"]:

                def search_archive(
                    q: np.ndarray, a: Archive = archive, i: str | None = index
                ) -> np.ndarray:
                    return a.search_features(q, K, index=i).ids

                duration = measure_seconds(lambda f=search_archive, q=queries: f(q), 3)
                row = (
                    f"{build_s:.1f}",
                    f"{compute_recall(search_archive(query_sample)):.3f}",
                    f"{duration:.3f}",
                )
                table.append(["slidekin", index or "defaults", *row])
        for peer in peers.build_faiss_binary(codes, recipe_filter):
            if best := find_best_settings(peer, query_sample, compute_recall):
                settings, search = best
                query_stride = 16 if time_call(lambda s=search, q=query_sample: s(q)) > 0.1 else 1
                duration = query_stride * min(
                    time_call(lambda s=search, q=queries[::query_stride]: s(q)) for _ in "ab"
                )
                row = (
                    f"{peer.build_seconds:.1f}",
                    f"{compute_recall(search(query_sample)):.3f}",
                    f"{duration:.3f}",
                )
                table.append([peer.name, settings, *row])
        print(f"\n{bits} bits\n")
        print_table([*HEADER[:4], f"{CELL_QUERY_COUNT:,} queries, s"], table)


if __name__ == "__main__":
    commands = {
        "million": benchmark_million,
        "graphs": benchmark_graphs,
        "growth": benchmark_growth,
        "cells": benchmark_cells,
    }
    commands[sys.argv[1]](*sys.argv[2:])
