"""Minimising a quadratic over binary codes, with no relaxation."""

import numpy as np

from slidekin.core.types import Features

_CACHE_BLOCK_ROWS = 1024
_MAX_SWEEPS = 3


def descend_coordinates(codes: Features, coupling: Features, linear_term: Features) -> Features:
    """Return ±1 codes that lower tr(B C Bᵀ) − 2 tr(Bᵀ P), by discrete cyclic coordinate descent.

    B starts as ``codes``, C is ``coupling`` and P is ``linear_term``. Each bit in turn takes its
    best value given the others, so the objective never rises.
    """
    off_diagonal = (coupling - np.diag(coupling.diagonal())).astype(np.float32)
    improved = np.empty_like(codes)
    for start in range(0, len(codes), _CACHE_BLOCK_ROWS):
        batch = slice(start, start + _CACHE_BLOCK_ROWS)
        bits, batch_linear_term = codes[batch].T.copy(), linear_term[batch].T.copy()
        for _ in range(_MAX_SWEEPS):
            previous = bits.copy()
            for bit, bit_coupling in enumerate(off_diagonal):
                bits[bit] = np.where(batch_linear_term[bit] > bit_coupling @ bits, 1, -1)
            if np.array_equal(previous, bits):
                break
        improved[batch] = bits.T
    return improved
