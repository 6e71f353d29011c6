"""The ``Archive`` facade, through which the CLI, the server and users' programs work."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from slidekin.archive import settings
from slidekin.archive.snapshot_cache import SnapshotCache
from slidekin.core.errors import SlidekinError
from slidekin.core.types import FeatureSet, Source, StrPath, Tiling, ignore_progress, validate_mpp
from slidekin.store import catalogue
from slidekin.store.snapshot import Snapshot
from slidekin.store.writer import Writer, open_writer
from slidekin.store.writer import create as create_archive

# Methods import what they need, so that opening and listing an archive load no imaging library.
if TYPE_CHECKING:
    from distributed import Client
    from numpy.typing import ArrayLike

    from slidekin.archive.ingest.result import AddResult
    from slidekin.archive.integrity import IntegrityReport
    from slidekin.archive.listing import SourceListing
    from slidekin.archive.reader import ArchiveReader
    from slidekin.archive.search.engine import StoredTiles
    from slidekin.archive.search.filters import Where
    from slidekin.archive.search.heatmap import Heatmap
    from slidekin.archive.search.hits import Hits
    from slidekin.archive.search.qrels import MarksExport
    from slidekin.archive.search.query import Query, QueryImage
    from slidekin.archive.search.recall import RecallEstimate
    from slidekin.archive.transfer.exporting import ExportResult
    from slidekin.archive.transfer.importing import ImportResult
    from slidekin.core.types import Neighbours, Progress
    from slidekin.encoders.registry import EncoderSpec
    from slidekin.readers.slide import Slide
    from slidekin.readers.table import Table
    from slidekin.store.marks import Mark


class Archive:
    """A directory of tile features, with a catalogue of the sources that they came from.

    Any number of threads and processes may search while one writes; each call sees everything
    that was committed before it. A second writer waits ``wait`` seconds, and then raises
    ``BusyError``. Networks run on ``device``: "cpu", or a torch device such as "cuda". With the
    address of a Dask ``scheduler``, its workers ingest and search.
    """

    def __init__(
        self, path: StrPath, *, device: str = "cpu", wait: float = 0, scheduler: str | None = None
    ) -> None:
        self.path = Path(path).expanduser().resolve()
        self.device, self.wait = device, wait
        catalogue.check_format(self.path)
        self._client: Client | None = None
        if scheduler is not None:
            from slidekin.archive.cluster.connection import connect_scheduler

            self._client = connect_scheduler(scheduler, wait)
        self._cache = SnapshotCache(self.path, self._client)
        # The result of adding an encoder, which the next ``add`` merges into its own.
        self._backfill_result: AddResult | None = None

    def __repr__(self) -> str:
        return f"Archive({str(self.path)!r})"

    @staticmethod
    def exists(path: StrPath) -> bool:
        """Return whether the directory ``path`` contains an archive."""
        return catalogue.exists(Path(path).expanduser())

    @classmethod
    def open(
        cls, path: StrPath, *, device: str = "cpu", wait: float = 0, scheduler: str | None = None
    ) -> Self:
        """Open the archive in the directory ``path``."""
        return cls(path, device=device, wait=wait, scheduler=scheduler)

    @classmethod
    def create(
        cls,
        path: StrPath,
        encoder: settings.Encoders = settings.DEFAULT_ENCODERS,
        metric: str | None = None,
        *,
        tile_um: float | None = None,
        tile_px: int | None = None,
        overlap: float | None = None,
        mask: str | None = None,
        kind: str | None = None,
        exist_ok: bool = False,
        device: str = "cpu",
        wait: float = 0,
        scheduler: str | None = None,
        progress: Progress = ignore_progress,
    ) -> Self:
        """Create an archive in a new or empty directory.

        ``encoder`` is one encoder, several, or None for precomputed features; by default it is
        selected for the kind of the first sources. With ``exist_ok``, an existing archive is
        opened if its settings match the arguments, and any encoders that it lacks are added.
        """
        root = Path(path).expanduser().resolve()
        requested = settings.RequestedSettings(
            encoder, metric, tile_um, tile_px, overlap, mask, kind
        )
        if not (exist_ok and catalogue.exists(root)):
            create_archive(root, requested.create_settings(), wait)
        archive = cls(root, device=device, wait=wait, scheduler=scheduler)
        archive._apply_settings(requested, progress)
        return archive

    # Contents

    @property
    def tiling(self) -> Tiling:
        """The settings by which images are divided into tiles."""
        return self._get_snapshot().settings.tiling

    @property
    def feature_sets(self) -> tuple[FeatureSet, ...]:
        """One feature set for each encoder. The first is the default."""
        return self._get_snapshot().settings.feature_sets

    def sources(self) -> list[Source]:
        """Return all sources, in the order of their tile ids."""
        snapshot = self._get_snapshot()
        return [snapshot.make_source(record) for record in snapshot.sources]

    def source(self, name_or_path: StrPath) -> Source:
        """Return the source with this name or stored path, or raise ``NotFoundError``."""
        snapshot = self._get_snapshot()
        return snapshot.make_source(snapshot.find_record(str(name_or_path)))

    def find_source(self, path: StrPath) -> Source | None:
        """Return the source that has the content of the image at ``path``, if one is stored."""
        from slidekin.archive.files import find_file_source

        snapshot = self._get_snapshot()
        record = find_file_source(snapshot, Path(path))
        return snapshot.make_source(record) if record else None

    def get_source_by_id(self, source_id: str) -> Source:
        """Return the source with an id of the HTTP API, or raise ``NotFoundError``."""
        from slidekin.archive.source_ids import find_record

        snapshot = self._get_snapshot()
        return snapshot.make_source(find_record(snapshot, source_id))

    def get_column(self, column: str) -> list[str]:
        """Return each source's value in a metadata ``column``, or raise ``NotFoundError``."""
        return self.get_reader().list_values(column)

    def get_listing(self) -> SourceListing:
        """Return the committed sources, arranged for filtering and paging."""
        return self._cache.get_listing()

    def list_indexes(self, encoder: str | None = None) -> dict[str, Mapping[str, Any]]:
        """Return the options of each stored index of a feature set, by method name."""
        snapshot = self._get_snapshot()
        name = snapshot.settings.get_feature_set(encoder).name
        return {i.name: i.options for i in snapshot.indexes if i.feature_set == name}

    def thumbnail(self, source: StrPath) -> bytes | None:
        """Return the stored JPEG thumbnail of ``source``. A single-tile patch has none."""
        snapshot = self._get_snapshot()
        return snapshot.load_thumbnail(snapshot.find_record(str(source)))

    def open_slide(self, source: StrPath) -> Slide:
        """Open the image of ``source``. Raise ``ReadError`` if its file is missing or changed."""
        from slidekin.archive.files import open_source

        snapshot = self._get_snapshot()
        return open_source(snapshot, snapshot.find_record(str(source)))

    def tiles(self, source: StrPath, encoder: str | None = None) -> StoredTiles:
        """Return the ids, boxes and features of the stored tiles of ``source``."""
        from slidekin.archive.search.engine import load_stored_tiles

        return load_stored_tiles(self.get_reader(), str(source), encoder)

    def get_reader(self) -> ArchiveReader:
        """Return a read-only view of the last commit, for code that works on rows of features."""
        return self._cache.get_reader()

    def _get_snapshot(self) -> Snapshot:
        return self._cache.get_snapshot()

    # Ingest and transfer

    def add(
        self,
        paths: StrPath | Iterable[StrPath] = (),
        *,
        metadata: StrPath | Table | None = None,
        mpp: float | None = None,
        progress: Progress = ignore_progress,
    ) -> AddResult:
        """Ingest the new and changed images in the files and directories ``paths``.

        ``metadata`` is a CSV or xlsx table; with no ``paths``, only metadata is updated. ``mpp``
        is the pixel size of files that record none. Unreadable files are listed in ``failed``.
        """
        from slidekin.archive.encoding import list_tile_size_warnings
        from slidekin.archive.ingest import execution
        from slidekin.archive.ingest.metadata import read_metadata
        from slidekin.readers.discovery import discover_images

        started, paths = time.monotonic(), list_paths(paths)
        validate_mpp(mpp)
        table = None if metadata is None else read_metadata(metadata)
        with self._open_writer() as writer:
            discovery = discover_images(paths)
            if not discovery.candidates and not discovery.failures and paths:
                skipped = "".join(f"; {warning}" for warning in discovery.warnings[:3])
                raise SlidekinError(
                    f"no images were found in: {', '.join(map(str, paths))}{skipped}"
                )
            context = execution.IngestContext(
                self._get_snapshot, self.device, self._client, progress
            )
            result = execution.add_images(writer, discovery, table, mpp, context)
        if self._backfill_result:
            result.merge(self._backfill_result)
            self._backfill_result = None
        if result.backends:
            result.warnings += list_tile_size_warnings(self._get_snapshot().settings)
        result.seconds += time.monotonic() - started
        return result

    def add_encoder(
        self,
        *encoders: EncoderSpec,
        metric: str | None = None,
        progress: Progress = ignore_progress,
    ) -> None:
        """Compute the features of more ``encoders`` for all stored and future tiles.

        Repeating an interrupted call resumes it.
        """
        initial = (
            [] if self._get_snapshot().sources else [str(s.encoder) for s in self.feature_sets]
        )
        self._apply_settings(settings.RequestedSettings([*initial, *encoders], metric), progress)

    def add_features(
        self,
        name: str,
        features: ArrayLike,
        *,
        boxes: ArrayLike | None = None,
        metadata: Mapping[str, object] | None = None,
        path: StrPath | None = None,
        mpp: float | None = None,
    ) -> range:
        """Store precomputed ``features`` as the source ``name``, and return their tile ids.

        An existing source of that name is replaced. ``boxes`` has each tile's x, y, width and
        height on the slide at ``path``.
        """
        from slidekin.archive.ingest.precomputed import store_features

        with self._open_writer() as writer:
            return store_features(writer, name, features, boxes, metadata or {}, path, mpp)

    def import_features(
        self,
        paths: StrPath | Iterable[StrPath],
        *,
        slides: StrPath | Sequence[StrPath] = (),
        metadata: StrPath | Table | None = None,
        mpp: float | None = None,
        tile_px: int | None = None,
        extractor: str | None = None,
        encoder: EncoderSpec | None = None,
        device: str | None = None,
        progress: Progress = ignore_progress,
    ) -> ImportResult:
        """Import HDF5 features of CLAM, TRIDENT or STAMP.

        ``slides`` are directories of slides. ``mpp``, ``tile_px`` (at full resolution) and
        ``extractor`` (the model's name) apply to files that record none. ``encoder`` reproduces the
        features and then encodes queries; it is checked on ``device``, by default the archive's.
        """
        from slidekin.archive.transfer.importing import ImportOptions, import_features

        device = self.device if device is None else device
        options = ImportOptions(slides, metadata, mpp, tile_px, extractor, encoder, device)
        with self._open_writer() as writer:
            return import_features(writer, list_paths(paths), options, progress)

    def export_features(
        self,
        folder: StrPath,
        layout: str = "trident",
        *,
        sources: StrPath | Iterable[StrPath] = (),
        encoder: str | None = None,
        progress: Progress = ignore_progress,
    ) -> ExportResult:
        """Write an HDF5 file for each source, in the layout "clam", "trident" or "stamp"."""
        from slidekin.archive.transfer.exporting import export_features

        return export_features(
            self.get_reader(), folder, layout, list_paths(sources), encoder, progress
        )

    # Maintenance

    def relink(self, paths: StrPath | Iterable[StrPath]) -> list[str]:
        """Find moved slides under ``paths`` by their content, and return their new paths."""
        from slidekin.archive.ingest.reconciliation import relink_sources
        from slidekin.readers.discovery import discover_images

        with self._open_writer() as writer:
            return relink_sources(writer, self._get_snapshot(), discover_images(list_paths(paths)))

    def remove(self, *sources: StrPath | Iterable[StrPath]) -> list[str]:
        """Remove sources by name or path: all of them, or none if one is unknown.

        A file's name or path removes all of its scenes, and ``NAME#N`` only scene N.
        """
        from slidekin.archive import crops, files, maintenance

        with self._open_writer() as writer:
            snapshot = self._get_snapshot()
            names = (str(name) for argument in sources for name in list_paths(argument))
            records = {r: None for name in names for r in files.select_for_removal(snapshot, name)}
            with writer.open_transaction() as transaction:
                for record in records:
                    transaction.remove_source(record)
            crops.delete_source_crops(snapshot, records)
            maintenance.refit_indexes(writer)
        return [record.name for record in records]

    def compact(self, *, progress: Progress = ignore_progress) -> list[str]:
        """Delete all data of removed sources, and return any warnings. Ids stay the same."""
        from slidekin.archive import compaction

        with self._open_writer() as writer:
            return compaction.compact_archive(writer, self.device, progress)

    def index(
        self, method: str, *, encoder: str | None = None, target: str | None = None, **options: Any
    ) -> None:
        """Fit and store the index ``method``. ``target`` is a metadata column of labels."""
        from slidekin.archive import maintenance

        options = {k: v for k, v in {**options, "target": target}.items() if v is not None}
        with self._open_writer() as writer:
            feature_set = self._get_snapshot().settings.get_feature_set(encoder)
            maintenance.store_index(writer, feature_set.name, method, options)

    def check(self, progress: Progress = ignore_progress) -> IntegrityReport:
        """Verify the checksum of every file of the archive, and the content of every source."""
        from slidekin.archive.integrity import check_integrity

        while True:
            snapshot = self._get_snapshot()
            report = check_integrity(snapshot, progress)
            if report.ok or snapshot.is_current():  # Otherwise a writer has replaced the files.
                return report

    # Queries and searches

    def query(
        self,
        subject: QueryImage,
        region: Sequence[int] | None = None,
        *,
        slice: int | None = None,
        mpp: float | None = None,
        encoder: str | None = None,
        rerank: str | None = None,
    ) -> Query:
        """Encode the image ``subject``, or its ``region`` (x, y, width, height).

        In a volume, ``region`` lies on the zero-based ``slice``; with no ``region``, the whole
        slice is encoded. If ``rerank`` names a reranker that fuses feature sets, all of them are
        encoded from one read of the pixels.
        """
        from slidekin.archive.search.image_query import QueryOptions, create_image_query

        options = QueryOptions(encoder, mpp, self.device, rerank)
        return create_image_query(
            self.get_reader(), subject, options, box=region, slice_index=slice
        )

    def query_annotation(
        self,
        subject: QueryImage,
        geojson: StrPath,
        named: str | None = None,
        *,
        mpp: float | None = None,
        encoder: str | None = None,
        rerank: str | None = None,
    ) -> Query:
        """Encode the QuPath annotations in ``geojson``: all, or those of a name or class."""
        from slidekin.archive.search.image_query import QueryOptions, create_image_query
        from slidekin.exchange.outlines import read_outline

        options = QueryOptions(encoder, mpp, self.device, rerank)
        outline = read_outline(geojson, named)
        return create_image_query(self.get_reader(), subject, options, outline=outline)

    def query_case(self, where: Where, *, encoder: str | None = None) -> Query:
        """Return a query of the stored tiles of the sources that match ``where``."""
        from slidekin.archive.search.stored_query import create_case_query

        return create_case_query(self.get_reader(), where, encoder)

    def query_tile(self, tile_id: int | Sequence[int], *, encoder: str | None = None) -> Query:
        """Return a query of one or more stored tiles. It needs no encoder and no image file."""
        from slidekin.archive.search.stored_query import create_tile_query

        return create_tile_query(self.get_reader(), tile_id, encoder)

    def create_text_query(
        self, text: str | None, region: Sequence[int] | None = None, *, encoder: str | None = None
    ) -> Query:
        """Return a query with ``text`` and no image, for which a ``region`` is an error."""
        from slidekin.archive.search.stored_query import create_text_query

        return create_text_query(self.get_reader(), text, region, encoder)

    def search(
        self,
        query: QueryImage | Query | None = None,
        region: Sequence[int] | None = None,
        k: int = 10,
        *,
        slice: int | None = None,
        where: Where = None,
        by: str = "tile",
        per_source: int | None = None,
        leave_out: str | None = None,
        index: str | None = None,
        encoder: str | None = None,
        mpp: float | None = None,
        rerank: str | None = None,
        judge: str | None = None,
        text: str | None = None,
    ) -> Hits:
        """Return the ``k`` tiles or sources most similar to an image, to ``text``, or to both.

        ``by`` is "tile", "source", or a metadata column such as "patient" whose cases are ranked.
        ``per_source`` limits the hits from one source. ``leave_out`` is "source" or a column:
        sources that share the query's value in it are excluded. ``rerank="feedback"`` learns from
        the query's marks by one ``judge``, or by all. ``text`` is matched against the names and
        metadata of sources; with no image it gives one hit for each source.
        """
        from slidekin.archive.search.engine import search_archive
        from slidekin.archive.search.options import SearchOptions
        from slidekin.archive.search.query import Query

        options = SearchOptions(
            k, where, by, per_source, leave_out, index, rerank, judge, text, self.device
        )
        if query is None:
            query = self.create_text_query(text, region, encoder=encoder)
        elif not isinstance(query, Query):
            query = self.query(query, region, slice=slice, mpp=mpp, encoder=encoder, rerank=rerank)
        return search_archive(self.get_reader(), query, options)

    def search_features(
        self,
        queries: ArrayLike,
        k: int = 10,
        *,
        where: Where = None,
        index: str | None = None,
        encoder: str | None = None,
    ) -> Neighbours:
        """Return the ``k`` nearest tiles to each row of ``queries``. Tile ids count from 0."""
        from slidekin.archive.search.engine import search_features

        return search_features(self.get_reader(), queries, k, where, index, encoder)

    def heatmap(self, query: Query, source: StrPath, index: str | None = None) -> Heatmap:
        """Return the distance from ``query`` to every tile of ``source``."""
        from slidekin.archive.search.heatmap import compute_heatmap

        return compute_heatmap(self.get_reader(), query, str(source), index)

    def recall(
        self,
        index: str | None = None,
        *,
        k: int = 10,
        queries: int = 500,
        encoder: str | None = None,
        where: Where = None,
        leave_out: str | None = None,
    ) -> RecallEstimate:
        """Estimate the fraction of the true ``k`` nearest that ``index`` finds for stored tiles.

        ``where`` and ``leave_out`` limit the sources searched, as in ``search``.
        """
        from slidekin.archive.search.recall import estimate_recall

        return estimate_recall(self.get_reader(), index, encoder, k, queries, where, leave_out)

    def warm_up(self) -> None:
        """Load the default encoder and compile the kernels, so that no later search waits."""
        reader, feature_set = self.get_reader(), self.feature_sets[0]
        if reader.source_count:
            rows = reader.start_rows[:1]
            self.search_features(reader.get_features(feature_set.name, rows))
            if feature_set.encoder is not None:
                self.search(reader.snapshot.sources[0].name, reader.get_boxes(rows)[0].tolist())

    # Relevance marks

    def mark(self, query: Query, tile_id: int, grade: int | None, judge: str) -> None:
        """Store a hit's ``grade``: 2 relevant, 1 partly relevant, 0 not. None deletes the mark."""
        from slidekin.archive.search.judgments import store_mark

        store_mark(self._get_snapshot(), query, tile_id, grade, judge)

    def marks(self, query: Query | None = None, judge: str | None = None) -> list[Mark]:
        """Return the stored marks, optionally only those of one ``query`` or one ``judge``."""
        from slidekin.archive.search.judgments import list_marks

        return list_marks(self._get_snapshot(), query, judge)

    def export_marks(self, folder: StrPath, judge: str | None = None) -> MarksExport:
        """Write a qrels file for each judge, and the table of items for ``evaluate``."""
        from slidekin.archive.search.qrels import export_marks

        return export_marks(self.get_reader(), folder, judge)

    def _apply_settings(self, requested: settings.RequestedSettings, progress: Progress) -> None:
        if not requested.list_differences(self._get_snapshot().settings):
            return
        with self._open_writer() as writer:
            snapshot = self._get_snapshot()
            if snapshot.sources and (new := requested.list_new_feature_sets(snapshot.settings)):
                self._backfill_result = self._backfill(writer, new, progress)
            elif requested.list_differences(snapshot.settings):
                requested.apply(writer, snapshot)

    def _backfill(
        self, writer: Writer, feature_sets: Sequence[FeatureSet], progress: Progress
    ) -> AddResult:
        """Re-ingest misread sources first, since the backfill reads their stored boxes."""
        from slidekin.archive.ingest import backfill, execution
        from slidekin.readers.discovery import Discovery

        context = execution.IngestContext(self._get_snapshot, self.device, self._client, progress)
        started = time.monotonic()
        result = execution.add_images(writer, Discovery(), None, None, context)
        result.merge(
            backfill.backfill_feature_sets(
                writer, self._get_snapshot(), feature_sets, self.device, progress
            )
        )
        result.seconds = time.monotonic() - started
        return result

    def _open_writer(self) -> AbstractContextManager[Writer]:
        return open_writer(self.path, self.wait)


def list_paths(paths: StrPath | Iterable[StrPath]) -> list[StrPath]:
    """Return one path, or an iterable of paths, as a list."""
    return [paths] if isinstance(paths, str | PathLike) else list(paths)
