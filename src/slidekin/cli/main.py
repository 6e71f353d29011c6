"""The ``slidekin`` command. Commands import the API only when they run."""

import json
import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import NoReturn

import click

from slidekin import __version__
from slidekin.cli import commands
from slidekin.cli.output import EXIT_ERROR, print_message
from slidekin.cli.repeated_options import StrictGroup
from slidekin.core.errors import SlidekinError

_EXIT_INTERRUPTED = 130


def _load_commands() -> list[click.Command]:
    """Return the ``COMMANDS`` of every module in ``commands``."""
    module_names = [
        module.name for module in iter_modules(commands.__path__, f"{commands.__name__}.")
    ]
    return [command for name in module_names for command in import_module(name).COMMANDS]


@click.group(
    cls=StrictGroup,
    commands=_load_commands(),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="slidekin")
def cli() -> None:
    """Find similar tissue across an archive of whole-slide images.

    Exit status: 0 on success, 1 if some inputs failed, 2 on an error.
    """


def main() -> NoReturn:
    try:
        status = cli(standalone_mode=False, prog_name="slidekin")
    except click.ClickException as error:
        error.show()
        _exit_with_error(error.format_message())
    except (SlidekinError, OSError) as error:
        print_message(f"Error: {error}")
        _exit_with_error(str(error))
    except click.Abort:
        print_message("Interrupted. Completed work is saved; repeat the command to resume.")
        sys.exit(_EXIT_INTERRUPTED)
    sys.exit(status)


def _exit_with_error(message: str) -> NoReturn:
    if "--json" in sys.argv:
        click.echo(json.dumps({"error": message}))
    sys.exit(EXIT_ERROR)
