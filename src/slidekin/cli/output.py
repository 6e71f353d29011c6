"""Shared output: ``--json``, tables, messages and progress bars."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict, dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from slidekin.archive.ingest.result import AddResult
    from slidekin.core.errors import InputWarning
    from slidekin.core.types import Failure

EXIT_PARTIAL_FAILURE, EXIT_ERROR = 1, 2
_MAX_LISTED_ITEMS = 10
_MAX_PATHS_PER_WARNING = 5
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class CommandResult:
    """A command's JSON ``document``, its human-readable ``lines`` and its exit ``status``."""

    document: Mapping[str, object]
    lines: Iterable[str]
    status: int = 0


def print_result(function: Callable[..., CommandResult]) -> Callable[..., int]:
    """Decorate a command: add ``--json`` and print its result. Other output goes to stderr."""

    @click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
    @wraps(function)
    def run(as_json: bool, **options: object) -> int:
        with redirect_stdout(sys.stderr):
            result = function(**options)
        lines = (
            [json.dumps(result.document, default=str)]
            if as_json
            else map(strip_control_characters, result.lines)
        )
        click.echo("\n".join(lines))
        return result.status

    return run


def strip_control_characters(text: str) -> str:
    """Replace control characters by spaces, so that ``text`` cannot contain terminal escapes."""
    return _CONTROL_CHARACTERS.sub(" ", text)


def print_message(message: str) -> None:
    """Print ``message`` to standard error."""
    click.echo(strip_control_characters(message), err=True)


def format_count(item_count: int, noun: str) -> str:
    return f"{item_count:,} {noun}{'' if item_count == 1 else 's'}"


def report_failures(failures: Iterable[Failure]) -> None:
    for failure in failures:
        print_message(f"Failed: {failure.error}")


def report_items(prefix: str, noun: str, items: Sequence[str]) -> None:
    """Print ``prefix``, the number of ``items`` and the first few, unless there are none."""
    if items:
        listed_items = "; ".join(items[:_MAX_LISTED_ITEMS])
        print_message(f"{prefix} {format_count(len(items), noun)}: {listed_items}")


def report_warnings(warnings: Sequence[InputWarning]) -> list[dict[str, str]]:
    """Print ``warnings`` to standard error, and return them as JSON objects.

    A message that applies to many paths is printed for the first few only.
    """
    paths_by_message = defaultdict(list)
    for path, message in warnings:
        paths_by_message[message].append(path)
    for message, paths in paths_by_message.items():
        for path in paths[:_MAX_PATHS_PER_WARNING]:
            print_message(f"Warning: {path}: {message}")
        if omitted := paths[_MAX_PATHS_PER_WARNING:]:
            print_message(
                f"The same applies to {format_count(len(omitted), 'more file')}; --json lists them."
            )
    return [warning._asdict() for warning in warnings]


def report_added(
    result: AddResult, metadata: Path | None, stored_summary: str, missing_content: str
) -> CommandResult:
    """Print the problems of an ``add`` and return its summary.

    ``stored_summary`` describes what was stored, such as "24 tiles". ``missing_content`` names what
    an empty file lacks, such as "tissue".
    """
    report_failures(result.failed)
    for path in result.empty:
        print_message(f"No {missing_content}: {path}")
    report_items(f"{metadata}: no source matches", "row", result.unmatched)
    summary = (
        f"Added {format_count(result.source_count, 'source')} ({stored_summary}) "
        f"in {result.seconds:.1f} s; "
        f"{len(result.unchanged)} unchanged, {len(result.empty)} empty, "
        f"{len(result.failed)} failed."
    )
    document = asdict(result) | {"warnings": report_warnings(result.warnings)}
    return CommandResult(document, [summary], EXIT_PARTIAL_FAILURE if result.failed else 0)


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    cells = [header, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths, strict=True)).rstrip()


@contextmanager
def show_progress() -> Iterator[Callable[[str, float], None]]:
    """Yield a ``Progress`` callback that draws a bar, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda item_name, fraction: None
        return
    from rich import console, progress

    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left  {task.description}", markup=False),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("scanning inputs", total=1)
        yield lambda item_name, fraction: bar.update(
            task, description=strip_control_characters(item_name), completed=fraction
        )
