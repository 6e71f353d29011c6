"""Importing the feature files of CLAM, TRIDENT or STAMP, as one source for each file.

An imported source has no ``stamp``, since its slide was never indexed. Its ``fingerprint`` is
that of the feature file: a hash of its path, a space, and its size and modification time.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path

import numpy as np

from slidekin.archive import files, maintenance
from slidekin.archive.encoding import list_encoder_warnings, validate_features
from slidekin.archive.ingest import precomputed
from slidekin.archive.ingest.metadata import (
    MetadataMatches,
    is_linked_file,
    match_rows,
    read_metadata,
)
from slidekin.archive.ingest.segment_writer import (
    RecordWithThumbnail,
    SegmentWriter,
    open_segment_writer,
    update_records,
)
from slidekin.archive.reader import ArchiveReader
from slidekin.archive.transfer.linking import SlideLookup, make_thumbnail
from slidekin.archive.transfer.query_encoder import attach_query_encoder
from slidekin.core.errors import InputWarning, ReadError, SlidekinError
from slidekin.core.types import (
    Boxes,
    Failure,
    Features,
    FeatureSet,
    Int64Array,
    Progress,
    StrPath,
    Tiling,
    validate_mpp,
)
from slidekin.encoders.feature_pipeline import FeaturePipeline
from slidekin.encoders.registry import EncoderSpec, describe_encoder, load_encoder
from slidekin.exchange.feature_files import FeatureFile, NoTilesError, find_files, read_feature_file
from slidekin.readers.fingerprint import FileStat
from slidekin.readers.table import Table
from slidekin.store.records import SourceRecord
from slidekin.store.snapshot import Snapshot
from slidekin.store.writer import Writer

_SLIDE_SUFFIXES = ".svs", ".ndpi", ".tif", ".tiff", ".mrxs", ".scn", ".bif", ".czi", ".pt"


@dataclass(frozen=True, slots=True)
class ImportOptions:
    """The arguments of ``Archive.import_features``. A value that a file records has precedence."""

    slides: StrPath | Sequence[StrPath]
    metadata: StrPath | Table | None
    mpp: float | None
    tile_px: int | None
    extractor: str | None
    encoder: EncoderSpec | None
    device: str


@dataclass
class ImportResult:
    """Lists of feature files. ``skipped`` ones hold no tiles; ``unlinked`` ones have no slide.

    ``unmatched`` describes the rows of the metadata table that name no source.
    """

    added: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)
    unlinked: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    tiles: int = 0
    warnings: list[InputWarning] = field(default_factory=list)


def import_features(
    writer: Writer, paths: Sequence[StrPath], options: ImportOptions, progress: Progress
) -> ImportResult:
    """Import the new and changed files under ``paths``. A bad file is listed in ``failed``."""
    validate_mpp(options.mpp)
    if options.tile_px is not None:
        Tiling(tile_px=options.tile_px)  # Validates the range.
    feature_paths, failures = find_files(paths)
    result, importer = ImportResult(failed=failures), _Importer(writer, options)
    pipeline = None
    if options.encoder is not None:
        progress("loading the encoder", 0)
        locator = str(describe_encoder(options.encoder).encoder)
        pipeline = FeaturePipeline(locator, load_encoder(locator, options.device))
        result.warnings += list_encoder_warnings({locator: pipeline})
    names = {}
    for path in feature_paths:
        try:
            names[path] = importer.assign_name(read_feature_file(path))
        except NoTilesError:
            result.skipped.append(str(path))
        except ReadError as error:
            result.failed.append(Failure(str(path), str(error)))
    if not names and not result.failed:
        raise SlidekinError(f"no tile features were found in: {', '.join(map(str, paths))}")
    matches = importer.match_metadata(names)
    result.unmatched = matches.unmatched
    result.warnings += matches.warnings
    with open_segment_writer(writer) as segment_writer:
        for index, (path, name) in enumerate(names.items()):
            progress(name, index / len(names))
            try:
                importer.import_file(read_feature_file(path), name, matches, segment_writer, result)
            except ReadError as error:
                result.failed.append(Failure(str(path), str(error)))
    update_records(writer, importer.updates)
    maintenance.refit_indexes(writer)
    if pipeline and (result.added or result.unchanged):
        attach_query_encoder(writer, pipeline)
    return result


class _Importer:
    """Reads the archive's snapshot from before the import, since no source is written twice."""

    def __init__(self, writer: Writer, options: ImportOptions) -> None:
        snapshot = Snapshot.load(writer.root)
        self._options, self._reader = options, ArchiveReader(snapshot)
        self._feature_set = precomputed.get_precomputed_feature_set(snapshot)
        if not snapshot.sources:
            self._feature_set = replace(self._feature_set, columns=None, recipe=None)
        self._table = None if options.metadata is None else read_metadata(options.metadata)
        slides = options.slides
        self._slides = SlideLookup([slides] if isinstance(slides, str | os.PathLike) else slides)
        self._by_name = {
            r.name: r._replace(path=snapshot.resolve_path(r)) for r in snapshot.sources
        }
        self._by_path_hash = {(r.fingerprint or "").partition(" ")[0]: r for r in snapshot.sources}
        self._assigned_names: set[str] = set()
        self.updates: list[RecordWithThumbnail] = []

    def assign_name(self, file: FeatureFile) -> str:
        """Return the name of the source with the path or features of ``file``, or an unused one."""
        if record := self._by_path_hash.get(_hash_path(file.path)):
            self._assigned_names.add(record.name)
            return record.name
        for name in _generate_names(file.path):
            record = self._by_name.get(name)
            if name not in self._assigned_names and (not record or self._is_stored(record, file)):
                break
        self._assigned_names.add(name)
        return name

    def match_metadata(self, names: Mapping[Path, str]) -> MetadataMatches:
        """Match table rows to sources, by feature file, by slide, or by name with no extension."""
        if self._table is None:
            return MetadataMatches()
        slide_paths = {name: [r.path] if r.path else [] for name, r in self._by_name.items()}
        aliases = dict(slide_paths)
        for path, name in names.items():
            slides = self._slides.list_candidates(path)
            paths = (
                path,
                *(s.discovered_path for s in slides),
                *map(path.with_suffix, _SLIDE_SUFFIXES),
            )
            aliases[name] = [*aliases.get(name, []), *map(str, paths)]
            slide_paths[name] = [str(slide.path) for slide in slides] or slide_paths.get(name, [])
        return match_rows(
            self._table,
            aliases,
            lambda name, path: is_linked_file(slide_paths[name], path),
            lambda name, _: json.loads(self._by_name.get(name, SourceRecord()).metadata),
        )

    def import_file(
        self,
        file: FeatureFile,
        name: str,
        matches: MetadataMatches,
        segment_writer: SegmentWriter,
        result: ImportResult,
    ) -> None:
        """Store ``file`` as the source ``name``, or only update its record if it is unchanged."""
        old_record = self._by_name.get(name)
        with _attribute_errors_to(file.path):
            record, boxes = self._make_record(file, old_record or SourceRecord(name=name), matches)
            is_unchanged = (
                old_record is not None
                and self._is_stored(old_record, file)
                and np.array_equal(boxes, self._reader.get_boxes(self._get_rows(name)))
            )
            features = None if is_unchanged else self._read_compatible_features(file)
            has_thumbnail = is_unchanged and old_record and old_record.path == record.path
            thumbnail = None
            # A slide that an earlier import linked may be unavailable now.
            if not has_thumbnail and record.path and Path(record.path).exists():
                thumbnail = make_thumbnail(record.path)
        if features is not None:
            segment_writer.append_tiles(boxes, [self._feature_set], [features])
            segment_writer.finish_source(record, thumbnail)
            result.added.append(str(file.path))
            result.tiles += len(features)
        else:
            if record != old_record:
                self.updates.append((record, thumbnail))
            result.unchanged.append(str(file.path))
        if record.path is None:
            result.unlinked.append(str(file.path))

    def _make_record(
        self, file: FeatureFile, record: SourceRecord, matches: MetadataMatches
    ) -> tuple[SourceRecord, Boxes]:
        """Return the updated ``record`` and its boxes. Earlier options persist until overridden."""
        metadata = matches.apply_cells(record.name, json.loads(record.metadata))
        table_mpp = float(metadata["mpp"]) if "mpp" in metadata else None
        default_mpp = self._options.mpp or record.mpp
        if slide := self._slides.find_slide(file, table_mpp or default_mpp):
            record = record._replace(
                path=str(slide.path), width=slide.width, height=slide.height, native_mpp=slide.mpp
            )
        mpp = table_mpp or record.native_mpp or default_mpp
        float_boxes = file.compute_boxes(mpp, self._options.tile_px or record.tile_px)
        boxes = precomputed.validate_boxes(float_boxes, len(float_boxes))
        if record.path is None:
            width, height = file.slide_size or precomputed.compute_image_size(boxes)
            record = record._replace(width=width, height=height)
        return record._replace(
            tile_count=len(boxes),
            fingerprint=_compute_fingerprint(file.path),
            mpp=mpp,
            tile_px=int(boxes[0, 2]),
            metadata=json.dumps(metadata),
        ), boxes

    def _is_stored(self, record: SourceRecord, file: FeatureFile) -> bool:
        """Return whether ``record`` has the features of ``file``, by fingerprint or by value."""
        if record.fingerprint == _compute_fingerprint(file.path):
            return True
        return record.tile_count == len(file.corners) and np.array_equal(
            file.read_features(),
            self._reader.get_features(self._feature_set.name, self._get_rows(record.name)),
        )

    def _get_rows(self, name: str) -> Int64Array:
        return self._reader.get_source_rows(self._reader.snapshot.index_by_name[name])

    def _read_compatible_features(self, file: FeatureFile) -> Features:
        """Raise unless ``file`` matches the archive's recipe, which the first file sets."""
        stored = self._feature_set
        features = validate_features(replace(stored, columns=None), file.read_features())
        extractor = file.extractor or self._options.extractor
        recipe = {"extractor": extractor, "scale": file.scale, "signed": bool(features.min() < 0)}
        provided = replace(stored, columns=features.shape[1], recipe=recipe)
        if stored.columns is None:
            self._feature_set = provided
        elif cause := _describe_mismatch(provided, stored):
            raise ReadError(file.path, f"{cause}; import it into a separate archive")
        return features


