import csv
import math

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from slidekin import score_features
from slidekin.encoders.neurons.layout import Cable, compute_distance_quantiles
from slidekin.encoders.neurons.morphometrics import compute_morphometrics
from slidekin.encoders.neurons.morphometry import encode_skeleton
from slidekin.readers.skeleton import Skeleton
from slidekin.readers.swc import read_swc

REAL_FILES = "neurons-fly-medulla/C2/214.swc", "neurons-mammal/olivocerebellar_axon/LLC7B-1.CNG.swc"
NEUROM_VALUES = {
    "stems": (1, 1),
    "forks": (61, 335),
    "tips": (66, 336),
    "length": (5411.57, 4150.08),
    "surface": (155394, 6851.23),
    "volume": (468940, 1281.67),
    "max_path_distance": (1641.15, 352.202),
    "max_branch_order": (22, 43),
    "mean_terminal_length": (44.4242, 6.0628),
    "local_angle": (91.5998, 95.3896),
    "remote_angle": (79.6783, 89.6685),
}
"""NeuroM 4.0.6's values for those files, from benchmarks/neuron_peer.py."""


def make_skeleton(rows):
    """Return a skeleton from rows of (type, x, y, z, radius, parent index)."""
    table = np.array(rows, float)
    return Skeleton(table[:, 1:4], table[:, 4], table[:, 0].astype(int), table[:, 5].astype(int))


def test_morphometrics_match_hand_computed_values():
    stem_nodes = [(1, 0, -3, 0, 3, -1), (3, 0, 0, 0, 1, 0), (3, 0, 10, 0, 1, 1)]
    bent = [(3, -4, 10, 0, 1, 2), (3, -4, 13, 0, 1, 3)]
    forked = [(3, 0, 16, 0, 1, 2), (3, 0, 18, 0, 1, 5), (3, 2, 16, 0, 1, 5)]
    actual = compute_morphometrics(make_skeleton(stem_nodes + bent + forked))
    expected = {
        **{"soma_surface": 36 * math.pi, "stems": 1, "forks": 2, "branches": 5, "tips": 3},
        **{"length": 27, "surface": 54 * math.pi, "volume": 27 * math.pi, "mean_diameter": 2},
        **{"depth": 0, "max_euclidean_distance": 21, "max_path_distance": 18},
        **{"max_branch_order": 2, "mean_branch_order": 6 / 5, "mean_branch_length": 27 / 5},
        **{"mean_terminal_length": 11 / 3, "contraction": (4 + 5 / 7) / 5},
        **{"partition_asymmetry": 0.5, "local_angle": 90},
        "remote_angle": (90 + math.degrees(math.atan2(4, 3))) / 2,
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("file_index", [0, 1])
def test_morphometrics_of_real_cells_match_neurom(data, file_index):
    actual = compute_morphometrics(read_swc(data / REAL_FILES[file_index]))
    expected = {name: values[file_index] for name, values in NEUROM_VALUES.items()}
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("path", REAL_FILES)
def test_features_are_invariant_to_rigid_motion_mirroring_and_row_order(data, path):
    cell, random = read_swc(data / path), np.random.default_rng(0)
    for mirror in (1, -1, 1):
        points = mirror * Rotation.random(None, random).apply(cell.points) + random.normal(
            0, 1e4, 3
        )
        order = random.permutation(len(points))
        parents = np.append(np.argsort(order), -1)[cell.parents[order]]
        transformed = Skeleton(points[order], cell.radii[order], cell.types[order], parents)
        assert compute_morphometrics(transformed) == pytest.approx(compute_morphometrics(cell))
        assert encode_skeleton(transformed) == pytest.approx(encode_skeleton(cell), abs=1e-5)


def test_moments_match_a_densely_sampled_cable():
    corner = [(3, 0, 0, 0, 1, -1), (3, 90, 0, 0, 1, 0), (3, 90, 30, 0, 1, 1)]
    arc_lengths = np.arange(0.005, 120, 0.01)
    points = np.column_stack([arc_lengths.clip(max=90), (arc_lengths - 90).clip(min=0)])
    projected = points @ np.linalg.eigh(np.cov(points.T))[1][:, ::-1]
    actual = Cable.from_skeleton(make_skeleton(corner)).compute_moments()
    for axis, values in enumerate(projected.T, 1):
        expected = values.std(), abs(stats.skew(values)), stats.kurtosis(values, fisher=False)
        names = (f"{kind}_{axis}" for kind in ("spread", "skewness", "kurtosis"))
        assert [actual[name] for name in names] == pytest.approx(expected, rel=1e-3)
    assert actual["spread_3"] == pytest.approx(0)


def test_distance_quantiles_match_scipy():
    points = np.random.default_rng(0).normal(size=(100, 3))
    expected = np.quantile(pdist(points), [0.125, 0.375, 0.625, 0.875])
    assert compute_distance_quantiles(points, 4) == pytest.approx(expected, rel=1e-3)


def test_encoder_retrieves_fly_cell_types_better_than_raw_morphometrics(data):
    directory = data / "neurons-fly-medulla"
    rows = list(csv.DictReader((directory / "labels.csv").read_text().splitlines()))
    cells, labels = [read_swc(directory / row["path"]) for row in rows], [r["label"] for r in rows]
    measures = np.array([list(compute_morphometrics(cell).values()) for cell in cells])
    baseline = score_features(measures / measures.std(axis=0).clip(min=1e-9), labels)["eta_p"]
    score = score_features(list(map(encode_skeleton, cells)), labels, metric="l1")["eta_p"]
    assert score >= baseline + 0.1
