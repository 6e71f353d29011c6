"""Commands for the Kimia Path24C study."""

from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from slidekin.cli import options
from slidekin.cli.output import (
    CommandResult,
    format_count,
    format_table,
    print_result,
    show_progress,
)

if TYPE_CHECKING:
    from slidekin.evaluation.accuracy import Accuracy

_METRIC_NAMES = ("eta_p", "eta_w", "eta_total")

_table_argument = click.argument("table_path", metavar="TABLE", type=options.PATH)
_output_argument = click.argument("output", type=options.PATH)
_artefacts_option = options.directory_option(
    "--artefacts", help="Masks of the areas to exclude: NAME.png for each slide, white on black."
)


_add_network_options = options.combine_parameters(
    click.option(
        "--network",
        "networks",
        multiple=True,
        default=("densenet121", "inception_v3", "vgg16"),
        show_default=True,
        metavar="NAME",
        help="An encoder to run; may be repeated.",
    ),
    click.option(
        "--input-size",
        type=click.Choice(["own", "1000"]),
        default="own",
        show_default=True,
        help="The network's input size in pixels; own is its native size.",
    ),
    options.device,
)


@click.group("path24")
def path24() -> None:
    """Run the Kimia Path24C study, which identifies the slide of a patch."""


@path24.command("extract")
@_table_argument
@_output_argument
@click.option(
    "--segmenter",
    type=click.Choice(["kmeans", "gmm"]),
    default="gmm",
    show_default=True,
    help="The tissue segmentation method.",
)
@click.option(
    "--overlap", default=0.0, show_default=True, help="Overlap of patches, as a fraction."
)
@click.option(
    "--background", default=0.7, show_default=True, help="Maximum background fraction of a patch."
)
@options.mpp
@_artefacts_option
@print_result
def extract_patches(table_path: Path, output: Path, **arguments: Any) -> CommandResult:
    """Extract patches from slides, in the layout of Path24C.

    TABLE lists test boxes by path, x, y, width and height. OUTPUT is a new or empty directory.
    """
    from slidekin.evaluation import path24 as api

    with show_progress() as progress:
        dataset = api.extract(table_path, output, progress=progress, **arguments)
    rows = ((slide.label, slide.training, slide.test, slide.path.name) for slide in dataset.slides)
    lines = [
        *format_table(("label", "training", "test", "slide"), rows),
        *_describe_resized_boxes(dataset.resized),
    ]
    return CommandResult(asdict(dataset), [*lines, f"Written to {dataset.folder}"])


@path24.command("study")
@_table_argument
@_output_argument
@_add_network_options
@options.mpp
@_artefacts_option
@print_result
def run_study(table_path: Path, output: Path, **arguments: Any) -> CommandResult:
    """Compare the paper's 28 training sets, and write a report.

    TABLE lists test boxes by path, x, y, width and height. OUTPUT is a new or empty directory.
    An interrupted study resumes when the command is run again.
    """
    from slidekin.evaluation import path24 as api

    with show_progress() as progress:
        result = api.study(table_path, output, progress=progress, **arguments)
    rows = (
        (network, method, *_format_percentages(accuracy))
        for (network, method, configuration), accuracy in result.accuracy.items()
        if configuration == api.Configuration()
    )
    lines = [
        "With GMM, no overlap and at most 70% background:",
        *format_table(("network", "method", *_METRIC_NAMES), rows),
        *_describe_resized_boxes(result.resized),
        f"Open {result.report}",
    ]
    return CommandResult(result.to_dict(), lines)


@path24.command("score")
@click.argument("data", type=options.PATH)
@click.argument("test", type=options.PATH, required=False)
@_add_network_options
@print_result
def score_dataset(data: Path, test: Path | None, **arguments: Any) -> CommandResult:
    """Score Path24C or the greyscale Path24, and compare with the paper.

    DATA is the HDF5 file, or the training directory followed by the TEST directory, or a
    directory that contains both.
    """
    from slidekin.evaluation import path24 as api

    with show_progress() as progress:
        result = api.score(data, test, progress=progress, **arguments)
    header = ["network", "method", *(cell for name in _METRIC_NAMES for cell in (name, "paper"))]
    rows = []
    for entry in result.scores:
        pairs = zip(_format_percentages(entry.ours), _format_percentages(entry.paper), strict=True)
        rows.append([entry.network, entry.method, *(cell for pair in pairs for cell in pair)])
    summary = f"Training patches: {result.training:,}. Test patches: {result.queries:,}."
    return CommandResult(asdict(result), [summary, *format_table(header, rows), *result.notes])


def _format_percentages(accuracy: Accuracy | None) -> list[str]:
    return (
        [f"{value:.2%}" for value in astuple(accuracy)] if accuracy else ["-"] * len(_METRIC_NAMES)
    )


def _describe_resized_boxes(box_count: int) -> list[str]:
    row_summary = format_count(box_count, "row")
    message = f"Not 500 µm square: {row_summary}. A square with the same centre was used."
    return [message] if box_count else []


COMMANDS = [path24]
