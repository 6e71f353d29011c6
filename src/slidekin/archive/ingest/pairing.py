"""Pairing image files with stored sources. A source is its content; a path only breaks ties.

In order of precedence, a file is:

1. ``SAME``: the source stored for its path, if it has that source's content;
2. ``MOVED``: a source with its content whose own file is missing or has other content;
3. ``COPIED``: a new source with the metadata of a source that has its content;
4. ``REPLACED``: a new version of the source stored for its path, if no file has the old content;
5. ``NEW`` otherwise.
"""

import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from itertools import chain, count
from pathlib import Path

from slidekin.archive import files
from slidekin.archive.ingest.source_lookup import list_images
from slidekin.core.errors import InputWarning
from slidekin.core.types import Failure
from slidekin.readers.discovery import Candidate, discover_images
from slidekin.readers.fingerprint import FileStat, compute_fingerprint
from slidekin.store.records import UNCHECKED, SourceRecord
from slidekin.store.snapshot import Snapshot


class Relation(Enum):
    SAME = auto()
    MOVED = auto()
    COPIED = auto()
    REPLACED = auto()
    NEW = auto()


@dataclass
class Pair:
    """A file, its ``relation`` to the ``records`` of a stored file's scenes, and its source name.

    A file that is not ``is_requested`` was found while searching for the content of a source.
    """

    candidate: Candidate
    file_stat: FileStat
    is_requested: bool
    relation: Relation = Relation.NEW
    records: list[SourceRecord] = field(default_factory=list)
    name: str = ""

    @property
    def path(self) -> str:
        return str(self.candidate.path)

    @cached_property
    def content(self) -> str:
        return compute_fingerprint(self.candidate.files, self.file_stat)

    @property
    def may_be_edited(self) -> bool:
        """Whether a large file, whose fingerprint covers only samples, was modified in place."""
        if self.relation is not Relation.SAME or self.file_stat.is_fully_hashed:
            return False
        stored = files.get_file_stat(self.records[0])
        if stored is None or self.records[0].path != self.path:
            return False
        return stored.modified_ns != self.file_stat.modified_ns

    @property
    def is_indexed(self) -> bool:
        """Whether ``records`` hold the features of this file."""
        return self.relation in (Relation.SAME, Relation.MOVED)


@dataclass
class Pairing:
    """``displaced`` sources have lost their path to another image, and their content is missing."""

    pairs: list[Pair]
    displaced: list[SourceRecord]
    failures: list[Failure]
    warnings: list[InputWarning]
    _file_names: set[str]

    def get_source_name(self, pair: Pair, scene: int) -> str:
        """Return the name of one scene of a file. It is never the name of another file."""
        if not scene:
            return pair.name
        names = (f"{pair.name}{'#' * length}{scene}" for length in count(1))
        return next(name for name in names if name not in self._file_names)

    def relink_record(self, pair: Pair, record: SourceRecord) -> SourceRecord:
        """Return ``record``, one of ``pair.records``, with the name, path and stamp of the file."""
        record = record._replace(name=self.get_source_name(pair, record.scene))
        if not pair.is_indexed or pair.may_be_edited:
            return record
        return record._replace(
            path=pair.path, file_stat=record.file_stat and files.serialize_file_stat(pair.file_stat)
        )


def pair_files(
    snapshot: Snapshot, candidates: Iterable[Candidate], missing: Iterable[SourceRecord] = ()
) -> Pairing:
    """Pair ``candidates`` with the sources of ``snapshot``, and name each.

    The content of a source that would be replaced or displaced, or that is among ``missing``, is
    first sought in the directories concerned, since a rename need not be among ``candidates``.
    """
    failures: list[Failure] = []
    pairs_by_path = {pair.path: pair for pair in _stat_files(candidates, True, failures)}
    misnamed = discover_images(_list_misnamed(snapshot, pairs_by_path.values())).candidates
    for pair in _stat_files(misnamed.values(), False, []):
        pairs_by_path.setdefault(pair.path, pair)
    searched: set[Path] = set()
    directories = _list_directories(snapshot, missing)
    while True:
        for pair in _stat_files(_list_neighbours(directories), False, []):
            pairs_by_path.setdefault(pair.path, pair)
        searched |= directories
        matcher = _Matcher(snapshot, pairs_by_path.values())
        directories = _list_directories(snapshot, matcher.list_vacated()) - searched
        if not directories:
            break
    pairs = [
        pair
        for pair in matcher.pairs
        if pair.is_requested
        or pair.relation is Relation.MOVED
        or (pair.is_indexed and pair.candidate.path in misnamed)
    ]
    file_names = _assign_names(snapshot, pairs, matcher.displaced)
    return Pairing(pairs, matcher.displaced, failures, matcher.warnings, file_names)


