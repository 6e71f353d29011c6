"""slidekin's exception hierarchy."""

from collections.abc import Iterable
from os import PathLike
from typing import NamedTuple


class SlidekinError(Exception):
    """The root exception. Its message states the cause and, where there is one, the remedy."""


class ReadError(SlidekinError):
    """The input file at ``path`` cannot be read. A batch reports the error and continues."""

    def __init__(self, path: str | PathLike[str], cause: str) -> None:
        super().__init__(path, cause)
        self.path = str(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class InputWarning(NamedTuple):
    """A report that part of an input was skipped or that a value was assumed. It is not raised."""

    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


class NotFoundError(SlidekinError):
    """No source, column or method has the requested name."""

    @classmethod
    def from_unknown_name(cls, kind: str, name: str, valid_names: Iterable[str]) -> NotFoundError:
        """Return the error for an unknown ``name`` of a ``kind``, listing ``valid_names``."""
        name_list = ", ".join(valid_names) or "(none)"
        return cls(f"there is no {kind} {name!r}; choose from: {name_list}")


class BusyError(SlidekinError):
    """Another process holds the archive's write lock; a retry may succeed."""


class DamagedError(SlidekinError):
    """A file of the archive is missing or corrupt."""
