"""Bringing the names, paths and metadata of sources in line with the files on disk and a table."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from slidekin.archive import files
from slidekin.archive.ingest.metadata import MetadataMatches, is_linked_file, match_rows
from slidekin.archive.ingest.pairing import Pair, Pairing, Relation, pair_files
from slidekin.core.errors import InputWarning, SlidekinError
from slidekin.readers.discovery import Candidate, Discovery, discover_images
from slidekin.readers.fingerprint import FileStat, hash_files
from slidekin.readers.table import Table
from slidekin.store.records import SourceRecord
from slidekin.store.snapshot import Snapshot
from slidekin.store.writer import Writer


@dataclass
class Reconciliation:
    """The files of a command paired with stored sources, and the table rows matched to both.

    ``described`` are the other sources that the table names, which need no file.
    """

    snapshot: Snapshot
    pairing: Pairing
    matches: MetadataMatches = field(default_factory=MetadataMatches)
    described: list[SourceRecord] = field(default_factory=list)
    warnings: list[InputWarning] = field(default_factory=list)
    _matched_names: set[str] = field(default_factory=set)

    def get_metadata(self, pair: Pair, scene: int = 0) -> dict[str, str]:
        """Return the metadata that a scene of the file is to have."""
        records = [record for record in pair.records if record.scene == scene] or pair.records
        is_inherited = pair.relation is not Relation.COPIED or pair.name not in self._matched_names
        stored = json.loads(records[0].metadata) if records and is_inherited else {}
        return self.matches.apply_cells(pair.name, stored, scene)

    def get_described_metadata(self, record: SourceRecord) -> dict[str, str]:
        name = files.get_file_name(record)
        return self.matches.apply_cells(name, json.loads(record.metadata), record.scene)

    def list_relinked_records(self) -> list[SourceRecord]:
        """Return the stored sources whose name, path or stamp has changed, with the new values."""
        records = []
        for pair in self.pairing.pairs:
            for record in pair.records if pair.relation is not Relation.COPIED else ():
                relinked = self.pairing.relink_record(pair, record)
                if pair.is_indexed and self.snapshot.get_relocated_path(record):
                    relinked = relinked._replace(relative_path=None)
                if relinked != record:
                    records.append(relinked)
        return records

    def list_described_records(self) -> list[SourceRecord]:
        """Return the stored sources whose metadata the table changes, with the new metadata."""
        updates = [(record, self.get_described_metadata(record)) for record in self.described]
        updates += [
            (self.pairing.relink_record(pair, record), self.get_metadata(pair, record.scene))
            for pair in self.pairing.pairs
            if pair.is_indexed
            for record in pair.records
        ]
        return [
            record._replace(metadata=json.dumps(metadata))
            for record, metadata in updates
            if metadata != json.loads(record.metadata)
        ]

    def commit(self, writer: Writer, records: Iterable[SourceRecord]) -> None:
        """In one transaction, remove displaced sources, relink moved ones and store ``records``."""
        updates = {r.first_tile: r for r in (*self.list_relinked_records(), *records)}
        if updates or self.pairing.displaced:
            with writer.open_transaction() as transaction:
                for record in self.pairing.displaced:
                    transaction.remove_source(record)
                transaction.update_sources(list(updates.values()))


def reconcile_sources(
    snapshot: Snapshot, candidates: Iterable[Candidate], table: Table | None
) -> Reconciliation:
    """Pair ``candidates`` with sources and match the rows of ``table``. Nothing is written."""
    candidates = list(candidates)
    requested_paths = {str(path) for candidate in candidates for path in candidate.files}
    # A table names files as they are now, so renames are followed even where no path is given.
    missing = [
        record
        for path, record in (snapshot.by_path.items() if table else ())
        if record.content and path not in requested_paths
        if not Path(path).exists() or files.is_overwritten(record, path)
    ]
    result = Reconciliation(snapshot, pair_files(snapshot, candidates, missing))
    if table:
        _match_table(result, table)
    result.warnings = [*result.pairing.warnings, *result.matches.warnings, *_list_warnings(result)]
    return result


def relink_sources(writer: Writer, snapshot: Snapshot, discovery: Discovery) -> list[str]:
    """Follow moved files, and return their new paths. No source is added or removed.

    A displaced source loses its path, and is found again by its content.
    """
    pairing = pair_files(snapshot, discovery.candidates.values())
    pairs = [pair for pair in pairing.pairs if pair.is_indexed]
    if (failures := [*discovery.failures, *pairing.failures]) and not pairs:
        raise SlidekinError(failures[0].error)
    records = Reconciliation(snapshot, pairing).list_relinked_records()
    used_names = {*snapshot.index_by_name, *(record.name for record in records)}
    for record in pairing.displaced:
        names = (f"{files.get_file_name(record)} ({index})" for index in count(2))
        suffix = f"#{record.scene}" if record.scene else ""
        name = next(name for name in names if name not in used_names) + suffix
        records.append(record._replace(name=name, path=None))
    if records:
        with writer.open_transaction() as transaction:
            transaction.update_sources(records)
    return [pair.path for pair in pairs if pair.relation is Relation.MOVED]


def _match_table(result: Reconciliation, table: Table) -> None:
    snapshot, pairing = result.snapshot, result.pairing
    pairs = {pair.name: pair for pair in pairing.pairs}
    handled = {record.first_tile for record in pairing.displaced}
    for pair in pairing.pairs:
        if pair.relation is not Relation.COPIED:
            handled.update(record.first_tile for record in pair.records)
    others = {files.get_file_name(r): r for r in snapshot.sources if r.first_tile not in handled}
    paths = {
        name: [path] if (path := snapshot.resolve_path(r)) else [] for name, r in others.items()
    }
    for name, pair in pairs.items():
        paths[name] = [
            str(path) for path in {pair.candidate.discovered_path, *pair.candidate.files}
        ]

    def has_content(name: str, path: Path) -> bool:
        if name in pairs:
            return _is_copy(pairs[name], path)
        if others[name].content is None:  # Features made elsewhere have only a linked file.
            return is_linked_file(paths[name], path)
        return files.has_content(others[name], path)

    def get_stored(name: str, scene: int) -> dict[str, str]:
        if name not in pairs:
            records = snapshot.list_scenes(others[name])
        else:
            records = pairs[name].records if pairs[name].is_indexed else []
        return next((json.loads(r.metadata) for r in records if r.scene == scene), {})

    result.matches = match_rows(table, paths, has_content, get_stored)
    result._matched_names = result.matches.names
    for name in sorted(result._matched_names & others.keys()):
        record = others[name]
        if files.is_overwritten(record, path := snapshot.resolve_path(record)):
            message = f"its row was not applied: {files.CHANGED_MESSAGE}"
            result.matches.warnings.append(InputWarning(str(path), message))
        else:
            result.described += snapshot.list_scenes(record)


def _is_copy(pair: Pair, path: Path) -> bool:
    for other in discover_images([path]).candidates.values():
        if other.path == pair.candidate.path:
            return True
        if FileStat.from_files(other.files).size == pair.file_stat.size:
            return hash_files(other.files) == pair.content
    return False


def _list_warnings(result: Reconciliation) -> Iterable[InputWarning]:
    """Report each case in which metadata is attached to other pixels than before, or is deleted."""
    for record in result.pairing.displaced:
        message = (
            f"the source {record.name} was removed: its file now holds or is part of another "
            "image, and no file with its content was found"
        )
        yield InputWarning(str(result.snapshot.resolve_path(record)), message)
    for pair in result.pairing.pairs:
        if not pair.records or pair.relation is Relation.SAME:
            continue
        record, is_matched = pair.records[0], pair.name in result._matched_names
        stored, metadata = json.loads(record.metadata), result.get_metadata(pair, record.scene)
        if pair.relation is Relation.REPLACED:
            message = f"the content has changed, so the source {record.name} is indexed again"
            if any(metadata.get(column) == stored[column] for column in stored):
                message += "; it keeps its metadata, so check that this still applies"
            yield InputWarning(pair.path, message)
        elif pair.relation is Relation.COPIED and stored and not is_matched:
            message = f"it is a copy of the source {record.name}, and is given the same metadata"
            yield InputWarning(pair.path, message)
        elif changed := [c for c, value in stored.items() if metadata.get(c, value) != value]:
            message = (
                f"it has the content that was stored as {record.name}, but the table gives it "
                f"another {', '.join(changed)}; check that the table uses the current file names"
            )
            yield InputWarning(pair.path, message)
