"""Crash-safe writes: an interruption at any point leaves either the old state or the new.

Files are first written and synced under unreferenced names. One transaction then adds them to the
catalogue. Files that the catalogue does not reference are deleted as orphans.
"""

import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from slidekin.core.errors import BusyError, SlidekinError
from slidekin.core.types import Arrays
from slidekin.store import catalogue
from slidekin.store.arrays import ArraySetWriter, StoredArray
from slidekin.store.records import Settings, SourceRecord
from slidekin.store.serialization import serialize_settings
from slidekin.store.snapshot import Layout, load_layout, select_sources
from slidekin.store.transaction import Transaction

_ARRAY_FILE = re.compile(r"[0-9a-f]{24}\.npy")


class Writer:
    """Write access to an archive, held by one process at a time. Obtain it from ``open_writer``."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._segment_directory = root / catalogue.SEGMENTS
        self._layout: Layout | None = None

    def create_array_writer(self) -> closing[ArraySetWriter]:
        return closing(ArraySetWriter(self._segment_directory))

    @contextmanager
    def create_staging_directory(self) -> Iterator[Path]:
        """Yield a temporary directory for cluster workers' files; ``delete_orphans`` skips it."""
        for stale_directory in self._segment_directory.glob("incoming-*"):
            shutil.rmtree(stale_directory, ignore_errors=True)
        directory = self._segment_directory / f"incoming-{secrets.token_hex(4)}"
        directory.mkdir()
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    def move_staged_arrays(self, arrays: Mapping[str, StoredArray]) -> dict[str, StoredArray]:
        """Move finished ``arrays`` from the staging directory to the segment directory."""
        return {
            name: replace(array, path=array.path.rename(self._segment_directory / array.path.name))
            for name, array in arrays.items()
        }

    def save_arrays(self, blocks: Iterable[Arrays]) -> dict[str, StoredArray]:
        """Concatenate ``blocks`` of named arrays and write one file for each name."""
        with self.create_array_writer() as array_writer:
            for block in blocks:
                array_writer.append(block)
            return array_writer.finish()

    @contextmanager
    def open_transaction(self) -> Iterator[Transaction]:
        """Yield a write transaction, which is committed unless the block raises."""
        catalogue.sync_directory(self._segment_directory)
        try:
            with catalogue.open_transaction(self.root, write=True) as connection:
                transaction = Transaction(self.root, connection)
                yield transaction
                transaction.finish()
        finally:
            self._layout = None

    def get_layout(self) -> Layout:
        """Return the layout, cached until the next transaction: no other process can change it."""
        if self._layout is None:
            with catalogue.open_transaction(self.root) as connection:
                self._layout = load_layout(self.root, connection)
        return self._layout

    def get_content_version(self) -> str:
        """Return ``Snapshot.content_version`` without loading every source."""
        with catalogue.connect(self.root) as connection:
            (tile_count,) = connection.execute(
                "SELECT ifnull(sum(tiles), 0) FROM sources"
            ).fetchone()
        return self.get_layout().make_content_version(tile_count)

    def list_segment_sources(self, segment: int) -> list[SourceRecord]:
        with catalogue.connect(self.root) as connection:
            return select_sources(connection, "WHERE segment = ? ORDER BY first_tile", segment)

    def delete_orphans(self) -> None:
        """Delete array files that the catalogue does not reference. No array writer may be open."""
        with catalogue.connect(self.root) as connection:
            query = "SELECT file FROM arrays UNION ALL SELECT file FROM checkpoints"
            referenced_files = {file for (file,) in connection.execute(query)}
        for path in self._segment_directory.iterdir():
            if path.name not in referenced_files and _ARRAY_FILE.fullmatch(path.name):
                with suppress(PermissionError):  # Windows cannot delete a mapped file.
                    path.unlink()

    def vacuum(self) -> None:
        with catalogue.connect(self.root) as connection:
            connection.execute("VACUUM")


def create(root: Path, settings: Settings, wait_s: float) -> None:
    """Create an empty archive at ``root``, unless another process does so first."""
    catalogue.require_empty_directory(root)
    state = {
        "settings": serialize_settings(settings),
        "revision": secrets.token_hex(8),
        "next_tile": "0",
    }
    with _hold_lock(root, wait_s):
        if not catalogue.exists(root):
            catalogue.create(root, state)


def discard_if_unused(root: Path) -> None:
    """Delete the files of an archive that has never held a tile."""
    with _hold_lock(root, wait_s=0):
        if Writer(root).get_layout().next_tile:
            return
        (root / catalogue.SEGMENTS).rmdir()
        (root / catalogue.CATALOGUE).unlink()
    (root / catalogue.LOCK).unlink(missing_ok=True)


@contextmanager
def open_writer(root: Path, wait_s: float) -> Iterator[Writer]:
    """Acquire the write lock within ``wait_s`` seconds, migrate the format and yield a writer."""
    with _hold_lock(root, wait_s):
        (root / catalogue.SEGMENTS).mkdir(exist_ok=True)  # Some copy tools omit it if empty.
        with catalogue.open_transaction(root, write=True) as connection:
            catalogue.upgrade_format(connection)
        writer = Writer(root)
        writer.delete_orphans()
        try:
            yield writer
        finally:
            with suppress(SlidekinError):  # The next writer also deletes orphans.
                writer.delete_orphans()


@contextmanager
def _hold_lock(root: Path, wait_s: float) -> Iterator[None]:
    """Hold the write lock. The OS releases it when the process exits, so it is never stale."""
    from filelock import FileLock, Timeout

    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / catalogue.LOCK, timeout=wait_s):
            yield
    except Timeout:
        raise BusyError(
            f"{root}: another process is writing to this archive; searches still work. "
            "Try again when it is done, or pass --wait SECONDS"
        ) from None
    except OSError as error:
        raise SlidekinError(
            f"{root}: the archive cannot be written to ({error.strerror or error}); "
            "its existing contents are intact"
        ) from error