def generate_unique_name(path: Path, used_names: Container[str]) -> str:
    """Return the file name, prefixed by as many parent directories as make it unique."""
    suffixes = ("/".join(path.parts[-depth:]) for depth in range(1, len(path.parts)))
    numbered = (f"{path.name} ({index})" for index in count(2))
    return next(name for name in chain(suffixes, numbered) if name not in used_names)


def _stat_files(
    candidates: Iterable[Candidate], is_requested: bool, failures: list[Failure]
) -> Iterator[Pair]:
    for candidate in candidates:
        try:
            f"{candidate.discovered_path}{candidate.path}".encode()
            yield Pair(candidate, FileStat.from_files(candidate.files), is_requested)
        except OSError as error:
            failures.append(Failure(str(candidate.path), f"{error.filename}: {error.strerror}"))
        except UnicodeEncodeError:
            path = str(candidate.path).encode(errors="replace").decode()
            failures.append(Failure(path, f"{path}: its name is not valid Unicode; rename it"))


def _list_misnamed(snapshot: Snapshot, pairs: Iterable[Pair]) -> Iterator[str]:
    """Yield the path of each source that has kept a former name which a file of ``pairs`` now has.

    Only a series, or a source stored in format 1, keeps its name when it is renamed.
    """
    for name in {
        pair.candidate.discovered_path.name for pair in pairs
    } & snapshot.index_by_name.keys():
        record = snapshot.find_record(name)
        is_eligible = record.slices > 1 or record.reader_version == UNCHECKED
        if (
            is_eligible
            and (path := snapshot.resolve_path(record))
            and name not in Path(path).parts[-2:]
        ):
            yield path


def _list_directories(snapshot: Snapshot, records: Iterable[SourceRecord]) -> set[Path]:
    return {Path(path).parent for record in records if (path := snapshot.resolve_path(record))}


def _list_neighbours(directories: Iterable[Path]) -> Iterable[Candidate]:
    paths = [path for directory in sorted(directories) for path in list_images(directory)]
    return discover_images(paths).candidates.values()


