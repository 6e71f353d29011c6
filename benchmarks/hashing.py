"""Accuracy, size and time of every hashing method on kather2016, by tissue class.

    python benchmarks/hashing.py accuracy [METHOD...]   measure accuracy, and cache the results
    python benchmarks/hashing.py cost [METHOD...]       likewise size and time, on an idle machine
    python benchmarks/hashing.py docs                   measure the rest; update docs/indexes.md
    python benchmarks/hashing.py targets                ITQ against FAISS; KSH, SDH against exact

Each slide's tiles are searched for among the other slides', with an index fitted on those alone.
Times are CPU time on one thread. Delete build/benchmarks/hashing to clear the cache.
"""

import csv
import json
import os
import re
import sys
import time
from contextlib import redirect_stdout
from functools import cache, partial
from io import StringIO
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from common import DATA_DIRECTORY, ROOT, WORK_DIRECTORY, print_table
from slidekin.core.protocols import IndexSegment
from slidekin.encoders.registry import load_encoder
from slidekin.evaluation.features import Patch, encode_patches
from slidekin.evaluation.ranking import Ranker
from slidekin.evaluation.relevance import build_label_relevance
from slidekin.evaluation.scoring import score_rankings
from slidekin.evaluation.task import Task
from slidekin.indexes import fitting
from slidekin.indexes.coded import CodedIndex
from slidekin.indexes.registry import make_index
from slidekin.reports.plots import create_figure, render_png

METRIC = "centred"
BITS = (32, 64, 128, 256)
FAMILIES = {
    "Projections": ("lsh", "klsh", "pcah", "itq", "spectral", "mips", "osh"),
    "Graphs, trees and networks": ("agh", "dgh", "imh", "cagh", "forest", "dda"),
    "With labels": ("ssh", "ksh", "jksh", "sdh", "dsh"),
}
EXTRA_BITS = dict.fromkeys(("lsh", "klsh", "pcah", "spectral"), (512, 1024))
EXTRA_BITS |= dict.fromkeys(("itq", "osh", "agh", "sdh", "dsh"), (512,))
"""Other methods also support longer codes, which are omitted to limit the run time."""
MULTI_FEATURE_METHODS = ("cagh", "jksh")
TIMED_QUERY_COUNT = 200


class Trial(NamedTuple):
    method: str
    option: str | None = None
    length: int | None = None


def list_trials():
    yield from (Trial("exact"), Trial("barcode"))
    for method in (name for family in FAMILIES.values() for name in family):
        yield from (Trial(method, "bits", bits) for bits in BITS + EXTRA_BITS.get(method, ()))
    yield from (Trial("pca", "dimensions", count) for count in (32, 64, 128, 256))
    yield Trial("lda")


