"""The ``evaluate`` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from slidekin.cli import options
from slidekin.cli.output import (
    CommandResult,
    format_count,
    format_table,
    print_message,
    print_result,
    show_progress,
)


@click.command("evaluate")
@click.argument("table_path", metavar="TABLE", type=options.PATH, required=False)
@click.option(
    "--encoder", metavar="NAME", help="The encoder; see `methods`. [default: by the kind of image]"
)
@click.option(
    "--metric", help="The distance: l1, l2, cosine, centred or hamming. [default: the encoder's]"
)
@click.option("--index", metavar="METHOD", help="The index; see `methods`. [default: exact]")
@click.option("--bits", type=int, help="The code length of a hashing method.")
@options.method_settings
@click.option(
    "--target", metavar="COLUMN", help="The column of labels to predict. [default: label]"
)
@click.option(
    "--leave-out",
    metavar="COLUMN",
    help="Make every row a query against the rows that differ from it in this column.",
)
@click.option(
    "--where",
    multiple=True,
    metavar="COLUMN=VALUE",
    help="Select rows by value; also COLUMN!=VALUE.",
)
@click.option(
    "-k", "ks", type=int, multiple=True, help="Score the top k hits. [default: 1, 3, 5, 10]"
)
@click.option("--depth", type=int, metavar="N", help="Limit each ranking to N hits. [default: all]")
@options.file_option(
    "--qrels",
    multiple=True,
    help="One judge's grades, as TREC qrels, instead of labels. Repeat for each judge.",
)
@click.option("--min-grade", type=int, metavar="N", help="Minimum relevant grade. [default: 1]")
@options.file_option("--run", help="Score this TREC run instead of searching.")
@options.file_option("--write-run", help="Write the rankings as a TREC run.")
@options.file_option("--write-qrels", help="Write the relevance grades as TREC qrels.")
@options.file_option("--report", help="Write an HTML report.")
@options.device
@print_result
def evaluate_retrieval(
    table_path: Path | None, settings: dict[str, Any], **arguments: Any
) -> CommandResult:
    """Measure how accurately search retrieves rows with the query's label.

    TABLE has the columns path, label and split (index, query or all), and may have a box:
    x, y, width and height.
    """
    from slidekin.evaluation import tables

    if reserved := settings.keys() & {*arguments, "table", "progress"} - {"bits"}:
        raise click.BadParameter(
            f"{min(reserved)} is not an option of an index", param_hint="--set"
        )
    provided = {name: value for name, value in arguments.items() if value not in (None, ())}
    with show_progress() as progress:
        scores = tables.evaluate(table_path, progress=progress, **provided | settings)
    for message in scores.notes:
        print_message(message)
    document = scores.to_dict()
    return CommandResult(document, _format_scores(document))


def _format_scores(document: dict[str, Any]) -> Iterator[str]:
    yield f"Queries: {document['queries']:,}, against {format_count(document['indexed'], 'item')}."
    rows = (
        (name, f"{document[name]:.4f}", f"{low:.3f} to {high:.3f}")
        for name, (low, high) in document["intervals"].items()
    )
    yield from format_table(("measure", "value", "95% interval"), rows)
    if (ranks := document["first_relevant_rank"])["queries"]:
        yield f"First relevant hit: mean rank {ranks['mean']:.1f}, median {ranks['median']:g}."
    if "index_seconds" in document:
        yield (
            f"Indexing took {document['index_seconds']:.3g} s and a query "
            f"{1000 * document['query_seconds']:.3g} ms. The index stores "
            f"{document['bytes_per_tile']:,.0f} bytes per tile."
        )
    for agreement in document["agreement"]:
        kappa = "undefined" if agreement["kappa"] is None else f"{agreement['kappa']:.2f}"
        judges = " and ".join(agreement["judges"])
        yield f"{judges} share {format_count(agreement['pairs'], 'pair')}; kappa {kappa}."


COMMANDS = [evaluate_retrieval]
