"""The options that specify a query, for the commands that take one."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import slidekin
from slidekin.cli import options
from slidekin.cli.output import print_message

if TYPE_CHECKING:
    from slidekin.archive.search.query import Query

add_query_options = options.combine_parameters(
    options.archive,
    click.argument("query", required=False),
    click.option(
        "--region", metavar="X,Y,W,H", help="A box on the query, in full-resolution pixels."
    ),
    click.option(
        "--slice",
        type=int,
        metavar="N",
        help="The index of a volume's slice, from 0. [default: all]",
    ),
    options.file_option("--annotation", help="A QuPath GeoJSON file of annotations on QUERY."),
    click.option(
        "--named",
        "annotation_name",
        metavar="NAME",
        help="Use only the annotations with this name or class.",
    ),
    click.option(
        "--tile",
        type=int,
        multiple=True,
        metavar="ID",
        help="The id of a stored tile, instead of QUERY. Repeatable.",
    ),
    click.option(
        "--case",
        multiple=True,
        metavar="COLUMN=VALUE",
        help="Query with all stored sources that have this value, instead of QUERY.",
    ),
    click.option("--mpp", type=float, help="Microns per pixel of QUERY. [default: the file's]"),
    options.feature_set,
    options.device,
    options.scheduler,
)
"""Adds ARCHIVE, QUERY and their options, which the command passes to ``open_query``."""


def open_query(
    archive: Path,
    query: str | None,
    region: str | None,
    slice: int | None,
    annotation: Path | None,
    annotation_name: str | None,
    tile: tuple[int, ...],
    case: tuple[str, ...],
    mpp: float | None,
    encoder: str | None,
    device: str,
    scheduler: str | None,
    rerank: str | None = None,
) -> tuple[slidekin.Archive, Query]:
    """Validate the query options, open ``archive`` and return it with the query."""
    if sum(value is not None for value in (query, tile or None, case or None)) != 1:
        raise click.UsageError("give one of QUERY, --tile and --case")
    if sum(value is not None for value in (region, annotation, tile or None, case or None)) > 1:
        raise click.UsageError("give only one of --region, --annotation, --tile and --case")
    if slice is not None and (query is None or annotation):
        raise click.UsageError("--slice requires QUERY, alone or with --region")
    if annotation_name is not None and annotation is None:
        raise click.UsageError("--named needs --annotation")
    box = None if region is None else slidekin.Region.from_values(region.split(","))
    opened_archive = slidekin.Archive.open(archive, device=device, scheduler=scheduler)
    if case:
        return opened_archive, opened_archive.query_case(case, encoder=encoder)
    if query is None:
        return opened_archive, opened_archive.query_tile(tile, encoder=encoder)
    query_settings: dict[str, Any] = {"mpp": mpp, "encoder": encoder, "rerank": rerank}
    if annotation:
        return opened_archive, opened_archive.query_annotation(
            query, annotation, annotation_name, **query_settings
        )
    image_query = opened_archive.query(query, box, slice=slice, **query_settings)
    if box and slice is None and image_query.slice is not None:
        print_message(f"The region is on slice {image_query.slice}; --slice chooses another.")
    return opened_archive, image_query
