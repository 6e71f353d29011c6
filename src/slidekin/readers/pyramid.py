"""The downsamples of pyramid levels that are padded to whole tiles."""

import math
from collections.abc import Sequence

type Size = tuple[int, int]
type Downsample = tuple[float, float]

_POWERS_OF_TWO = [2**exponent for exponent in range(1, 21)]


def infer_downsamples(sizes: Sequence[Size], tile_sizes: Sequence[Size]) -> list[Downsample | None]:
    """Return the x and y downsamples of each level, or None where they are ambiguous.

    A downsample is normally the ratio of ``sizes[0]`` to the level's size. Some converters pad each
    level to whole tiles; its downsample is then the power of two that gives the padded size.
    """
    (full_width, full_height), downsamples = sizes[0], list[Downsample | None]([(1, 1)])
    is_padded = False
    for size, tile_size in zip(sizes[1:], tile_sizes[1:], strict=True):
        ratio = full_width / size[0], full_height / size[1]
        factor = max(1, round(ratio[0]))
        is_exact = max(abs(full_width / factor - size[0]), abs(full_height / factor - size[1])) < 1
        factors = [f for f in _POWERS_OF_TWO if _pad_size(sizes[0], f, tile_size) == size]
        if not factors or tile_size == (1, 1) or (is_exact and not is_padded):
            downsamples.append(ratio)
        else:
            is_padded = True
            downsamples.append((factors[0], factors[0]) if len(factors) == 1 else None)
    return downsamples


def _pad_size(full_size: Size, factor: int, tile_size: Size) -> tuple[int, ...]:
    return tuple(
        math.ceil(length / factor / tile) * tile
        for length, tile in zip(full_size, tile_size, strict=True)
    )
