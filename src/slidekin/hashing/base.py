"""Base classes of the methods that learn compact codes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import SlidekinError
from slidekin.core.types import Arrays, Features
from slidekin.hashing.options import IntegerRange, validate_options

type Labels = NDArray[np.int64]
"""The class index of each row, or -1 if it is unlabelled."""

DEFAULT_CODE_LENGTH = 64


@dataclass(frozen=True, kw_only=True)
class Coder(ABC):
    """Learns to encode rows. The fields are its options, and ``fit`` returns the learned state.

    ``rows`` are float32, normalised so that each feature set of the sample has mean zero and mean
    squared norm one.
    """

    code_metric: ClassVar[str] = "l2"
    supervised: ClassVar[bool] = False

    seed: Annotated[int, IntegerRange(0, 2**32 - 1)] = 0

    def __post_init__(self) -> None:
        validate_options(self)

    @property
    def feature_set_widths(self) -> Sequence[int] | None:
        """The column count of each concatenated feature set, or None for a single set."""
        return None

    @abstractmethod
    def fit(self, rows: Features, labels: Labels | None) -> Arrays: ...

    def project(self, state: Arrays, rows: Features) -> Features:
        """Return the real-valued code, shaped (row count, code length)."""
        return rows @ state["projection"]

    def encode(self, state: Arrays, rows: Features) -> Features:
        return self.project(state, rows)

    def encode_query(self, state: Arrays, rows: Features) -> Features:
        return self.encode(state, rows)

    def create_rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


@dataclass(frozen=True, kw_only=True)
class Hasher(Coder):
    """A coder whose code is the sign of each projection, packed at eight bits per byte."""

    code_metric: ClassVar[str] = "hamming"

    bits: Annotated[int | None, IntegerRange(1, 1024)] = None
    """The code length. The default is 64, or the method's maximum if that is lower."""

    def encode(self, state: Arrays, rows: Features) -> Features:
        return np.packbits(self.project(state, rows) > 0, axis=1)

    @property
    def requested_bits(self) -> int:
        return self.bits or DEFAULT_CODE_LENGTH

    def resolve_bits(self, max_length: int, constraint: str) -> int:
        return resolve_code_length("bits", self.bits, max_length, constraint)


def resolve_code_length(
    option: str, requested: int | None, max_length: int, constraint: str
) -> int:
    """Return ``requested`` or the default length, raising if it exceeds ``max_length``.

    ``option`` and ``constraint`` name the option and the cause of the limit in the error message.
    """
    max_length = max(max_length, 1)
    if requested is not None and requested > max_length:
        alternative = ", or use lsh, which has no such limit" if option == "bits" else ""
        raise SlidekinError(
            f"this index supports at most {max_length:,} {option} from {constraint}, "
            f"not {requested:,}; lower the option `{option}`{alternative}"
        )
    return requested or min(DEFAULT_CODE_LENGTH, max_length)


def sample_random_indices(
    item_count: int, max_count: int, random: np.random.Generator
) -> NDArray[np.int64]:
    """Return at most ``max_count`` distinct indices in ``range(item_count)``, in random order."""
    return random.permutation(item_count)[:max_count]
