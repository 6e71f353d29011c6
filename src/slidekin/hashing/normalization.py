"""Normalisation of stored features to the mean and scale that coders require."""

from collections.abc import Sequence

import numpy as np

from slidekin.core.types import Arrays, Features
from slidekin.hashing.options import compute_set_offsets, get_set_slices

_MAX_MAGNITUDE = 1e6


def scale_to_unit_norm(rows: Features) -> Features:
    """Return ``rows`` scaled to unit norm. A zero row stays zero."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    return rows / norms.clip(min=1e-30).astype(np.float32)[:, None]


def fit_normalization(features: Features, metric: str, widths: Sequence[int] | None) -> Arrays:
    """Return the state with which ``normalize_features`` standardises each feature set.

    Each set gets mean zero and mean squared norm one. For the ``cosine`` and ``centred`` metrics,
    rows are first scaled to unit norm about that metric's origin.
    """
    state = {"space_edges": compute_set_offsets(widths, features.shape[1])}
    if metric in ("cosine", "centred"):
        state["space_origin"] = _compute_mean(features) * (metric == "centred")
    rows = _normalize_for_metric(state, features)
    mean = _compute_mean(rows)
    rows -= mean
    squares = np.einsum("ij,ij->j", rows, rows, dtype=np.float64) / len(rows)
    deviations = np.sqrt(np.add.reduceat(squares, state["space_edges"][:-1]))
    scale = np.repeat(
        1 / np.where(deviations > 1e-20, deviations, 1), np.diff(state["space_edges"])
    )
    return {**state, "space_mean": mean, "space_scale": scale.astype(np.float32)}


def normalize_features(state: Arrays, features: Features) -> Features:
    """Return a float32 copy of ``features``, normalised by the state of ``fit_normalization``."""
    rows = _normalize_for_metric(state, features)
    rows -= state["space_mean"]
    rows *= state["space_scale"]
    # An outlier could otherwise overflow when it is squared.
    return rows.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=rows)


def _normalize_for_metric(state: Arrays, features: Features) -> Features:
    if "space_origin" not in state:
        return features.astype(np.float32)
    rows = np.subtract(features, state["space_origin"], dtype=np.float32)
    for columns in get_set_slices(state["space_edges"]):
        rows[:, columns] = scale_to_unit_norm(rows[:, columns])
    return rows


def _compute_mean(rows: Features) -> Features:
    return rows.mean(axis=0, dtype=np.float64).astype(np.float32)
