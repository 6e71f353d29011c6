"""Caching the last committed state of an archive until a writer commits again."""

from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING

from slidekin.core.errors import DamagedError
from slidekin.store.snapshot import Snapshot

if TYPE_CHECKING:
    from distributed import Client

    from slidekin.archive.listing import SourceListing
    from slidekin.archive.reader import ArchiveReader


class SnapshotCache:
    """The current catalogue, and the reader and listing that are built from it on first use.

    With a Dask ``client``, the reader distributes its searches.
    """

    def __init__(self, root: Path, client: Client | None) -> None:
        self._root, self._client, self._lock = root, client, RLock()
        self._snapshot = Snapshot.load(root)
        self._reader: ArchiveReader | None = None
        self._listing: SourceListing | None = None

    def get_snapshot(self) -> Snapshot:
        with self._lock:
            if not self._snapshot.is_current():
                self._snapshot, self._reader, self._listing = Snapshot.load(self._root), None, None
            return self._snapshot

    def get_reader(self) -> ArchiveReader:
        with self._lock:
            while True:
                snapshot = self.get_snapshot()
                try:
                    self._reader = self._reader or self._open_reader(snapshot)
                    return self._reader
                except DamagedError, FileNotFoundError:
                    if snapshot.is_current():  # Otherwise a writer has just replaced the file.
                        raise

    def get_listing(self) -> SourceListing:
        from slidekin.archive.listing import SourceListing

        with self._lock:
            reader = self.get_reader()
            self._listing = self._listing or SourceListing(reader)
            return self._listing

    def _open_reader(self, snapshot: Snapshot) -> ArchiveReader:
        if self._client:
            from slidekin.archive.cluster.search import ShardedReader

            return ShardedReader(snapshot, self._client)
        from slidekin.archive.reader import ArchiveReader

        return ArchiveReader(snapshot)
