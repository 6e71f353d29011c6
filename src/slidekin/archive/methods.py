"""The names of all registered methods."""

from slidekin.encoders.registry import ENCODERS, NAME_PATTERNS
from slidekin.indexes.registry import INDEXES
from slidekin.rerank.registry import RERANKERS
from slidekin.tiling.masks import MASKS


def list_methods() -> dict[str, dict[str, str]]:
    """Return the summary of each method, by kind and then by name."""
    registries = {"encoders": ENCODERS, "indexes": INDEXES, "rerankers": RERANKERS, "masks": MASKS}
    methods = {
        kind: {name: method.summary for name, method in registry.items()}
        for kind, registry in registries.items()
    }
    methods["encoders"] |= NAME_PATTERNS
    return methods
