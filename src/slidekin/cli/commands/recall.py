"""The command that measures an index's recall against exact search."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import slidekin
from slidekin.cli import options
from slidekin.cli.output import CommandResult, format_count, print_result


@click.command("recall")
@options.archive
@click.option(
    "--index", metavar="NAME", help="The index; see `methods`. [default: the one that search uses]"
)
@click.option("-k", type=int, default=10, show_default=True, help="The k of recall@k.")
@click.option(
    "--queries", type=int, default=500, show_default=True, help="The number of query tiles."
)
@options.where
@click.option(
    "--leave-out", metavar="COLUMN", help="Exclude the sources that share each query's value."
)
@options.feature_set
@print_result
def measure_recall(archive: Path, **arguments: Any) -> CommandResult:
    """Measure the fraction of the exact k nearest tiles that an index returns.

    The queries are stored tiles. They and their adjacent rows are excluded from the search. Recall
    is also reported with each query's source, and its patient, excluded.
    """
    result = slidekin.Archive.open(archive).recall(**arguments)
    lines = [
        f"The {result.index} index finds {result.recall:.1%} (± {result.margin:.1%}) of the "
        f"{result.k} nearest, over {format_count(result.queries, 'tile')}.",
        *(
            f"With the query's {column} left out, it finds {value:.1%}."
            for column, value in result.leave_out_recalls.items()
        ),
        f"A query takes {1e3 * result.seconds:.2f} ms, and {1e3 * result.exact_seconds:.2f} ms "
        "with exact search.",
    ]
    return CommandResult(asdict(result), lines)


COMMANDS = [measure_recall]
