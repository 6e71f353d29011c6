"""The command that detects floaters: tissue fragments from another specimen."""

from dataclasses import asdict
from pathlib import Path

import click

import slidekin
from slidekin.cli import options
from slidekin.cli.output import (
    CommandResult,
    format_count,
    format_table,
    print_result,
    report_warnings,
    show_progress,
)


@click.command("floaters")
@options.archive
@click.argument("slide")
@click.option("--mpp", type=float, help="Microns per pixel of SLIDE. [default: the file's]")
@options.file_option("--report", help="Write an HTML report of the suspects.")
@options.file_option("--geojson", help="Write the fragments as QuPath GeoJSON.")
@options.device
@print_result
def detect_floaters(
    archive: Path,
    slide: str,
    mpp: float | None,
    report: Path | None,
    geojson: Path | None,
    device: str,
) -> CommandResult:
    """Flag tissue fragments that come from another slide, and report their origin.

    SLIDE is a file, or the name of a source in ARCHIVE.
    """
    from slidekin.applications.floaters import find_floaters

    opened_archive = slidekin.Archive.open(archive, device=device)
    with show_progress() as progress:
        fragments = find_floaters(opened_archive, slide, mpp=mpp, progress=progress)
    if report:
        fragments.report(report)
    if geojson:
        fragments.to_geojson(geojson)
    rows = (
        (rank, ",".join(map(str, fragment.region)), f"{fragment.score:.2f}", fragment.verdict)
        for rank, fragment in enumerate(fragments, 1)
    )
    lines = [*format_table(("fragment", "region", "score", "verdict"), rows)] if fragments else []
    suspect_count = sum(fragment.suspect for fragment in fragments)
    lines.append(
        f"{format_count(suspect_count, 'suspect')} among "
        f"{format_count(len(fragments), 'fragment')}."
    )
    warnings = report_warnings(fragments.warnings)
    return CommandResult(
        {"fragments": [asdict(fragment) for fragment in fragments], "warnings": warnings}, lines
    )


COMMANDS = [detect_floaters]
