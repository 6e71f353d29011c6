"""The partial results of a backfill, in the catalogue's table ``checkpoints``.

A checkpoint is a separate transaction that does not change the revision: no search reads it.
"""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from slidekin.store import catalogue
from slidekin.store.arrays import StoredArray
from slidekin.store.serialization import deserialize_array, serialize_array_fields


def append(root: Path, job: str, arrays: Mapping[str, StoredArray]) -> None:
    """Record finished files as the next checkpoint of ``job``."""
    catalogue.sync_directory(root / catalogue.SEGMENTS)
    with catalogue.open_transaction(root, write=True) as connection:
        query = "SELECT ifnull(max(rowid), 0) FROM checkpoints"
        (position,) = connection.execute(query).fetchone()
        connection.executemany(
            "INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?)",
            [
                (array.path.name, job, position, name, *serialize_array_fields(array))
                for name, array in arrays.items()
            ],
        )


def load(root: Path, job: str) -> list[dict[str, StoredArray]]:
    """Return the checkpoints of ``job``, oldest first."""
    by_position: dict[int, dict[str, StoredArray]] = defaultdict(dict)
    with catalogue.connect(root) as connection:
        rows = connection.execute("SELECT * FROM checkpoints WHERE job = ? ORDER BY rowid", (job,))
        for file, _, position, name, *fields in rows:
            by_position[position][name] = deserialize_array(root, file, *fields)
    return list(by_position.values())


def discard(root: Path) -> None:
    """Delete every checkpoint row. The next ``Writer.delete_orphans`` deletes the files."""
    with catalogue.open_transaction(root, write=True) as connection:
        connection.execute("DELETE FROM checkpoints")
