"""Constraints on a method's options, declared as ``Annotated`` metadata on its fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral, Real
from typing import Annotated, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import SlidekinError


@dataclass(frozen=True, slots=True)
class IntegerRange:
    low: int
    high: int

    def accepts_value(self, value: object) -> bool:
        is_integer = isinstance(value, Integral) and not isinstance(value, bool)
        return is_integer and RealRange(self.low, self.high).accepts_value(value)

    def __str__(self) -> str:
        return f"an integer from {self.low:,} to {self.high:,}"


@dataclass(frozen=True, slots=True)
class RealRange:
    low: float
    high: float

    def accepts_value(self, value: object) -> bool:
        if not isinstance(value, Real) or isinstance(value, bool):
            return False
        return value <= self.high and not value < self.low

    def __str__(self) -> str:
        return f"a number from {self.low:g} to {self.high:g}"


class WidthList:
    def accepts_value(self, value: object) -> bool:
        if not isinstance(value, Sequence) or not 1 <= len(value) <= 8:
            return False
        return all(IntegerRange(1, 2**20).accepts_value(width) for width in value)

    def __str__(self) -> str:
        return "a list of the column counts of 1 to 8 feature sets, such as [1024,512]"


def validate_options(method: object) -> None:
    """Raise if a field of ``method`` violates its constraint. None selects the default."""
    for name, hint in get_type_hints(type(method), include_extras=True).items():
        for constraint in get_args(hint)[1:] if get_origin(hint) is Annotated else ():
            value = getattr(method, name)
            if value is not None and not constraint.accepts_value(value):
                raise SlidekinError(f"for this index, {name} must be {constraint}, not {value!r}")


def compute_set_offsets(widths: Sequence[int] | None, column_count: int) -> NDArray[np.int64]:
    """Return the column offset of each concatenated feature set, followed by ``column_count``."""
    edges = np.cumsum([0, *(widths or [column_count])])
    if edges[-1] != column_count:
        raise SlidekinError(
            f"the widths add up to {edges[-1]:,}, but the features have {column_count:,} values"
        )
    return edges


def get_set_slices(edges: NDArray[np.int64]) -> list[slice]:
    return [slice(*pair) for pair in pairwise(edges.tolist())]
