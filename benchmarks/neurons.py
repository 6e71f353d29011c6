"""Neurons: cell type retrieval, and the speed and agreement of the morphometrics.

python benchmarks/neurons.py [accuracy] [agreement] [speed]

The peers need their own environment, as navis is under the GPL:
python -m venv .peers/neurons && .peers/neurons/bin/pip install navis navis-fastcore neurom
"""

import csv
import json
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import binomtest

from common import DATA_DIRECTORY, ROOT, measure_seconds, print_table, run_parts
from slidekin import Archive, score_features
from slidekin.applications.neurons import measure
from slidekin.encoders.neurons.morphometrics import compute_morphometrics
from slidekin.encoders.neurons.morphometry import encode_skeleton
from slidekin.readers.swc import read_swc

PEER_COMMAND = ROOT / ".peers/neurons/bin/python", ROOT / "benchmarks/neuron_peer.py"
FLY, MAMMAL = "neurons-fly-medulla", "neurons-mammal"


@cache
def read_cells(name: str) -> tuple[list[str], np.ndarray]:
    with (DATA_DIRECTORY / name / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [str(DATA_DIRECTORY / name / row["path"]) for row in rows], np.array(
        [record["label"] for record in rows]
    )


def run_peer(job: str, paths: list[str]) -> dict:
    process = subprocess.run(
        [*PEER_COMMAND, job], input=json.dumps(paths), stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(process.stdout.splitlines()[-1])


def score_nearest_neighbours(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return whether each row's nearest other row has the same label."""
    return labels[(distances + np.diag(np.full(len(labels), np.inf))).argmin(axis=1)] == labels


def format_accuracy(outcomes: np.ndarray) -> str:
    low, high = binomtest(int(outcomes.sum()), len(outcomes)).proportion_ci(method="wilson")
    return f"{100 * outcomes.mean():.1f} ({100 * low:.0f} to {100 * high:.0f})"


def compute_distances(paths: list[str]) -> np.ndarray:
    features = [encode_skeleton(read_swc(path)) for path in paths]
    return cdist(features, features, "cityblock")


def benchmark_accuracy() -> None:
    """The features were chosen on the even rows of the fly table, so the odd ones are held out."""
    paths, labels = read_cells(FLY)
    baseline_features = np.array(
        [list(compute_morphometrics(read_swc(path)).values()) for path in paths]
    )
    baseline_features = (
        baseline_features - baseline_features.mean(axis=0)
    ) / baseline_features.std(axis=0).clip(min=1e-9)
    outcomes = {
        "Plain morphometrics, standardised, L2": score_nearest_neighbours(
            cdist(baseline_features, baseline_features), labels
        ),
        "Plain morphometrics, standardised, L1": score_nearest_neighbours(
            cdist(baseline_features, baseline_features, "cityblock"), labels
        ),
        "`morphometry`": score_nearest_neighbours(compute_distances(paths), labels),
        "NBLAST, cells in their shared frame": score_nearest_neighbours(
            -np.array(run_peer("nblast", paths)["scores"]), labels
        ),
        "NBLAST, each cell centred": score_nearest_neighbours(
            -np.array(run_peer("nblast-centred", paths)["scores"]), labels
        ),
    }
    features = np.array([encode_skeleton(read_swc(path)) for path in paths])
    for index in ("forest", "mips"):
        scores = score_features(features, labels, metric="l1", index=index)
        outcomes[f"`morphometry`, `--index {index}`"] = scores.first_relevant == 1
    rows = [
        (name, format_accuracy(is_correct), format_accuracy(is_correct[1::2]))
        for name, is_correct in outcomes.items()
    ]
    print_table(("Top-1 % (95% interval)", "all cells", "held-out half"), rows)

    baseline = max(list(outcomes.values())[:2], key=np.mean)
    morphometry_outcomes = outcomes["`morphometry`"]
    gains = morphometry_outcomes.astype(int) - baseline
    for name, subset in (("all cells", gains), ("the held-out half", gains[1::2])):
        bootstrap_means = np.random.default_rng(0).choice(subset, (4000, len(subset))).mean(axis=1)
        low, high = 100 * np.percentile(bootstrap_means, (2.5, 97.5))
        print(f"\nGain on {name}: {100 * subset.mean():.1f} points ({low:.0f} to {high:.0f})")
    paths, labels = read_cells(MAMMAL)
    is_correct = score_nearest_neighbours(compute_distances(paths), labels)
    print(f"\n{MAMMAL}: {format_accuracy(is_correct)}\n")


def benchmark_agreement() -> None:
    rows = []
    for name, paths in ((FLY, read_cells(FLY)[0][::4]), (MAMMAL, read_cells(MAMMAL)[0])):
        actual, expected = list(map(measure, paths)), run_peer("NeuroM", paths)["rows"]
        for key in expected[0]:
            pairs = np.array([(a[key], b[key]) for a, b in zip(actual, expected, strict=True)])
            errors = np.abs(pairs[:, 0] / pairs[:, 1] - 1)
            rows.append((name, key, f"{np.median(errors):.1e}", f"{errors.max():.1e}"))
    print_table(("set", "measure", "median relative difference from NeuroM", "largest"), rows)


def benchmark_speed() -> None:
    paths = read_cells(FLY)[0]
    subset = paths[::4]
    measure_s = measure_seconds(lambda: list(map(measure, subset)), 3)
    encode_s = measure_seconds(lambda: [encode_skeleton(read_swc(path)) for path in subset], 3)
    rows = [
        ("`neurons measure`, 31 measures", f"{1000 * measure_s / len(subset):.1f}", "", ""),
        ("`morphometry`", f"{1000 * encode_s / len(subset):.1f}", "", ""),
    ]
    for name in ("NeuroM", "navis"):
        result = run_peer(name, subset)
        duration, title = result["seconds"], f"{name}, {len(result['rows'][0])} of those measures"
        ratios = (f"{duration / slidekin_s:.1f}" for slidekin_s in (measure_s, encode_s))
        rows.append((title, f"{1000 * duration / len(subset):.1f}", *ratios))
    print_table(
        ("SWC file to features", "ms a file", "times `measure`", "times `morphometry`"), rows
    )

    slidekin_s = measure_seconds(lambda: compute_distances(paths), 1)
    nblast_s = run_peer("nblast", paths)["seconds"]
    print(f"\nFiles to all distances: `morphometry` {slidekin_s:.2f} s, NBLAST {nblast_s:.1f} s")
    with tempfile.TemporaryDirectory() as directory:
        started, archive = time.perf_counter(), Path(directory, "fly")
        command = [sys.executable, "-m", "slidekin", "add", archive, DATA_DIRECTORY / FLY]
        subprocess.run(command, check=True, capture_output=True)
        print(f"`slidekin add` of {len(paths)} files: {time.perf_counter() - started:.1f} s")
        opened = Archive.open(archive)
        duration = measure_seconds(lambda: opened.search(paths[0]))
        print(f"`search` by a stored cell: {1000 * duration:.1f} ms\n")


if __name__ == "__main__":
    run_parts(accuracy=benchmark_accuracy, agreement=benchmark_agreement, speed=benchmark_speed)
