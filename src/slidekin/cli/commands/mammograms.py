"""Commands for regions of interest on mammograms."""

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
    report_warnings,
    show_progress,
)

_add_query_options = options.combine_parameters(
    options.archive,
    click.argument("film", type=options.PATH),
    click.option("--circle", metavar="X,Y,R", help="A centre and a radius, in pixels of FILM."),
    click.option("--region", metavar="X,Y,W,H", help="A box, instead of --circle."),
    options.where,
    click.option(
        "--leave-out", metavar="COLUMN", help="Exclude regions with the value of FILM in COLUMN."
    ),
    click.option("--index", metavar="NAME", help="The index; see `methods`."),
    options.feature_set,
    options.device,
)


def _parse_query(
    archive: Path, circle: str | None, region: str | None, device: str, **settings: Any
) -> dict[str, Any]:
    """Convert the options to the arguments of ``classify`` and ``segment``."""
    from slidekin.applications.mammograms import circle as create_circle

    if region is not None and circle is None:
        box = slidekin.Region.from_values(region.split(","))
    elif circle is not None and region is None:
        try:
            box = create_circle(*map(float, circle.split(",")))
        except TypeError, ValueError:
            raise click.UsageError("--circle is three numbers: X,Y,R") from None
    else:
        raise click.UsageError("give either --circle or --region")
    return {"archive": slidekin.Archive.open(archive, device=device), "region": box, **settings}


@click.group("mammograms")
def mammograms() -> None:
    """Retrieve regions of mammograms, vote mass or normal, and segment masses."""


@mammograms.command("add")
@options.archive
@click.argument("tables", metavar="TABLE...", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--encoder",
    multiple=True,
    metavar="NAME",
    help="The encoder; see `methods`. `sift` uses the adaptive vocabulary tree. "
    "[default: convergence]",
)
@options.where
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    help="The seed for sampling normal regions. [default: 0]",
)
@options.device
@print_result
def add_mammograms(archive: Path, tables: tuple[Path, ...], **settings: Any) -> CommandResult:
    """Index the regions of interest that each TABLE lists.

    A TABLE has the columns path, label and one of: x, y, radius; x, y, width, height; or mask. For
    a normal mammogram without a region, regions of the masses' sizes are sampled inside the breast.
    """
    from slidekin.applications.mammograms import add_regions

    with show_progress() as progress:
        result = add_regions(archive, tables, progress=progress, **settings)
    report_failures(result.failed)
    for path in result.unplaced:
        print_message(f"Abnormal, but with no region: {path}")
    summary = (
        f"Added {format_count(result.added, 'region')}, {result.drawn} of them drawn at random; "
        f"{len(result.failed)} failed. The archive has {result.masses} of masses and "
        f"{result.normal} of normal tissue."
    )
    if result.calcifications:
        summary += f" It also has {result.calcifications} of calcifications, which do not vote."
    document = asdict(result) | {"warnings": report_warnings(result.warnings)}
    return CommandResult(document, [summary], EXIT_PARTIAL_FAILURE if result.failed else 0)


@mammograms.command("classify")
@_add_query_options
@click.option("-k", default=5, show_default=True, help="The number of voting hits.")
@options.file_option("--report", help="Write an HTML report of the hits.")
@print_result
def classify_region(report: Path | None, **arguments: Any) -> CommandResult:
    """Classify a region of the mammogram FILM as a mass or normal tissue, by a vote of its hits."""
    from slidekin.applications import mammograms as application

    verdict = application.classify(**_parse_query(**arguments))
    if report:
        verdict.report(report)
    hits = verdict.hits
    rows = ((hit.rank, f"{hit.distance:.4g}", hit.metadata["finding"], hit.source) for hit in hits)
    document = {"finding": verdict.finding, "mass_share": verdict.mass_share}
    lines = [
        *format_table(("rank", "distance", "finding", "source"), rows),
        f"{verdict.finding.capitalize()}: masses have {verdict.mass_share:.0%} of the vote.",
    ]
    return CommandResult(document | {"hits": [asdict(hit) for hit in hits]}, lines)


@mammograms.command("segment")
@_add_query_options
@click.option(
    "-k", default=10, show_default=True, help="The number of masses for the priors; may be 0."
)
@options.file_option("--mask", help="Write a PNG mask of the size of FILM.")
@options.file_option("--picture", "overlay_path", help="Write a PNG of the outline.")
@print_result
def segment_mass(mask: Path | None, overlay_path: Path | None, **arguments: Any) -> CommandResult:
    """Segment a mass on the mammogram FILM by a graph cut, with priors from similar masses."""
    from slidekin.applications import mammograms as application

    segmentation = application.segment(**_parse_query(**arguments))
    if mask:
        segmentation.save_mask(mask)
    if overlay_path:
        segmentation.save_overlay(overlay_path)
    document = {
        **segmentation.region._asdict(),
        "area_px": segmentation.area_px,
        "true_outlines": segmentation.true_outlines,
        "hits": [asdict(hit) for hit in segmentation.hits],
    }
    box = ",".join(map(str, segmentation.region))
    lines = [f"The mass covers {segmentation.area_px:,} px, in {box}."]
    if ellipse_count := len(segmentation.hits) - segmentation.true_outlines:
        lines.append(
            f"{ellipse_count} of the {len(segmentation.hits)} retrieved had only a circle or a "
            "box, and no mask, which makes the outline rounder and larger."
        )
    return CommandResult(document, lines)


COMMANDS = [mammograms]
