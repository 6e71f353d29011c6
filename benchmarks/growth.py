"""Time every command and method through each interface, at a typical size and 10 times it.

    python benchmarks/growth.py [commands] [encoders] [indexes] [rerankers] [--only NAME]...

Each figure is one run with a new output and an empty feature cache. The Python figure follows a
warm-up run, so it excludes imports and compilation and shows growth that start-up would hide.
"""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click
import httpx
import psutil

import growth_cases
from common import SLIDEKIN_COMMAND, measure_command, print_table
from growth_cases import FIRST_SOURCE_ID, Case, HttpRequests
from growth_commands import COMMANDS
from slidekin import Archive
from slidekin.archive.source_ids import compute_source_id
from slidekin.cli.main import cli
from slidekin.core.system import get_cache_directory
from slidekin.server import startup
from slidekin.server.app import create_app

GROWTH_FACTOR = 10
PARTS = {
    "commands": COMMANDS,
    "encoders": [*growth_cases.list_encoder_cases()],
    "indexes": [*growth_cases.list_index_cases()],
    "rerankers": [*growth_cases.list_reranker_cases()],
}
_NETWORK_CACHE = get_cache_directory("networks")


def list_command_names(group: click.Group) -> Iterator[str]:
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from (f"{name} {subcommand}" for subcommand in list_command_names(command))
        else:
            yield name


@contextmanager
def isolate_case() -> Iterator[Path]:
    """Yield an unused output path, with a cache that holds only the converted networks."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["SLIDEKIN_CACHE"] = directory
        Path(directory, "networks").symlink_to(_NETWORK_CACHE)
        yield Path(directory, "out")


def time_python(function: Callable[[], object]) -> float:
    gc.freeze()  # Otherwise garbage collection traverses the modules that earlier cases loaded.
    started = time.perf_counter()
    result = function()
    assert not getattr(result, "failed", None), result
    return time.perf_counter() - started


def measure_cli(command: str, arguments: Sequence[object]) -> tuple[float, float]:
    command_line = [*SLIDEKIN_COMMAND, *command.split(), *map(str, arguments)]
    if command != "serve":
        return measure_command(*command_line)
    started = time.perf_counter()
    with psutil.Popen(command_line, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().startswith(b"Serving")
            return time.perf_counter() - started, process.memory_info().rss / 1e6
        finally:
            process.terminate()


def time_http(http: HttpRequests) -> float:
    """Time the requests on a new server, warmed up as in ``serve`` and run on a thread."""
    archive, listener = Archive.open(http.archive), startup.listen("127.0.0.1", 0)
    source_id = compute_source_id(archive.get_reader().snapshot.sources[0])
    server = startup.make_server(create_app(archive))
    archive.warm_up()
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
    try:
        with httpx.Client(base_url=url, timeout=300, trust_env=False) as client:
            client.get(f"images/{source_id}").raise_for_status()
            started = time.perf_counter()
            for request in http.requests:
                values = {
                    name: source_id if value is FIRST_SOURCE_ID else value
                    for name, value in request.items()
                }
                payload = {"params" if http.method == "GET" else "json": values}
                response = client.request(http.method, http.route, **payload)
                assert response.is_success, response.text
            return time.perf_counter() - started
    finally:
        server.should_exit = True
        thread.join()


def warm_up_case(case: Case, sizes: Sequence[int]) -> None:
    for size in sizes:
        with isolate_case() as output_path:
            python = case.prepare(size, output_path).python
            if python and size == sizes[0]:
                time_python(python)


def measure_case(case: Case, size: int) -> tuple[float | None, ...]:
    """Return the seconds through the CLI, Python and HTTP, and the CLI's peak RSS in MB."""
    with isolate_case() as output_path:
        invocations = case.prepare(size, output_path)
        python_s = invocations.python and time_python(invocations.python)
        http_s = invocations.http and time_http(invocations.http)
    with isolate_case() as output_path:
        cli_s, peak_mb = measure_cli(case.command, case.prepare(size, output_path).cli)
    return cli_s, python_s, http_s, peak_mb


def format_growth(durations: Sequence[float | None]) -> str:
    if durations[0] is None:
        return ""
    text = " → ".join(
        f"{value:.{1 if value >= 1 else 2 if value >= 0.1 else 3}f}" for value in durations
    )
    if len(durations) == 1:
        return text
    return f"{text} ({durations[1] / durations[0]:.1f})"


def build_row(case: Case, sizes: Sequence[int]) -> list[str]:
    warm_up_case(case, sizes[:1])
    *durations, peaks_mb = zip(*(measure_case(case, size) for size in sizes), strict=True)
    typical_size = f"{sizes[0]:,} {case.unit}" if case.size else "none"
    return [
        f"`{case.name}`",
        typical_size,
        *map(format_growth, durations),
        " → ".join(f"{peak:.0f}" for peak in peaks_mb),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--only", action="append", metavar="NAME", help="a command or a method")
    parser.add_argument("--scale", type=int, default=1, help="multiplies every size")
    parser.add_argument("--prepare", action="store_true", help="only generate the inputs")
    options = parser.parse_args()
    covered = {case.command for cases in PARTS.values() for case in cases}
    if missing := set(list_command_names(cli)) - covered:
        sys.exit(f"growth_commands.py has no case for: {', '.join(sorted(missing))}")
    failed: list[str] = []

    def generate_rows(cases: Sequence[Case]) -> Iterator[list[str]]:
        for case in cases:
            typical_size = (case.size or 1) * options.scale
            sizes = [typical_size, GROWTH_FACTOR * typical_size] if case.size else [typical_size]
            try:
                if options.prepare:
                    warm_up_case(case, sizes)
                else:
                    yield build_row(case, sizes)
            except Exception:  # Report a failed case, and continue with the others.
                traceback.print_exc()
                failed.append(case.name)

    for part in options.parts or PARTS:
        if cases := [case for case in PARTS[part] if case.name in (options.only or [case.name])]:
            header = [
                part.title(),
                "Typical input",
                "CLI, s",
                "Python, s",
                "HTTP, s",
                "CLI, peak MB",
            ]
            print_table(header, generate_rows(cases))
            print()
    if failed:
        sys.exit(f"Failed cases: {', '.join(failed)}")


if __name__ == "__main__":
    main()