class _Matcher:
    """Applies the rules of this module. A stored file is represented by its first stored scene."""

    def __init__(self, snapshot: Snapshot, pairs: Iterable[Pair]) -> None:
        self._snapshot = snapshot
        self.pairs = [Pair(pair.candidate, pair.file_stat, pair.is_requested) for pair in pairs]
        self.warnings: list[InputWarning] = []
        self._claimed: set[int] = set()
        self._is_in_place: dict[int, bool] = {}
        self._by_path: dict[str, list[SourceRecord]] = defaultdict(list)
        self._by_relocated_path: dict[str, list[SourceRecord]] = defaultdict(list)
        for record in snapshot.sources if self.pairs else ():
            if record.content and snapshot.list_scenes(record)[0] is record:
                self._by_path[snapshot.resolve_path(record) or ""].append(record)
                if relocated := snapshot.get_relocated_path(record):
                    self._by_relocated_path[relocated].append(record)
        for match in (self._match_path, self._match_content_and_name, self._match_content):
            for pair in self.pairs:
                if not pair.records:
                    with suppress(OSError):  # The error is reported when the file is indexed.
                        match(pair)
        for pair in self.pairs:
            if pair.is_requested and not pair.records:
                with suppress(OSError):
                    self._match_unindexed(pair)
        occupied = (pair for pair in self.pairs if pair.is_requested or pair.records)
        displaced = {record: None for pair in occupied for record in self._list_occupants(pair)}
        self.displaced = [scene for record in displaced for scene in snapshot.list_scenes(record)]

    def list_vacated(self) -> list[SourceRecord]:
        """Return the sources whose directories may hold content that would otherwise be lost."""
        lost = [pair.records[0] for pair in self.pairs if pair.relation is Relation.REPLACED]
        moved = [pair.records[0] for pair in self.pairs if pair.relation is Relation.MOVED]
        return [*lost, *self.displaced, *moved] if lost or self.displaced else []

    def _claim(self, pair: Pair, record: SourceRecord, relation: Relation) -> None:
        pair.relation, pair.records = relation, self._snapshot.list_scenes(record)
        self._claimed.add(record.first_tile)

    def _list_occupants(self, pair: Pair) -> list[SourceRecord]:
        """Return the unclaimed sources stored for any of the image's files."""
        records = (r for path in pair.candidate.files for r in self._by_path.get(str(path), ()))
        return [record for record in records if record.first_tile not in self._claimed]

    def _match_path(self, pair: Pair) -> None:
        for record in (*self._list_occupants(pair), *self._by_relocated_path.get(pair.path, ())):
            is_claimed = record.first_tile in self._claimed
            if not is_claimed and files.matches_content(
                record, pair.candidate.files, pair.file_stat
            ):
                is_same = self._snapshot.resolve_path(record) == pair.path
                self._claim(pair, record, Relation.SAME if is_same else Relation.MOVED)
                return

    def _match_content_and_name(self, pair: Pair) -> None:
        self._match_content(pair, pair.candidate.path.name)

    def _match_content(self, pair: Pair, file_name: str | None = None) -> None:
        for record in self._list_copies(pair):
            is_eligible = file_name in (None, Path(record.path or "").name)
            if is_eligible and record.first_tile not in self._claimed and self._has_left(record):
                self._claim(pair, record, Relation.MOVED)
                return

    def _match_unindexed(self, pair: Pair) -> None:
        if copies := self._list_copies(pair):
            pair.relation, pair.records = Relation.COPIED, self._snapshot.list_scenes(copies[0])
        elif occupants := self._list_occupants(pair) or self._list_shortened_series(pair):
            self._claim(pair, occupants[0], Relation.REPLACED)
        elif any(record.metadata != "{}" for record in self._by_path.get(pair.path, ())):
            message = "the image previously at this path has moved, and its metadata with it"
            self.warnings.append(InputWarning(pair.path, message))

    def _list_copies(self, pair: Pair) -> list[SourceRecord]:
        """Return the stored files with the content of ``pair``, hashing it only if needed."""
        snapshot = self._snapshot
        has_sizes = bool(snapshot.by_size)  # Sources of nuclei have no stamp.
        if not snapshot.by_content or (has_sizes and pair.file_stat.size not in snapshot.by_size):
            return []
        copies = snapshot.by_content.get(pair.content, ())
        return [record for record in copies if snapshot.list_scenes(record)[0] is record]

    def _has_left(self, record: SourceRecord) -> bool:
        """Whether the file has left its path, or in a copied directory tree its path there."""
        if record.first_tile not in self._is_in_place:
            path = self._snapshot.get_relocated_path(record)
            if not (path and Path(path).parent.is_dir()):
                path = record.path
            self._is_in_place[record.first_tile] = files.has_content(record, path or "")
        return not self._is_in_place[record.first_tile]

    def _list_shortened_series(self, pair: Pair) -> list[SourceRecord]:
        """Return the series stored for the directory of ``pair`` that has lost its first file."""
        if len(pair.candidate.files) == 1:
            return []
        return [
            record
            for path, record in self._volumes_by_directory.get(
                str(pair.candidate.discovered_path), ()
            )
            if record.first_tile not in self._claimed and not Path(path).exists()
        ]

    @cached_property
    def _volumes_by_directory(self) -> dict[str, list[tuple[str, SourceRecord]]]:
        volumes: dict[str, list[tuple[str, SourceRecord]]] = defaultdict(list)
        for path, records in self._by_path.items():
            volumes[os.path.dirname(path)] += [(path, r) for r in records if r.slices > 1]  # noqa: PTH120
        return volumes


def _assign_names(
    snapshot: Snapshot, pairs: list[Pair], displaced: Iterable[SourceRecord]
) -> set[str]:
    """Set the name of each pair, and return the names of all files, stored or new.

    A source is renamed with its file, so that a name never denotes the image of another file.
    """
    new = (Relation.NEW, Relation.COPIED)
    new_file_names = {
        p.candidate.discovered_path.name for p in pairs if p.relation is not Relation.SAME
    }
    released = {record.first_tile for record in displaced}
    for pair in pairs:
        if pair.relation not in new:
            name = files.get_file_name(pair.records[0])
            # The name of a symbolic link or a series directory is kept until another needs it.
            is_renamed = (
                pair.relation is Relation.MOVED and not pair.candidate.discovered_path.is_dir()
            )
            may_be_stale = is_renamed or name in new_file_names
            if may_be_stale and not _is_name_of(name, pair.candidate.discovered_path):
                released.update(record.first_tile for record in pair.records)
            else:
                pair.name = name
    retained = [record for record in snapshot.sources if record.first_tile not in released]
    file_names = set(map(files.get_file_name, retained))
    used_names = file_names | {record.name for record in retained}
    for pair in pairs:
        if not pair.name:
            pair.name = generate_unique_name(pair.candidate.discovered_path, used_names)
            used_names.add(pair.name)
            file_names.add(pair.name)
    return file_names


def _is_name_of(name: str, path: Path) -> bool:
    """Whether ``generate_unique_name`` can return ``name`` for ``path``."""
    return path.as_posix().endswith(f"/{name}") or re.sub(r" \(\d+\)$", "", name) == path.name
