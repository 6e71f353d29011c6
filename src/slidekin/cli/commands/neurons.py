"""Commands that measure and classify neurons in SWC files."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import slidekin
from slidekin.cli import options
from slidekin.cli.output import (
    EXIT_PARTIAL_FAILURE,
    CommandResult,
    format_table,
    print_result,
    report_failures,
    show_progress,
)

if TYPE_CHECKING:
    from slidekin.applications.neurons import NeuronMeasurements, NeuronPredictions

_TABLE_COLUMNS = "length", "forks", "tips", "height", "width", "depth", "max_branch_order"

_csv_option = options.file_option("--csv", help="Write a CSV row for each neuron.")


@click.group("neurons")
def neurons() -> None:
    """Measure neurons in SWC files, and infer their type.

    `add`, `search`, `index` and `evaluate` accept SWC files like images.
    """


@neurons.command("measure")
@options.paths
@_csv_option
@print_result
def measure_neurons(paths: tuple[Path, ...], csv: Path | None) -> CommandResult:
    """Compute morphometrics and moments. The table is a subset of what --csv and --json write."""
    from slidekin.applications.neurons import measure_files

    with show_progress() as progress:
        result = measure_files(paths, progress)
    rows = (
        (Path(path).name, *(f"{measures[name]:.6g}" for name in _TABLE_COLUMNS))
        for path, measures in result.neurons.items()
    )
    return _report_neurons(result, "measures", csv, format_table(("neuron", *_TABLE_COLUMNS), rows))


@neurons.command("infer")
@options.archive
@options.paths
@click.option(
    "--vote",
    "columns",
    multiple=True,
    default=["label"],
    show_default=True,
    metavar="COLUMN",
    help="A metadata column to infer, such as type or region. Repeatable.",
)
@click.option("-k", default=5, show_default=True, help="The number of voting neighbours.")
@click.option(
    "--index", metavar="NAME", help="The index; see `methods`. [default: by the archive's size]"
)
@options.where
@click.option(
    "--leave-out", metavar="COLUMN", help="Exclude neurons with the query's value in COLUMN."
)
@_csv_option
@print_result
def infer_properties(
    archive: Path, paths: tuple[Path, ...], csv: Path | None, **arguments: Any
) -> CommandResult:
    """Infer each neuron's properties from its nearest neighbours in ARCHIVE."""
    from slidekin.applications import neurons

    with show_progress() as progress:
        result = neurons.infer(
            slidekin.Archive.open(archive), paths, progress=progress, **arguments
        )
    rows = (
        (Path(path).name, *(f"{v.value} ({v.share:.0%})" if v else "-" for v in votes.values()))
        for path, votes in result.neurons.items()
    )
    return _report_neurons(result, "votes", csv, format_table(("neuron", *result.columns), rows))


def _report_neurons(
    result: NeuronMeasurements | NeuronPredictions, key: str, csv: Path | None, lines: Iterable[str]
) -> CommandResult:
    report_failures(result.failed)
    if csv:
        result.to_csv(csv)
    fields = asdict(result)
    entries = [{"path": path, key: values} for path, values in fields["neurons"].items()]
    document = {"neurons": entries, "failed": fields["failed"]}
    return CommandResult(document, lines, EXIT_PARTIAL_FAILURE if result.failed else 0)


COMMANDS = [neurons]
