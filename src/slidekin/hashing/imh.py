"""Inductive manifold hashing."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Arrays, Features
from slidekin.hashing.anchor_graph import GraphHasher, compute_affinities, compute_anchor_weights
from slidekin.hashing.base import Labels
from slidekin.hashing.linear import compute_top_eigenpairs, fit_quantising_rotation

_INDUCTION_WEIGHT = 2.0
_ROTATION_STEPS = 20


@dataclass(frozen=True, kw_only=True)
class InductiveManifoldHashing(GraphHasher):
    """Embeds the anchors; a row's embedding is the weighted mean of its nearest anchors'.

    From Shen, Shen, Shi, van den Hengel and Tang, "Inductive hashing on manifolds" (2013), in the
    form with Laplacian eigenmaps (IMH-LE). The embedding is the eigenvectors of M + 2T with the
    smallest eigenvalues, without the constant one; see ``compute_laplacian``.

    Departures from the authors' code:

    - It links each anchor to 20 anchors. Here that is ``nearest``, as for rows, since 20 links
      connect separate folds of a thin manifold.
    - It drops all eigenvalues near zero. We keep those that separate a graph's components.
    - The rows' embedding is centred, and rotated as ITQ does. The rotation follows the authors'
      "Hashing on nonlinear manifolds" (2015).
    """

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        random = self.create_rng()
        graph = self.fit_graph(rows, random)
        laplacian = compute_laplacian(rows, graph["anchors"], int(graph["nearest"][0]))
        # Adding this constant gives the constant eigenvector the largest eigenvalue.
        laplacian += (2 * laplacian.diagonal().max() + 1) / len(laplacian)
        bits = self.resolve_graph_bits(graph)
        embedding = compute_top_eigenpairs(-laplacian, bits)[1].astype(np.float32)
        weights = compute_anchor_weights(graph, rows)
        embedding -= (weights @ embedding).mean(axis=0)
        rotation = fit_quantising_rotation(weights @ embedding, _ROTATION_STEPS, random)
        return {**graph, "projection": embedding @ rotation}


def compute_laplacian(rows: Features, anchors: Features, nearest: int) -> NDArray[np.float64]:
    """Return M + 2T, in which M = D − W over the anchors' graph and T = diag(1ᵀA) − ZᵀA.

    W holds the Gaussian affinities among the anchors, symmetrised by the maximum, and D its row
    sums. A holds the affinities of ``rows`` to their ``nearest`` anchors, and Z is A with each row
    normalised to a sum of one.
    """
    among_anchors = compute_affinities(anchors, anchors, nearest).toarray()
    affinities = compute_affinities(rows, anchors, nearest)
    normalised = affinities / affinities.sum(axis=1).clip(min=1e-300)[:, None]
    adjacency = np.maximum(among_anchors, among_anchors.T)
    adjacency += _INDUCTION_WEIGHT * (normalised.T @ affinities).toarray()
    return np.diag(adjacency.sum(axis=1)) - adjacency
