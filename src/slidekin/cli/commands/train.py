"""The ``train`` command."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from slidekin.training.settings import DEFAULT_BASE_ENCODER, DEFAULT_TUNED_FRACTION, METHODS

if TYPE_CHECKING:
    from slidekin.training.tables import TrainingResult

_DEFAULT_EPOCHS = ", ".join(f"{name} {method.default_epochs}" for name, method in METHODS.items())


@click.command("train")
@click.argument("table_path", metavar="TABLE", type=options.PATH)
@click.argument("output_directory", metavar="FOLDER", type=options.PATH)
@click.option(
    "--method",
    type=click.Choice(list(METHODS)),
    default="finetune",
    show_default=True,
    help="The training method.",
)
@click.option(
    "--encoder", metavar="NAME", help=f"The network to fine-tune. [default: {DEFAULT_BASE_ENCODER}]"
)
@click.option(
    "--tuned",
    type=float,
    help=f"The fraction of its parameters to train, counted from the last layer. "
    f"[default: {DEFAULT_TUNED_FRACTION}]",
)
@click.option("--target", metavar="COLUMN", help="The column to predict. [default: label]")
@click.option(
    "--group", metavar="COLUMN", help="Split validation rows by this column. [default: group]"
)
@click.option("--validation", type=float, help="The fraction of rows to hold out. [default: 0.15]")
@click.option(
    "--where", multiple=True, metavar="COLUMN=VALUE", help="A filter on rows; also COLUMN!=VALUE."
)
@click.option("--epochs", type=int, help=f"Epochs per stage. [default: {_DEFAULT_EPOCHS}]")
@click.option(
    "--size-px", type=int, help="The network's input size in pixels. [default: by method]"
)
@click.option("--upright", is_flag=True, help="Disable rotations and flips, as for radiographs.")
@click.option("--seed", type=int, default=0, show_default=True, help="The random seed.")
@options.device
@print_result
def train_encoder(table_path: Path, output_directory: Path, **arguments: Any) -> CommandResult:
    """Train an encoder on your own images, and write it to FOLDER for use with --encoder.

    TABLE has the columns of `evaluate`, but needs only path and, for finetune and cnn, label.
    Rows whose split is query are excluded. Repeat the command to resume an interrupted run.
    """
    from slidekin.training import tables

    provided = {name: value for name, value in arguments.items() if value not in (None, ())}
    with show_progress() as progress:
        result = tables.train(table_path, output_directory, progress=progress, **provided)
    for message in result.notes:
        print_message(message)
    return CommandResult(asdict(result), _format_result(result))


def _format_result(result: TrainingResult) -> Iterator[str]:
    history, group_count = result.history, len(result.validation_groups)
    rows = (
        [f"{value:.4f}" if isinstance(value, float) else value for value in epoch.values()]
        for epoch in history
    )
    yield from format_table([name.replace("_", " ") for name in history[0]], rows)
    yield (
        f"Trained on {format_count(result.training_rows, 'row')}, with "
        f"{format_count(result.validation_rows, 'row')} of "
        f"{format_count(group_count, 'group')} held out. "
        f"Epoch {result.kept_epoch} is kept."
    )
    yield f"The loss is plotted in {result.plot}"
    yield f"Use it with --encoder {result.folder}"


COMMANDS = [train_encoder]