@cache
def read_tiles():
    """Return the rows shuffled: the table is sorted by class, and short codes tie by row order."""
    with (DATA_DIRECTORY / "kather2016/labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    return [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]


def get_column(name):
    return [tile[name] for tile in read_tiles()]


@cache
def load_features(encoder="texture"):
    patches = [Patch(DATA_DIRECTORY / "kather2016" / path) for path in get_column("path")]
    return encode_patches(patches, load_encoder(encoder))


def create_task():
    """Return the leave-one-slide-out task."""
    return Task.from_labels(get_column("label"), groups=get_column("group"))


def score_index(index, rows, task):
    return score_rankings(
        task, Ranker(task, rows, index, task.labels, None), build_label_relevance(task), [1]
    )


@cache
def compute_exact_hits():
    return score_index(make_index("exact", METRIC), load_features(), create_task()).hits


def prepare_trial(trial):
    options = {trial.option: trial.length} if trial.option else {}
    feature_sets = (
        [load_features(), load_features("densenet121")]
        if trial.method in MULTI_FEATURE_METHODS
        else [load_features()]
    )
    hints = {"widths": [rows.shape[1] for rows in feature_sets]}
    return make_index(trial.method, METRIC, hints, **options), np.hstack(feature_sets)


def measure_accuracy(trial):
    scores = score_index(*prepare_trial(trial), create_task())
    overlap = (scores.hits[:, :, None] == compute_exact_hits()[:, None]).any(axis=2).mean()
    return {"map": scores["map"], "top_1": scores["eta_p"], "kept": overlap}


@cache
def load_libraries(method):
    index, rows = prepare_trial(Trial(method))
    searcher = fitting.build_memory_searcher(index, rows[:40], create_task().labels[:40])
    searcher.search(rows[:1], 10, np.array([[0, 40, 0]]))


def measure_cost(trial):
    """Measure size and time, with the first slide's tiles as queries."""
    load_libraries(trial.method)
    (index, rows), task = prepare_trial(trial), create_task()
    indexed_rows, queries = rows[task.groups != 0], rows[task.groups == 0][:TIMED_QUERY_COUNT]
    started = time.process_time()
    state = index.fit(indexed_rows, task.labels[task.groups != 0])
    fit_s = time.process_time() - started
    # A full block amortizes per-block arrays as a large archive does.
    block = np.resize(indexed_rows, (fitting.BLOCK_ROWS, indexed_rows.shape[1]))
    bytes_per_tile = sum(array.nbytes for array in index.build(state, block).values()) / len(block)
    searcher = index.open(
        state, [IndexSegment(indexed_rows, fitting.build_arrays(index, state, indexed_rows))]
    )
    row_ranges, started = np.array([[0, len(indexed_rows), 0]]), time.process_time()
    for query in queries:
        searcher.search(query[None], 10, row_ranges)
    return {
        "bytes": bytes_per_tile,
        "fit_s": fit_s,
        "query_s": (time.process_time() - started) / len(queries),
    }


def get_result(measure, trial):
    """Return ``measure(trial)``, cached on disk."""
    name = measure.__name__.removeprefix("measure_")
    path = WORK_DIRECTORY / "hashing" / f"{name}-{trial.method}-{trial.length}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure(trial)))
    return json.loads(path.read_text())


def run_trials(measure, *methods):
    for trial in list_trials():
        if trial.method in methods or not methods:
            metrics = get_result(measure, trial).items()
            print(
                trial.method,
                trial.length,
                *(f"{name} {value:.4g}" for name, value in metrics),
                flush=True,
            )


def print_results():
    rows = []
    for trial in list_trials():
        metrics = get_result(measure_accuracy, trial) | get_result(measure_cost, trial)
        unit = " values" if trial.option == "dimensions" else ""
        rows.append(
            [
                f"`{trial.method}`",
                f"{trial.length}{unit}" if trial.length else "",
                *(f"{100 * metrics[name]:.1f}" for name in ("map", "top_1")),
                f"{100 * metrics['kept']:.0f}",
                f"{metrics['bytes']:.0f}",
                f"{metrics['fit_s']:.2f}",
                f"{1e3 * metrics['query_s']:.2f}",
            ]
        )
    header = "Index", "Bits", "MAP", "Top-1", "Same top 5", "Bytes a tile", "Fit, s", "Query, ms"
    print_table(header, rows)


def plot_results():
    figure = create_figure(9, 3.6)
    for axes, (family, methods) in zip(
        figure.subplots(1, len(FAMILIES), sharey=True), FAMILIES.items(), strict=True
    ):
        axes.axhline(
            100 * get_result(measure_accuracy, Trial("exact"))["map"],
            color="k",
            ls=":",
            label="exact",
        )
        for method, marker in zip(methods, "osD^v<>", strict=False):
            method_trials = [trial for trial in list_trials() if trial.method == method]
            scores = [100 * get_result(measure_accuracy, trial)["map"] for trial in method_trials]
            axes.plot(
                [trial.length for trial in method_trials], scores, marker=marker, ms=4, label=method
            )
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:.0f}")
        axes.set(title=family, xlabel="Bits", ylabel="MAP, %")
        axes.label_outer()
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22), ncols=4, fontsize=7)
    return figure


def update_docs():
    with redirect_stdout(StringIO()) as printed:
        print_results()
    page = ROOT / "docs/indexes.md"
    generated_pattern = r"(?s)(?<=<!-- table -->\n).*(?=<!-- end -->)"
    page.write_text(re.sub(generated_pattern, printed.getvalue(), page.read_text("utf-8")), "utf-8")
    (ROOT / "docs/images").mkdir(exist_ok=True)
    (ROOT / "docs/images/hashing.png").write_bytes(render_png(plot_results(), dpi=96))


class FaissITQ(CodedIndex):
    """FAISS's ITQ, with its own centring, scaling and PCA, and the same 50 iterations."""

    code_metric = "hamming"

    def __init__(self, bits):
        super().__init__(METRIC)
        self.bits = bits

    def fit(self, features, labels):
        import faiss

        faiss.omp_set_num_threads(1)
        self.transform = faiss.ITQTransform(features.shape[1], self.bits, True)
        self.transform.train(features)
        return {}

    def encode(self, state, features):
        return np.packbits(self.transform.apply(features) > 0, axis=1)


def measure_faiss_map(trial):
    return {"map": score_index(FaissITQ(trial.length), load_features(), create_task())["map"]}


def compare_with_baselines():
    """Run separately from the table, since FAISS and torch conflict on some platforms."""
    pairs = [(Trial(name, "bits", 64), measure_accuracy, Trial("exact")) for name in ("ksh", "sdh")]
    pairs += [
        (Trial("itq", "bits", bits), measure_faiss_map, Trial("itq", "bits", bits)) for bits in BITS
    ]
    table_rows = [
        [
            f"`{trial.method}`, {trial.length} bits",
            f"{100 * get_result(measure_accuracy, trial)['map']:.1f}",
            f"{100 * get_result(measure, baseline)['map']:.1f}",
        ]
        for trial, measure, baseline in pairs
    ]
    print_table(["Index", "MAP", "Exact search's, or FAISS's for ITQ"], table_rows)


if __name__ == "__main__":
    # These limit the scans, and the libraries that a method imports lazily.
    os.environ.update(SLIDEKIN_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    command, *names = sys.argv[1:] or ["docs"]
    commands = {
        "accuracy": partial(run_trials, measure_accuracy),
        "cost": partial(run_trials, measure_cost),
    }
    with threadpool_limits(1):
        (commands | {"docs": update_docs, "targets": compare_with_baselines})[command](*names)
