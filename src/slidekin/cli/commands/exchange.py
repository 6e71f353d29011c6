"""Commands that import features from other toolkits, and export features and marks."""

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
    print_message,
    print_result,
    report_failures,
    report_items,
    report_warnings,
    show_progress,
)


@click.command("import")
@options.archive
@options.paths
@options.directory_option(
    "--slides", multiple=True, help="A directory that contains the slides. Repeatable."
)
@options.metadata
@options.mpp
@click.option(
    "--tile-px", type=int, help="Tile size in full-resolution pixels, for files that record none."
)
@click.option("--extractor", metavar="NAME", help="The model's name, for files that record none.")
@click.option(
    "--encoder", metavar="NAME", help="The encoder that made the features, for image queries."
)
@options.device
@click.option(
    "--metric", metavar="NAME", help="The distance: l1, l2, cosine or centred. [default: l2]"
)
@options.wait
@print_result
def import_features(
    archive: Path, paths: tuple[Path, ...], metric: str | None, wait: float, **arguments: Any
) -> CommandResult:
    """Import features from CLAM, TRIDENT or STAMP.

    PATH is an HDF5 file, or a directory of them. ARCHIVE is created if it does not exist. It can be
    searched by a source's name and a region, or by a tile id, without a model. With --encoder and
    --slides, a few stored tiles are re-encoded; if the features match, any image can be the query.
    """
    from slidekin.archive.settings import DEFAULT_ENCODERS

    encoder = DEFAULT_ENCODERS if slidekin.Archive.exists(archive) else None
    opened_archive = slidekin.Archive.create(archive, encoder, metric, exist_ok=True, wait=wait)
    with show_progress() as progress:
        result = opened_archive.import_features(paths, progress=progress, **arguments)
    report_failures(result.failed)
    if arguments["slides"]:
        report_items("No slide was found for", "file", result.unlinked)
    report_items(f"{arguments['metadata']}: no source matches", "row", result.unmatched)
    document = asdict(result) | {"warnings": report_warnings(result.warnings)}
    summary = (
        f"Imported {format_count(len(result.added), 'source')} "
        f"({format_count(result.tiles, 'tile')}); "
        f"{len(result.unchanged)} unchanged, {len(result.skipped)} with no tile features, "
        f"{len(result.failed)} failed."
    )
    return CommandResult(document, [summary], EXIT_PARTIAL_FAILURE if result.failed else 0)


@click.command("export")
@options.archive
@click.argument("output_directory", metavar="FOLDER", type=options.PATH)
@click.option(
    "--layout",
    default="trident",
    show_default=True,
    help="The HDF5 layout: clam, trident or stamp.",
)
@click.option(
    "--source",
    "sources",
    multiple=True,
    metavar="NAME",
    help="A source to export. Repeatable. [default: all]",
)
@options.feature_set
@print_result
def export_features(archive: Path, output_directory: Path, **arguments: Any) -> CommandResult:
    """Write features and coordinates for CLAM, TRIDENT or STAMP.

    One HDF5 file per source is written to the directory FOLDER.
    """
    opened_archive = slidekin.Archive.open(archive)
    with show_progress() as progress:
        result = opened_archive.export_features(output_directory, progress=progress, **arguments)
    report_failures(result.failed)
    summary = f"Wrote {format_count(len(result.written), 'file')} to {output_directory}."
    return CommandResult(asdict(result), [summary], EXIT_PARTIAL_FAILURE if result.failed else 0)


@click.command("marks")
@options.archive
@click.option("--judge", metavar="NAME", help="Select one judge's marks. [default: all judges]")
@options.directory_option("--qrels", help="Write qrels and an item table for `evaluate`.")
@print_result
def list_marks(archive: Path, judge: str | None, qrels: Path | None) -> CommandResult:
    """List the marks on hits, or export them as qrels."""
    opened_archive = slidekin.Archive.open(archive)
    if qrels:
        files = opened_archive.export_marks(qrels, judge)
        if files.left_out:
            print_message(
                f"Left out {format_count(files.left_out, 'mark')}: "
                "the query or tile has no image file."
            )
        return CommandResult(
            asdict(files), [f"Wrote {path}" for path in (files.items, *files.qrels.values())]
        )
    marks = opened_archive.marks(judge=judge)
    rows = (
        (
            mark.query.name,
            ",".join(map(str, mark.query.region or ())),
            mark.judge,
            mark.id,
            mark.source,
            mark.grade,
        )
        for mark in marks
    )
    header = "query", "region", "judge", "id", "source", "grade"
    lines = format_table(header, rows) if marks else ["No marks."]
    return CommandResult({"marks": [asdict(mark) for mark in marks]}, lines)


COMMANDS = [import_features, export_features, list_marks]
