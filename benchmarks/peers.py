"""FAISS and USearch baselines for the partitioned index, and a search for their best settings."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import faiss
import numpy as np

K, MIN_RECALL = 10, 0.95
type Search = Callable[[np.ndarray], np.ndarray]
"""Maps queries to the IDs of their ``K`` nearest rows."""

_SWEEP_TIMEOUT_S = 2
_TRAINING_ROWS = 65_536
_PROBE_COUNTS = sorted({round(1.25**step) for step in range(35)})
_REFINE_FACTORS = 3, 4, 6, 9, 14, 22, 40
_EXPANSIONS = [round(12 * 1.25**step) for step in range(24)]


@dataclass
class Peer:
    """``generate_sweeps(allowed)`` yields lists of (settings, search) in order of rising cost.

    No sweep reaches ``MIN_RECALL`` at an earlier step than the previous sweep.
    """

    name: str
    build_seconds: float
    generate_sweeps: Callable[[np.ndarray | None], Iterator[Sequence[tuple[str, Search]]]]


def time_call(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def find_best_settings(
    peer: Peer,
    queries: np.ndarray,
    compute_recall: Callable[[np.ndarray], float],
    allowed: np.ndarray | None = None,
) -> tuple[str, Search] | None:
    """Return the fastest settings that reach ``MIN_RECALL`` on ``queries``, or None."""
    passing, first_step = [], 0
    for parameter_sweep in peer.generate_sweeps(allowed):
        for step, (settings, search) in list(enumerate(parameter_sweep))[first_step:]:
            started = time.perf_counter()
            ids = search(queries)
            duration = time.perf_counter() - started
            if compute_recall(ids) >= MIN_RECALL:
                passing.append(
                    (min(duration, time_call(lambda s=search: s(queries))), settings, search)
                )
                first_step = step
                break
            if duration > (1.5 * min(passing)[0] if passing else _SWEEP_TIMEOUT_S):
                break
    return min(passing)[1:] if passing else None


def build_faiss_refined(recipe: str, rows: np.ndarray, flat: faiss.IndexFlat) -> Peer:
    """Build an inverted file that is refined from ``flat``. The build time excludes ``flat``."""
    base = faiss.index_factory(rows.shape[1], recipe)
    index = faiss.IndexRefineFlat(base)
    sample = rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:_TRAINING_ROWS])]
    build_s = time_call(lambda: (base.train(sample), base.add(rows)))
    index.own_refine_index, index.refine_index = False, flat
    index.is_trained, index.ntotal, list_count = (
        True,
        base.ntotal,
        faiss.extract_index_ivf(base).nlist,
    )

    def configure_search(probe_count: int, factor: int, selector: object) -> tuple[str, Search]:
        ivf_parameters = faiss.SearchParametersIVF(nprobe=probe_count, sel=selector)
        parameters = faiss.IndexRefineSearchParameters(
            k_factor=factor, base_index_params=ivf_parameters
        )
        return f"nprobe {probe_count}, k_factor {factor}", lambda batch: index.search(
            batch, K, params=parameters
        )[1]

    def generate_sweeps(allowed: np.ndarray | None) -> Iterator[Sequence[tuple[str, Search]]]:
        selector = _create_selector(allowed)
        for factor in reversed(_REFINE_FACTORS):
            yield [
                configure_search(probe_count, factor, selector)
                for probe_count in _PROBE_COUNTS
                if probe_count <= list_count
            ]

    return Peer(f"FAISS {recipe},RFlat", build_s, generate_sweeps)


def build_faiss_subset(flat: faiss.IndexFlat) -> Peer:
    """Build an exhaustive scan of only the allowed rows, selected by ID."""

    def generate_sweeps(allowed: np.ndarray | None) -> Iterator[Sequence[tuple[str, Search]]]:
        if allowed is not None:
            parameters = faiss.SearchParameters(sel=faiss.IDSelectorArray(np.flatnonzero(allowed)))
            yield [("IDSelectorArray", lambda batch: flat.search(batch, K, params=parameters)[1])]

    return Peer("FAISS Flat", 0, generate_sweeps)


def build_faiss_hnsw(recipe: str, rows: np.ndarray) -> Peer:
    index = faiss.index_factory(rows.shape[1], recipe)
    build_s = time_call(lambda: (index.train(rows[::8]), index.add(rows)))

    def configure_search(expansion: int, selector: object) -> tuple[str, Search]:
        parameters = faiss.SearchParametersHNSW(efSearch=expansion, sel=selector)
        return f"efSearch {expansion}", lambda batch: index.search(batch, K, params=parameters)[1]

    def generate_sweeps(allowed: np.ndarray | None) -> Iterator[Sequence[tuple[str, Search]]]:
        yield [configure_search(expansion, _create_selector(allowed)) for expansion in _EXPANSIONS]

    return Peer(f"FAISS {recipe}", build_s, generate_sweeps)


def build_usearch(dtype: str, rows: np.ndarray) -> Peer:
    """Build a USearch graph. Its Python API accepts no filter."""
    from usearch.index import Index

    index = Index(ndim=rows.shape[1], metric="cos", dtype=dtype)
    build_s = time_call(lambda: index.add(np.arange(len(rows)), rows))

    def configure_search(expansion: int) -> tuple[str, Search]:
        def search(queries: np.ndarray) -> np.ndarray:
            index.expansion_search = expansion
            return index.search(queries, K, threads=int(len(queries) == 1)).keys.reshape(-1, K)

        return f"expansion {expansion}", search

    def generate_sweeps(allowed: np.ndarray | None) -> Iterator[Sequence[tuple[str, Search]]]:
        if allowed is None:
            yield [configure_search(expansion) for expansion in _EXPANSIONS]

    return Peer(f"USearch {dtype}", build_s, generate_sweeps)


def build_faiss_binary(codes: np.ndarray, recipe_filter: str = "") -> Iterator[Peer]:
    """Yield each binary index type, with a sweep of the option that trades speed for recall."""
    bits = 8 * codes.shape[1]
    kinds = [
        ("BFlat", "verbose", [False]),
        *((f"BIVF{list_count}", "nprobe", _PROBE_COUNTS[:20]) for list_count in (512, 1024, 2048)),
        ("BHNSW16", "efSearch", _EXPANSIONS),
        *((f"BHash{n}x{bits // n}", "nflip", [0, 1, 2]) for n in (bits // 16,)),
        ("BHash20", "nflip", [0, 1, 2, 3]),
    ]
    for recipe, option, values in kinds:
        if recipe_filter not in recipe:
            continue
        index = faiss.index_binary_factory(bits, recipe)
        build_s = time_call(lambda i=index: (i.train(codes[::4].copy()), i.add(codes)))
        use_heap_values = (True, False) if hasattr(index, "use_heap") else (None,)
        searches = [
            _configure_binary_search(index, option, *pair)
            for pair in product(use_heap_values, values)
        ]
        sweeps = [
            searches[start : start + len(values)] for start in range(0, len(searches), len(values))
        ]
        yield Peer(f"FAISS {recipe}", build_s, lambda _allowed, sweeps=sweeps: iter(sweeps))


def _configure_binary_search(
    index: object, option: str, use_heap: bool | None, value: int
) -> tuple[str, Search]:
    def search(queries: np.ndarray) -> np.ndarray:
        setattr(getattr(index, "hnsw", index), option, value)
        if use_heap is not None:
            index.use_heap = use_heap
        return index.search(queries, K)[1]

    descriptions = [f"{option} {value}"] * (option != "verbose") + [f"use_heap {use_heap}"] * (
        use_heap is not None
    )
    return ", ".join(descriptions), search


def _create_selector(allowed: np.ndarray | None) -> object:
    return (
        None if allowed is None else faiss.IDSelectorBitmap(np.packbits(allowed, bitorder="little"))
    )
