"""Arguments and options that several commands share."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

type Callback = Callable[..., Any]
type Decorator = Callable[[Callback], Callback]

PATH = click.Path(path_type=Path, readable=False)

file_option = partial(click.option, type=PATH, metavar="FILE")
directory_option = partial(click.option, type=PATH, metavar="DIRECTORY")


def combine_parameters(*parameters: Decorator) -> Decorator:
    """Return a decorator that adds the click ``parameters`` to a command, in this order."""

    def decorate(command: Callback) -> Callback:
        for parameter in reversed(parameters):
            command = parameter(command)
        return command

    return decorate


archive = click.argument("archive", type=PATH)
paths = click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
metadata = click.option(
    "--metadata", type=PATH, metavar="TABLE", help="A CSV or xlsx table with a row for each file."
)
device = click.option(
    "--device",
    default="cpu",
    show_default=True,
    help="The device for networks: cpu, cuda, cuda:N or mps.",
)
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="The address of a Dask scheduler, to run on its workers."
)
wait = click.option(
    "--wait",
    type=click.FloatRange(min=0),
    default=0,
    metavar="SECONDS",
    help="The timeout for the archive's write lock. [default: 0]",
)
feature_set = click.option(
    "--encoder", metavar="NAME", help="The feature set to use. [default: the archive's first]"
)
where = click.option(
    "--where",
    multiple=True,
    metavar="COLUMN=VALUE",
    help="A metadata filter; also COLUMN!=VALUE. Repeatable.",
)
mpp = click.option("--mpp", type=float, help="Microns per pixel, for files that record none.")


def _parse_settings(_context: object, _option: object, pairs: tuple[str, ...]) -> dict[str, object]:
    settings = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
        try:
            settings[name.replace("-", "_")] = json.loads(text)
        except ValueError:
            settings[name.replace("-", "_")] = text
    return settings


method_settings = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_parse_settings,
    help="An option of the index method, such as rule=threshold for barcode. Repeatable.",
)


add_tiling_options = combine_parameters(
    click.option("--tile-um", type=float, help="Tile size in microns. [default: 256]"),
    click.option("--tile-px", type=int, help="Tile size in pixels, instead of --tile-um."),
    click.option("--overlap", type=float, help="Tile overlap, from 0 to 0.9. [default: 0]"),
    click.option(
        "--mask",
        metavar="NAME",
        help="The tissue detection method; see `methods`. [default: tissue]",
    ),
    click.option(
        "--kind",
        metavar="KIND",
        help="The kind of image: slide or radiology. [default: detected for each image]",
    ),
)
