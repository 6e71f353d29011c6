"""A registry of methods by name, each imported on first use."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from slidekin.core.errors import NotFoundError


@dataclass(frozen=True, slots=True)
class RegistryEntry:
    """A name, a one-line summary for users, and the ``module:attribute`` of the implementation."""

    name: str
    summary: str
    target: str


class Registry(dict[str, RegistryEntry]):
    """Entries by name. ``kind``, such as "encoder", appears in the error for an unknown name."""

    def __init__(self, kind: str, *methods: RegistryEntry) -> None:
        super().__init__({method.name: method for method in methods})
        self.kind = kind

    def __missing__(self, name: str) -> RegistryEntry:
        raise NotFoundError.from_unknown_name(self.kind, name, self)

    def load(self, name: str) -> Any:
        """Import and return the implementation of the method ``name``."""
        return resolve_name(self[name].target)
