"""Resolving a name or path to a stored source, and verifying that a file still holds its image."""

import json
import os
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from slidekin.core.errors import InputWarning, ReadError, SlidekinError
from slidekin.core.types import StrPath
from slidekin.readers.discovery import discover_images, find_directory_series
from slidekin.readers.fingerprint import FileStat, compute_fingerprint
from slidekin.readers.slide import Slide
from slidekin.store.records import SourceRecord
from slidekin.store.snapshot import Snapshot

CHANGED_MESSAGE = "the file has changed since it was indexed; add it again"
_SCENE_SUFFIX = re.compile(r"(.+?)#+(\d{1,9})", re.DOTALL)


class ImageLocation(NamedTuple):
    """An image: its stored source, if any, and its file, if that is available.

    ``is_whole_file`` is true if the image was given by a path or file name with no scene index.
    """

    record: SourceRecord | None
    path: Path | None
    scene: int
    is_whole_file: bool


def serialize_file_stat(file_stat: FileStat) -> str:
    return json.dumps([file_stat.size, file_stat.modified_ns, file_stat.changed_ns])


def get_file_stat(record: SourceRecord) -> FileStat | None:
    return FileStat(*json.loads(record.file_stat)) if record.file_stat else None


def split_scene(name: str) -> tuple[str, int | None]:
    """Split ``NAME#N`` into the name and the scene index, which is None without such a suffix."""
    match = _SCENE_SUFFIX.fullmatch(name)
    return (match[1], int(match[2])) if match else (name, None)


def get_file_name(record: SourceRecord) -> str:
    """Return the name that the scenes of a file share, which is that of scene 0."""
    return split_scene(record.name)[0] if record.scene else record.name


def matches_content(record: SourceRecord, files: tuple[Path, ...], file_stat: FileStat) -> bool:
    """Return whether ``files`` match ``record``. They are read only if ``file_stat`` differs."""
    stored = get_file_stat(record)
    if record.content is None or (stored and stored.size != file_stat.size):
        return False
    return stored == file_stat or record.content == compute_fingerprint(files, file_stat)


def has_content(record: SourceRecord, path: StrPath) -> bool:
    """Return whether the image at ``path`` is readable and has the content of ``record``."""
    if not Path(path).is_file():
        return False
    try:
        candidates = discover_images([path]).candidates.values()
        return any(
            matches_content(record, image.files, FileStat.from_files(image.files))
            for image in candidates
        )
    except OSError:
        return False


def is_overwritten(record: SourceRecord, path: str | None) -> bool:
    """Return whether ``path`` exists and has other content than ``record``.

    This is called for each hit, so it usually takes one ``stat``. Unlike ``has_content``, it
    misses an edit that preserves both the size and the modification time.
    """
    if path is None or (stored := get_file_stat(record)) is None:
        return False
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return False
    if (status.st_size, status.st_mtime_ns) == (stored.size, stored.modified_ns):
        return False
    # The stamp of a source with several files holds their total size and their latest times.
    is_older = status.st_mtime_ns <= stored.modified_ns and status.st_ctime_ns <= stored.changed_ns
    if is_older and status.st_size < stored.size:
        return False
    return not _has_content_cached(record, path, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=4096)
def _has_content_cached(record: SourceRecord, path: str, *_file_version: int) -> bool:
    return has_content(record, path)


def list_file_sources(snapshot: Snapshot, path: Path) -> list[SourceRecord]:
    """Return the stored scenes of the file at ``path``, or else of a file with the same content."""
    for candidate in discover_images([path]).candidates.values():
        file_stat = FileStat.from_files(candidate.files)
        record = snapshot.by_path.get(str(candidate.path))
        if record and (
            record.content is None or matches_content(record, candidate.files, file_stat)
        ):
            return snapshot.list_scenes(record)
        if file_stat.size in snapshot.by_size or not snapshot.by_size:
            copies = snapshot.by_content.get(compute_fingerprint(candidate.files, file_stat))
            return snapshot.list_scenes(copies[0]) if copies else []
    return []


def find_file_source(snapshot: Snapshot, path: Path, scene: int = 0) -> SourceRecord | None:
    """Return the stored source that a ``scene`` of a file is, or is a copy of."""
    return next((r for r in list_file_sources(snapshot, path) if r.scene == scene), None)


def list_copies(snapshot: Snapshot, path: Path) -> list[SourceRecord]:
    """Return every stored source whose file has the content of the image at ``path``."""
    records = list_file_sources(snapshot, path)
    return snapshot.by_content[records[0].content] if records and records[0].content else records


