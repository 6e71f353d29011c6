"""Commands that modify or describe an archive's contents."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import slidekin
from slidekin.cli import options
from slidekin.cli.output import (
    EXIT_PARTIAL_FAILURE,
    CommandResult,
    format_count,
    format_table,
    print_result,
    report_added,
    report_warnings,
    show_progress,
)
from slidekin.core.errors import InputWarning
from slidekin.core.types import Source


@click.command("add")
@options.archive
@click.argument("paths", metavar="PATH...", nargs=-1, type=options.PATH)
@options.metadata
@click.option(
    "--encoder",
    multiple=True,
    metavar="NAME",
    help="The encoder; see `methods`. [default: by the kind of image]",
)
@click.option(
    "--metric",
    metavar="NAME",
    help="The distance: l1, l2, cosine or centred. [default: the encoder's]",
)
@options.add_tiling_options
@options.mpp
@options.device
@options.scheduler
@options.wait
@print_result
def add_sources(
    archive: Path,
    paths: tuple[Path, ...],
    metadata: Path | None,
    mpp: float | None,
    **settings: Any,
) -> CommandResult:
    """Index slides, images and directories of them.

    ARCHIVE is created if it does not exist; its settings are then fixed. Only new and changed files
    are read. With --metadata and no PATH, only the metadata is updated. An --encoder that the
    archive lacks is computed for all stored sources.
    """
    from slidekin.archive.ingest.metadata import read_metadata
    from slidekin.archive.settings import discard_new_archive_on_error

    if not (paths or metadata or settings["encoder"]):
        raise click.UsageError("give at least one PATH, or --metadata or --encoder")
    rows = read_metadata(metadata) if metadata else None
    if not paths:
        slidekin.Archive.open(archive)
    with discard_new_archive_on_error(archive), show_progress() as progress:
        opened_archive = slidekin.Archive.create(
            archive, exist_ok=True, progress=progress, **settings
        )
        result = opened_archive.add(paths, metadata=rows, mpp=mpp, progress=progress)
    return report_added(result, metadata, format_count(result.tiles, "tile"), "tissue")


@click.command("list")
@options.archive
@print_result
def list_sources(archive: Path) -> CommandResult:
    """List the sources in an archive."""
    opened_archive = slidekin.Archive.open(archive)
    sources = opened_archive.sources()
    document = {
        "sources": [_serialize_source(source) for source in sources],
        "tiling": asdict(opened_archive.tiling),
        "feature_sets": [asdict(feature_set) for feature_set in opened_archive.feature_sets],
    }
    rows = ((source.name, source.tiles, *_format_size_and_mpp(source)) for source in sources)
    return CommandResult(document, format_table(("source", "tiles", "pixels", "µm/px"), rows))


def _serialize_source(source: Source) -> dict[str, object]:
    fields = asdict(source)
    return {"source": fields.pop("name"), **fields}


def _format_size_and_mpp(source: Source) -> tuple[str, str]:
    if source.kind == "neuron":  # Its pixels are a rendering, with no physical size.
        return "", ""
    depth = f" x {source.slices}" if source.slices > 1 else ""
    scale = f"{source.mpp:.4g}" if source.mpp else "unknown"
    return f"{source.width} x {source.height // source.slices}{depth}", scale


@click.command("remove")
@options.archive
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@options.wait
@print_result
def remove_sources(archive: Path, sources: tuple[str, ...], wait: float) -> CommandResult:
    """Remove sources, by name or path. Their image files are not deleted."""
    removed = slidekin.Archive.open(archive, wait=wait).remove(sources)
    return CommandResult({"removed": removed}, [f"Removed {format_count(len(removed), 'source')}."])


@click.command("relink")
@options.archive
@options.paths
@options.wait
@print_result
def relink_sources(archive: Path, paths: tuple[Path, ...], wait: float) -> CommandResult:
    """Update the paths of moved slides, by searching each PATH for their content."""
    relinked = slidekin.Archive.open(archive, wait=wait).relink(paths)
    return CommandResult(
        {"relinked": relinked}, [f"Relinked {format_count(len(relinked), 'source')}."]
    )


@click.command("compact")
@options.archive
@options.wait
@print_result
def compact_archive(archive: Path, wait: float) -> CommandResult:
    """Delete the data of removed sources, and every copy of it in an index or codebook."""
    opened_archive = slidekin.Archive.open(archive, wait=wait)
    with show_progress() as progress:
        messages = opened_archive.compact(progress=progress)
    warnings = report_warnings(
        [InputWarning(str(opened_archive.path), message) for message in messages]
    )
    size_bytes = sum(
        path.stat().st_size for path in opened_archive.path.rglob("*") if path.is_file()
    )
    return CommandResult(
        {"bytes": size_bytes, "warnings": warnings},
        [f"The archive's size is now {size_bytes / 1e6:,.1f} MB."],
    )


@click.command("check")
@options.archive
@print_result
def check_archive(archive: Path) -> CommandResult:
    """Verify the checksum of every file of ARCHIVE. The exit status is 0 only if it is intact."""
    with show_progress() as progress:
        report = slidekin.Archive.open(archive).check(progress)
    lines = [
        *(report.problems or ["The archive is intact."]),
        *(f"Remove this source and add it again: {name}" for name in report.damaged),
        *(f"Run `slidekin index` again for: {name}" for name in report.damaged_indexes),
        *(
            f"Slide not found; if it has moved, run `slidekin relink`: {path}"
            for path in report.missing
        ),
    ]
    return CommandResult(
        {"ok": report.ok, **asdict(report)}, lines, 0 if report.ok else EXIT_PARTIAL_FAILURE
    )


COMMANDS = [
    add_sources,
    list_sources,
    remove_sources,
    relink_sources,
    compact_archive,
    check_archive,
]