def _describe_mismatch(provided: FeatureSet, stored: FeatureSet) -> str | None:
    """Return why a file's features cannot be compared with the archive's, or None if they can."""
    new, old = provided.recipe or {}, stored.recipe or {}
    if new["extractor"] != old.get("extractor"):
        new_model, old_model = (r.get("extractor") or "an unnamed model" for r in (new, old))
        hint = "" if new["extractor"] else " (--extractor names it)"
        return f"its features are from {new_model}{hint}, and the archive's from {old_model}"
    if provided.columns != stored.columns:
        return f"its features have {provided.columns} values, and the archive's {stored.columns}"
    for key, value in old.get("scale", {}).items():
        if new["scale"].get(key, value) != value:
            return f"its {key} is {new['scale'][key]:g}, and the archive's {value:g}"
    # CLAM names no model, and both its ResNet and UNI give 1,024 values. Only UNI's are signed.
    if not new["extractor"] and new["signed"] != old.get("signed", new["signed"]):
        return "of its features and the archive's, only one kind has negative values"
    return None


@contextmanager
def _attribute_errors_to(path: Path) -> Iterator[None]:
    """Convert any other ``SlidekinError`` to a ``ReadError`` of ``path``."""
    try:
        yield
    except ReadError:
        raise
    except SlidekinError as error:
        raise ReadError(path, str(error)) from error


def _generate_names(path: Path) -> Iterator[str]:
    """Yield the stem of ``path``, then with ever more parent directories, then with a counter."""
    parts = path.with_suffix("").parts
    suffixes = ("/".join(parts[-depth:]) for depth in range(1, len(parts)))
    return chain(suffixes, (f"{path.stem} ({index})" for index in count(2)))


def _hash_path(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]


def _compute_fingerprint(path: Path) -> str:
    return f"{_hash_path(path)} {files.serialize_file_stat(FileStat.from_files([path]))}"
