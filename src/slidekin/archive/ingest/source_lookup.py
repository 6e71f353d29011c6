"""Finding the sources that a table cell names."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from slidekin.readers.discovery import is_image
from slidekin.readers.table import normalize_text

type ContentTest = Callable[[str, Path], bool]
"""Whether the source of a name may be the image at a path, judged by content."""

EXACT_DEPTH = 1000
_ABSOLUTE = re.compile(r"/|\w:/")
_EXTENSIONS = re.compile(r"\.[a-z]\w*$"), re.compile(r"\.(ome\.\w+|nii\.gz)$")


class Lookup(NamedTuple):
    """The sources that a cell names.

    ``depth`` is the number of trailing path components that agree: ``EXACT_DEPTH`` if the cell is
    the source's path, and 0 if leading zeros had to be restored. ``ignored_directory`` is the
    directory of an absolute path whose leading components were ignored.
    """

    names: frozenset[str] = frozenset()
    depth: int = 0
    ignored_directory: str | None = None


class SourceLookup:
    """Looks a cell up as a path, then as the end of a path, with or without the extension."""

    def __init__(
        self, directory: Path, sources: Mapping[str, Iterable[str]], has_content: ContentTest
    ) -> None:
        self._directory, self._has_content = os.path.realpath(directory), has_content
        self._paths = {name: list(paths) for name, paths in sources.items()}
        self._exact: dict[str, set[str]] = defaultdict(set)
        self._by_file_name: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._by_suffix: dict[tuple[str, int], dict[str, set[str]]] = {}
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        for name, paths in self._paths.items():
            for path in paths:
                self._exact[path].add(name)
            for form in {form for text in (name, *paths) for form in _list_forms(text)}:
                self._by_file_name[_strip_zeros(form.rpartition("/")[2])].append((form, name))

    @cached_property
    def extensions(self) -> set[str]:
        return {Path(path).suffix.lower() for paths in self._paths.values() for path in paths}

    def find(self, cell: str, may_restore_zeros: bool) -> Lookup:
        text = cell.replace("\\", "/")
        parts = [part for part in normalize_text(text).split("/") if part not in ("", ".", "..")]
        if not parts or (key := _strip_zeros(parts[-1])) not in self._by_file_name:
            return Lookup()
        if exact := self._exact.get(os.path.normpath(Path(self._directory, text))):
            return Lookup(frozenset(exact), EXACT_DEPTH)
        # A table written on another machine has other leading directories, so those may be
        # ignored. A relative path must agree in full: b/1.svs is not a/1.svs.
        min_depth = 1 if _ABSOLUTE.match(text) else len(parts)
        for depth in range(len(parts), min_depth - 1, -1):
            if names := self._index_suffixes(key, depth).get("/".join(parts[-depth:])):
                directory = "/".join(parts[:-1]) if depth < len(parts) else None
                return Lookup(frozenset(names), depth, directory)
        if may_restore_zeros and parts == [key] and key.isdecimal():
            names = {name for _, name in self._by_file_name[key]}
            return Lookup(frozenset(names if len(names) == 1 else ()))
        return Lookup()

    def find_other_image(self, cell: str, name: str) -> Path | None:
        """Return an image that ``cell`` denotes in preference to the source ``name``, if any.

        That is an image with other content, at the cell's own path or, if the source lies outside
        the table's directory, in that directory or one of its subdirectories.
        """
        text = cell.replace("\\", "/")
        path = Path(os.path.normpath(Path(self._directory, text)))
        images = self._list_images(path.parent).get(normalize_text(path.name), [])
        is_inside = any(p.startswith(self._directory + os.sep) for p in self._paths[name])
        if not images and "/" not in text and not is_inside:
            images = self._nested_images.get(normalize_text(text), [])
        if any(name in self._exact.get(str(image), ()) for image in images):
            return None
        has_match = any(self._has_content(name, image) for image in images)
        return images[0] if images and not has_match else None

    def _index_suffixes(self, key: str, depth: int) -> dict[str, set[str]]:
        if (key, depth) not in self._by_suffix:
            index = self._by_suffix[key, depth] = defaultdict(set)
            for form, name in self._by_file_name[key]:
                index["/".join(form.split("/")[-depth:])].add(name)
        return self._by_suffix[key, depth]

    def _list_images(self, directory: Path) -> dict[str, list[Path]]:
        """Return the images in ``directory`` by their folded names, with and without extension."""
        if directory not in self._listings:
            images = self._listings[directory] = defaultdict(list)
            for path in list_images(directory):
                for form in _list_forms(path.name):
                    images[form].append(path)
        return self._listings[directory]

    @cached_property
    def _nested_images(self) -> dict[str, list[Path]]:
        images: dict[str, list[Path]] = defaultdict(list)
        for directory in sorted(Path(self._directory).glob("[!.]*/")):
            for form, paths in self._list_images(directory).items():
                images[form] += paths
        return images


def list_images(directory: Path) -> list[Path]:
    """Return the image files directly in ``directory``; none if it is missing or unreadable."""
    with suppress(OSError, ValueError), os.scandir(directory) as entries:
        paths = (directory / e.name for e in entries if e.name[0] != "." and e.is_file())
        return sorted(filter(is_image, paths))
    return []


def _list_forms(path: str) -> set[str]:
    """Return the folded ``path``, with and without its extension."""
    folded = normalize_text(path.replace("\\", "/"))
    return {folded, *(pattern.sub("", folded) for pattern in _EXTENSIONS)}


def _strip_zeros(file_name: str) -> str:
    return (file_name.lstrip("0") or "0") if file_name.isdecimal() else file_name
