"""Standard morphometrics of a neuron's tree, in the units of its file.

They are selected from L-Measure (Scorcioni, Polavaram and Ascoli 2008) and defined as in NeuroM:
the soma and its links to the neurites are not part of the cable. A branch runs from a stem's first
node or a fork to the next fork or tip. Width, height and depth lie along the principal axes.
"""

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Float64Array, Int64Array
from slidekin.readers.skeleton import Skeleton, accumulate_to_root, compute_norms


def compute_morphometrics(skeleton: Skeleton) -> dict[str, float]:
    """Return each measure by name. An empty mean, such as an angle without forks, is 0."""
    links, lengths, radii = skeleton.neurite_parents, skeleton.edge_lengths, skeleton.radii
    children = np.bincount(links[links >= 0], minlength=len(links))
    forks, stems = children > 1, (links < 0) & ~skeleton.is_soma
    tips = (children == 0) & ~skeleton.is_soma
    roots, path_lengths = accumulate_to_root(links, lengths)
    orders = accumulate_to_root(links, (forks[links]).astype(np.int64))[1]

    ends = np.flatnonzero((links >= 0) & (children != 1))
    first_nodes = accumulate_to_root(np.where(forks[links] | stems[links], -1, links), lengths)[0][
        ends
    ]
    starts = links[first_nodes]
    branch_lengths = path_lengths[ends] - path_lengths[starts]
    chords = skeleton.points[ends] - skeleton.points[starts]
    has_length = branch_lengths > 0

    siblings = np.flatnonzero(children[starts] == 2)
    left, right = siblings[np.argsort(starts[siblings], kind="stable")].reshape(-1, 2).T
    tip_counts = _count_subtree_tips(ends, starts, orders[ends], tips)

    parent_radii = radii[links]
    slants = np.hypot(lengths, radii - parent_radii) * (links >= 0)
    height, width, depth = np.ptp(skeleton.aligned_points, axis=0)
    origin = skeleton.points[skeleton.is_soma].mean(axis=0) if skeleton.is_soma.any() else None
    distances = compute_norms(
        skeleton.points - (skeleton.points[roots] if origin is None else origin)
    )
    measures = {
        "soma_surface": 4 * np.pi * _compute_soma_radius(skeleton) ** 2,
        "stems": stems.sum(),
        "forks": forks.sum(),
        "branches": len(ends),
        "tips": tips.sum(),
        "height": height,
        "width": width,
        "depth": depth,
        "length": lengths.sum(),
        "surface": np.pi * (radii + parent_radii) @ slants,
        "volume": np.pi
        / 3
        * (radii * radii + radii * parent_radii + parent_radii * parent_radii)
        @ lengths,
        "mean_diameter": (radii + parent_radii) @ lengths / (lengths.sum() or 1),
        "max_euclidean_distance": distances.max(),
        "max_path_distance": path_lengths.max(),
        "max_branch_order": orders.max(),
        "mean_branch_order": _compute_mean(orders[ends]),
        "mean_branch_length": _compute_mean(branch_lengths),
        "mean_terminal_length": _compute_mean(branch_lengths[tips[ends]]),
        "contraction": _compute_mean(
            compute_norms(chords[has_length]) / branch_lengths[has_length]
        ),
        "partition_asymmetry": _compute_mean(
            np.abs(tip_counts[left] - tip_counts[right])
            / np.maximum(tip_counts[left] + tip_counts[right] - 2, 1)
        ),
        "local_angle": _compute_mean_angle(
            skeleton.edge_vectors[first_nodes[left]], skeleton.edge_vectors[first_nodes[right]]
        ),
        "remote_angle": _compute_mean_angle(chords[left], chords[right]),
    }
    return {name: float(value) for name, value in measures.items()}


def _compute_soma_radius(skeleton: Skeleton) -> float:
    """Return the radius of the largest soma node, or of the soma's outline if larger."""
    if not skeleton.is_soma.any():
        return 0.0
    points = skeleton.points[skeleton.is_soma]
    return max(
        skeleton.radii[skeleton.is_soma].max(), compute_norms(points - points.mean(axis=0)).mean()
    )


def _count_subtree_tips(
    ends: Int64Array, starts: Int64Array, orders: Int64Array, tips: NDArray[np.bool_]
) -> Int64Array:
    """Return the number of tips in the subtree of each branch."""
    counts, deepest_first = tips.astype(np.int64).tolist(), np.argsort(-orders)
    for end, start in zip(
        ends[deepest_first].tolist(), starts[deepest_first].tolist(), strict=True
    ):
        counts[start] += counts[end]
    return np.array(counts)[ends]


def _compute_mean_angle(first: Float64Array, second: Float64Array) -> float:
    """Return the mean angle in degrees, over the pairs of non-zero vectors."""
    sines, cosines = compute_norms(np.cross(first, second)), np.einsum("ij,ij->i", first, second)
    return _compute_mean(np.degrees(np.arctan2(sines, cosines))[(sines != 0) | (cosines != 0)])


def _compute_mean(values: Float64Array | Int64Array) -> float:
    return float(values.mean()) if len(values) else 0.0
