"""Commands for the analysis of single nuclei."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import slidekin
from slidekin.cli import options
from slidekin.cli.output import (
    CommandResult,
    format_count,
    format_table,
    print_message,
    print_result,
    report_added,
    show_progress,
)

if TYPE_CHECKING:
    from slidekin.applications.cells import Nuclei

_region_option = click.option(
    "--region",
    metavar="X,Y,W,H",
    callback=lambda _context, _option, text: None if text is None else text.split(","),
    help="A box on the image, in full-resolution pixels.",
)


_add_image_options = options.combine_parameters(
    click.argument("image", type=options.PATH),
    _region_option,
    options.file_option(
        "--mask", help="A binary or label image of the nuclei, instead of segmenting them."
    ),
    click.option("--mpp", type=float, help="Microns per pixel of the image."),
    options.file_option(
        "--picture", "overlay_path", help="Write a PNG of the image with its nuclei."
    ),
    options.file_option("--csv", help="Write a CSV row for each nucleus."),
)


@click.group("cells")
def cells() -> None:
    """Find and measure nuclei, and classify an image by their vote."""


@cells.command("measure")
@_add_image_options
@print_result
def measure_nuclei(overlay_path: Path | None, csv: Path | None, **arguments: Any) -> CommandResult:
    """Measure each nucleus of IMAGE, and their spatial arrangement."""
    nuclei = _find_nuclei(**arguments)
    if overlay_path:
        nuclei.save_overlay(overlay_path)
    if csv:
        nuclei.to_csv(csv)
    medians, field = nuclei.compute_medians(), nuclei.field()
    lines = [f"Nuclei: {len(nuclei):,}."]
    for title, values in (("median nucleus", medians), ("field, in µm", field)):
        rows = [(name, f"{value:.4g}") for name, value in values.items() if value is not None]
        lines += ["", *format_table((title, ""), rows)] if rows else []
    document = {"nuclei": len(nuclei), "mpp": nuclei.mpp, "medians": medians, "field": field}
    return CommandResult(document, lines)


@cells.command("add")
@options.archive
@options.paths
@options.metadata
@options.directory_option("--masks", help="Masks of the nuclei: NAME.png for each image.")
@_region_option
@options.mpp
@options.wait
@print_result
def add_nuclei(archive: Path, paths: tuple[Path, ...], **arguments: Any) -> CommandResult:
    """Index the nuclei of labelled images, in an archive that holds only nuclei."""
    from slidekin.applications.cells import add_cells
    from slidekin.archive.settings import discard_new_archive_on_error

    with discard_new_archive_on_error(archive), show_progress() as progress:
        result = add_cells(archive, paths, progress=progress, **arguments)
    sources = slidekin.Archive.open(archive).sources()
    if result.added and (unscaled_count := sum(source.mpp is None for source in sources)):
        _report_assumed_mpp(f"{format_count(unscaled_count, 'source')} in the archive")
    return report_added(result, arguments["metadata"], f"nuclei: {result.tiles:,}", "nuclei")


@cells.command("classify")
@options.archive
@_add_image_options
@click.option(
    "--vote", default="label", show_default=True, metavar="COLUMN", help="The column to infer."
)
@click.option("-k", default=15, show_default=True, help="The number of neighbours per nucleus.")
@click.option("--index", metavar="NAME", help="The index; see `methods`. The review uses ksh.")
@click.option("--bits", type=int, help="The code length of a hashing method, in bits.")
@options.where
@click.option(
    "--leave-out", metavar="COLUMN", help="Exclude sources with the image's value in COLUMN."
)
@print_result
def classify_image(
    archive: Path, vote: str, overlay_path: Path | None, csv: Path | None, **arguments: Any
) -> CommandResult:
    """Classify each nucleus of IMAGE by its neighbours, and IMAGE by the vote of its nuclei."""
    from slidekin.applications import cells

    opened_archive = slidekin.Archive.open(archive)
    opened_archive.get_column(vote)  # Raises for an unknown column before segmentation.
    image_options = {name: arguments.pop(name) for name in ("image", "region", "mask", "mpp")}
    if stored := opened_archive.find_source(image_options["image"]):
        image_options["mpp"] = stored.mpp if image_options["mpp"] is None else image_options["mpp"]
    nuclei = _find_nuclei(**image_options)
    with show_progress() as progress:
        verdict = cells.classify(opened_archive, nuclei, vote, progress=progress, **arguments)
    if overlay_path:
        verdict.save_picture(overlay_path)
    if csv:
        verdict.to_csv(csv)
    votes = [asdict(tally) for tally in verdict.tallies]
    rows = ((tally.value, f"{tally.share:.0%}", tally.nuclei) for tally in verdict.tallies)
    document = {"label": verdict.label, "nuclei": len(nuclei), "mpp": nuclei.mpp, "vote": votes}
    return CommandResult(document, format_table((vote, "share", "nuclei"), rows))


def _find_nuclei(image: Path, **arguments: Any) -> Nuclei:
    from slidekin.applications.cells import find_nuclei

    with show_progress() as progress:
        nuclei = find_nuclei(image, progress=progress, **arguments)
    if nuclei.mpp is None:
        _report_assumed_mpp(str(image))
    return nuclei


def _report_assumed_mpp(description: str) -> None:
    from slidekin.applications.cells.nuclei import ASSUMED_MPP

    print_message(
        f"No pixel size is known for {description}, so {ASSUMED_MPP} µm is assumed; "
        "set it with --mpp."
    )


COMMANDS = [cells]
