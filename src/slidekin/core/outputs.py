"""Atomic writes of output files that never overwrite a file of another type."""

import hashlib
import re
import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from slidekin.core.errors import SlidekinError
from slidekin.core.types import StrPath

_UNSAFE_CHARACTERS = re.compile(r'[\x00-\x1f/\\:*?"<>|]|^[.\s]')
_MAX_STEM_BYTES = 200


def require_replaceable(path: Path, is_same_type: Callable[[Path], bool]) -> None:
    """Raise unless ``path`` is absent, an empty file, or a file that ``is_same_type`` accepts."""
    if path.exists() and not (path.is_file() and (not path.stat().st_size or is_same_type(path))):
        raise SlidekinError(f"{path}: this would be overwritten; choose another output path")


def make_prefix_predicate(prefix: str) -> Callable[[Path], bool]:
    """Return a predicate that tests whether a text file's content starts with ``prefix``."""

    def has_prefix(path: Path) -> bool:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(len(prefix)) == prefix

    return has_prefix


def make_suffix_predicate(*suffixes: str) -> Callable[[Path], bool]:
    """Return a predicate that tests whether a path has one of the lower-case ``suffixes``.

    That is sufficient to catch a mistyped argument, such as the path of a slide.
    """
    return lambda path: path.suffix.lower() in suffixes


@contextmanager
def write_atomically(target: StrPath, is_same_type: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield a temporary path, and rename it to ``target`` if the block does not raise."""
    path = Path(target).expanduser()
    temporary_path = path.parent / f".{secrets.token_hex(8)}.draft"
    try:
        require_replaceable(path, is_same_type)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise SlidekinError(f"{path}: {error.strerror or error}") from error


def make_file_stems(requested_stems: dict[str, str]) -> dict[str, str]:
    """Return each of ``requested_stems`` as a valid file stem, under the same key.

    The stems are unique, also on a case-insensitive file system.
    """
    stems = {
        key: _UNSAFE_CHARACTERS.sub("_", stem).encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
        for key, stem in requested_stems.items()
    }
    stem_counts = Counter(stem.casefold() for stem in stems.values())
    return {
        key: stem
        if stem_counts[stem.casefold()] == 1
        else f"{stem}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
        for key, stem in stems.items()
    }
