"""Output directories that overwrite nothing and receive files only on success."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from slidekin.core.errors import SlidekinError


def check_empty_directory(directory: Path) -> None:
    """Raise an error unless ``directory`` is absent or empty.

    Hidden entries, such as the staging directory of a killed run, are ignored.
    """
    if directory.exists() and (not directory.is_dir() or any(directory.glob("[!.]*"))):
        raise SlidekinError(f"{directory}: this path already exists; use a new or empty directory")


@contextmanager
def stage_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory, and move its entries to ``directory`` if the block succeeds."""
    check_empty_directory(directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".draft-", dir=directory) as staging_directory:
            yield Path(staging_directory)
            check_empty_directory(directory)
            for entry in list(Path(staging_directory).iterdir()):
                entry.rename(directory / entry.name)
    except OSError as error:
        raise SlidekinError(f"{directory}: {error.strerror or error}") from error
