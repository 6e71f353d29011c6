"""Commands that search an archive, grade hits and fit indexes."""

from dataclasses import asdict
from getpass import getuser
from pathlib import Path
from typing import Any

import click

import slidekin
from slidekin.cli import options
from slidekin.cli.output import (
    CommandResult,
    format_count,
    format_table,
    print_result,
    report_warnings,
)
from slidekin.cli.queries import add_query_options, open_query

_SEARCH_OPTIONS = "k", "where", "by", "per_source", "leave_out", "index", "rerank", "judge", "text"
_IMAGE_QUERY_OPTIONS = (
    "slice",
    "case",
    "query",
    "tile",
    "region",
    "annotation",
    "annotation_name",
    "mpp",
)


@click.command("search")
@add_query_options
@click.option(
    "--text", metavar="WORDS", help="Words to search for in the sources' names and metadata."
)
@click.option("-k", default=10, show_default=True, help="The number of hits.")
@options.where
@click.option(
    "--by",
    default="tile",
    show_default=True,
    metavar="UNIT",
    help="The unit to rank: tile, source, or the cases of a metadata column such as `patient`.",
)
@click.option(
    "--per-source",
    type=int,
    metavar="N",
    help="Return at most N hits per source. [default: no limit]",
)
@click.option(
    "--leave-out",
    metavar="COLUMN",
    help="Exclude sources with the query's value in COLUMN, such as `patient` or `source`.",
)
@click.option("--vote", metavar="COLUMN", help="Print the hits' weighted vote on COLUMN.")
@click.option(
    "--index", metavar="NAME", help="The index; see `methods`. [default: by the archive's size]"
)
@click.option(
    "--rerank",
    metavar="NAME",
    help="The reranker; see `methods`. [default with --text: text_fused]",
)
@click.option(
    "--judge",
    metavar="NAME",
    help="The judge whose marks `--rerank feedback` uses. [default: all judges]",
)
@options.file_option("--report", help="Write an HTML report of the hits.")
@options.file_option("--csv", help="Write the hits as CSV.")
@options.directory_option("--geojson", help="Write the hits as one QuPath GeoJSON file per slide.")
@print_result
def search_archive(
    vote: str | None, report: Path | None, csv: Path | None, geojson: Path | None, **arguments: Any
) -> CommandResult:
    """Find tissue similar to an image, a region or a whole slide.

    QUERY is a file, or the name of a source in ARCHIVE. It is optional with --text.
    """
    search_options = {name: arguments.pop(name) for name in _SEARCH_OPTIONS}
    if search_options["text"] is not None and all(
        arguments[name] in (None, ()) for name in _IMAGE_QUERY_OPTIONS
    ):
        hits = slidekin.Archive.open(arguments["archive"]).search(
            encoder=arguments["encoder"], **search_options
        )
    else:
        archive, query = open_query(**arguments, rerank=search_options["rerank"])
        hits = archive.search(query, **search_options)
    document: dict[str, object] = {"hits": [asdict(hit) for hit in hits]}
    document["warnings"] = report_warnings(hits.warnings)
    rows = ((hit.rank, f"{hit.distance:.4g}", hit.source, hit.location, hit.id) for hit in hits)
    header = "rank", "distance", "source", "region", "id"
    lines = list(format_table(header, rows)) if hits else ["No hits."]
    if vote:
        votes = hits.vote(vote)
        document["vote"] = [asdict(tally) for tally in votes]
        lines += [
            "",
            *format_table(
                (vote, "share", "hits"),
                ((tally.value, f"{tally.share:.0%}", tally.hits) for tally in votes),
            ),
        ]
    if report:
        hits.report(report, vote)
    if csv:
        hits.to_csv(csv)
    if geojson:
        document["geojson"] = hits.to_geojson(geojson)
    return CommandResult(document, lines)


@click.command("mark")
@add_query_options
@click.option(
    "--relevant", multiple=True, type=int, metavar="ID", help="Mark a hit as relevant (grade 2)."
)
@click.option(
    "--partly",
    multiple=True,
    type=int,
    metavar="ID",
    help="Mark a hit as partly relevant (grade 1).",
)
@click.option(
    "--not",
    "not_",
    multiple=True,
    type=int,
    metavar="ID",
    help="Mark a hit as not relevant (grade 0).",
)
@click.option("--clear", multiple=True, type=int, metavar="ID", help="Delete a hit's mark.")
@click.option(
    "--judge", default=getuser, metavar="NAME", help="The judge's name. [default: your login name]"
)
@print_result
def mark_hits(judge: str, **arguments: Any) -> CommandResult:
    """Grade a query's hits, for `search --rerank feedback`.

    Specify the query as for `search`, and each hit by its id. The grade options are repeatable.
    """
    grades: dict[int, int | None] = {}
    for option, grade in {"relevant": 2, "partly": 1, "not_": 0, "clear": None}.items():
        for tile_id in arguments.pop(option):
            if grades.setdefault(tile_id, grade) != grade:
                raise click.UsageError(f"the hit {tile_id} is given two grades")
    if not grades:
        raise click.UsageError("give at least one of --relevant, --partly, --not and --clear")
    archive, query = open_query(**arguments)
    for tile_id, grade in grades.items():
        archive.mark(query, tile_id, grade, judge)
    marks = archive.marks(query, judge)
    summary = f"{judge} has {format_count(len(marks), 'mark')} on this query."
    return CommandResult({"marks": [asdict(mark) for mark in marks]}, [summary])


@click.command("heatmap")
@add_query_options
@click.option(
    "--on",
    "source",
    required=True,
    metavar="SOURCE",
    help="The source whose tiles are compared with the query.",
)
@options.file_option("--geojson", required=True, help="The output file.")
@click.option("--index", metavar="NAME", help="The index; see `methods`. [default: exact]")
@print_result
def write_heatmap(source: str, geojson: Path, index: str | None, **arguments: Any) -> CommandResult:
    """Write the similarity of each tile of a source to a query, as QuPath GeoJSON."""
    archive, query = open_query(**arguments)
    result = archive.heatmap(query, source, index)
    result.to_geojson(geojson)
    document = {"source": result.source, "tiles": len(result.ids), "geojson": geojson}
    document["warnings"] = report_warnings(query.warnings)
    return CommandResult(document, [f"Wrote {format_count(len(result.ids), 'tile')} to {geojson}."])


@click.command("index")
@options.archive
@click.argument("method")
@click.option("--bits", type=int, help="The code length of a hashing method, in bits.")
@click.option(
    "--target", metavar="COLUMN", help="The metadata column of labels, for a supervised method."
)
@options.method_settings
@options.feature_set
@options.wait
@print_result
def fit_index(
    archive: Path, method: str, wait: float, settings: dict[str, Any], **arguments: Any
) -> CommandResult:
    """Fit the index METHOD on the stored features. Later changes to ARCHIVE update it."""
    slidekin.Archive.open(archive, wait=wait).index(method, **arguments | settings)
    return CommandResult({"index": method}, [f"Search with --index {method}."])


@click.command("methods")
@print_result
def list_methods() -> CommandResult:
    """List the encoders, indexes and other methods by name."""
    from slidekin.archive.methods import list_methods

    groups = list_methods()
    document = {
        kind: [{"name": name, "summary": summary} for name, summary in group.items()]
        for kind, group in groups.items()
    }
    rows = ((kind, *method) for kind, group in groups.items() for method in group.items())
    return CommandResult(document, format_table(("kind", "name", "summary"), rows))


COMMANDS = [search_archive, mark_hits, write_heatmap, fit_index, list_methods]
