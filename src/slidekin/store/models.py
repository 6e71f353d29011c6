"""Fitted reranker models, in the catalogue's table ``models``.

Like a mark, a model is stored in a separate transaction that does not change the revision. All
models are deleted when a source is added or removed, or its indexed words change.
"""

from contextlib import suppress
from io import BytesIO
from zipfile import BadZipFile

import numpy as np

from slidekin.core.errors import SlidekinError
from slidekin.core.types import Arrays
from slidekin.store import catalogue
from slidekin.store.snapshot import Layout


def load_stored_model(layout: Layout, feature_set: str, name: str) -> Arrays | None:
    """Return the model ``name`` of ``feature_set``, or None if it is absent or corrupt."""
    with catalogue.connect(layout.root) as connection:
        statement = "SELECT npz FROM models WHERE feature_set = ? AND name = ?"
        row = connection.execute(statement, (feature_set, name)).fetchone()
    with suppress(BadZipFile, ValueError):
        return dict(np.load(BytesIO(row[0]))) if row else None
    return None


def try_store_model(layout: Layout, feature_set: str, name: str, arrays: Arrays) -> None:
    """Store a model, unless the archive is read-only or has changed since ``layout``."""
    content = BytesIO()
    np.savez(content, **arrays)  # type: ignore[arg-type]
    with suppress(SlidekinError), catalogue.open_transaction(layout.root, write=True) as connection:
        connection.execute(
            "REPLACE INTO models SELECT ?, ?, ? FROM state WHERE key = 'revision' AND value = ?",
            (feature_set, name, content.getvalue(), layout.revision),
        )