def locate_image(snapshot: Snapshot, query_image: StrPath) -> ImageLocation:
    """Resolve a file, a series directory or a source's name, optionally followed by ``#N``."""
    text = str(query_image)
    file_name, scene = split_scene(text)
    interpretations = [(text, None)] if scene is None else [(text, None), (file_name, scene)]
    for name, scene in interpretations:
        path = Path(name).expanduser()
        if path.is_dir():
            path = find_directory_series(path.resolve()) or path
        if path.is_file():
            record = find_file_source(snapshot, path, scene or 0)
            return ImageLocation(record, path.resolve(), scene or 0, scene is None)
        if name not in snapshot.index_by_name and str(path.resolve()) not in snapshot.by_path:
            continue
        record = snapshot.find_record(name)
        if scene is not None:
            record = next((r for r in snapshot.list_scenes(record) if r.scene == scene), None)
        if record:
            file = snapshot.resolve_path(record)
            is_available = file and _is_available(record, file)
            is_whole_file = scene is None and not record.scene
            available_path = Path(file or "") if is_available else None
            return ImageLocation(record, available_path, record.scene, is_whole_file)
    if Path(text).expanduser().is_dir():
        raise ReadError(query_image, "it is a directory")
    raise ReadError(query_image, "there is no such file or stored source")


def list_scene_warnings(location: ImageLocation, name: str, scene_count: int) -> list[InputWarning]:
    """Warn if a file of several scenes was given where only one scene is used."""
    if scene_count == 1 or not location.is_whole_file:
        return []
    message = (
        f"the file has {scene_count} scenes, and scene 0 was used; "
        f"select one by appending #0 to #{scene_count - 1} to its name"
    )
    return [InputWarning(name, message)]


def select_for_removal(snapshot: Snapshot, name_or_path: str) -> list[SourceRecord]:
    """Return the sources that ``name_or_path`` denotes. A file denotes all of its scenes.

    A series may be given by its directory or by any of its files. It is an error if the argument
    could denote two different files.
    """
    path = Path(name_or_path).expanduser()
    file = find_directory_series(path.resolve()) if path.is_dir() else path
    matches: list[SourceRecord] = []
    if name_or_path in snapshot.index_by_name:
        matches.append(snapshot.find_record(name_or_path))
        if matches[0].scene:
            return matches
    if file and file.is_file():
        first_files = discover_images([file]).candidates
        matches += filter(None, (snapshot.by_path.get(str(first)) for first in first_files))
        for record in list_file_sources(snapshot, file)[:1]:
            is_relocated = snapshot.get_relocated_path(record) == str(file.resolve())
            if is_relocated or not _is_available(record, snapshot.resolve_path(record) or ""):
                matches.append(record)
    if len(names := sorted({get_file_name(record) for record in matches})) > 1:
        raise SlidekinError(
            f"{name_or_path} could be the source {' or '.join(names)}; give the absolute path, "
            "and run `slidekin add` first if files have been renamed"
        )
    if matches:
        return snapshot.list_scenes(matches[0])
    file_name, scene = split_scene(name_or_path)
    if scene is not None:
        scenes = [r for r in select_for_removal(snapshot, file_name) if r.scene == scene]
        return scenes or [snapshot.find_record(name_or_path)]
    later_scenes = [r for r in snapshot.sources if r.scene and get_file_name(r) == name_or_path]
    return later_scenes or snapshot.list_scenes(snapshot.find_record(name_or_path))


def get_verified_path(snapshot: Snapshot, record: SourceRecord) -> Path:
    """Return the source's file. Raise ``ReadError`` if it is missing or has other content."""
    path = snapshot.resolve_path(record)
    if path is None:
        raise ReadError(record.name, "only its features are stored, with no image")
    if not Path(path).is_file():
        raise ReadError(path, "the file has gone; `slidekin relink` finds it in a new directory")
    if not _is_available(record, path):
        raise ReadError(path, CHANGED_MESSAGE)
    return Path(path)


def open_source(snapshot: Snapshot, record: SourceRecord) -> Slide:
    return Slide.open(get_verified_path(snapshot, record), record.scene)


def _is_available(record: SourceRecord, path: str) -> bool:
    """The slide of precomputed features has no fingerprint, so it only has to exist."""
    return has_content(record, path) if record.content else Path(path).is_file()
