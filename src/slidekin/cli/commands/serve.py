"""The command that starts the viewer and the HTTP API."""

import os
from pathlib import Path

import click

import slidekin
from slidekin.cli import options
from slidekin.cli.output import CommandResult, print_message, print_result


@click.command("serve")
@options.archive
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help="The TCP port. [default: 8750, or a free port if that is in use]",
)
@click.option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    help="An additional host name to accept, such as a proxy's. Repeatable.",
)
@options.device
@print_result
def start_server(
    archive: Path, host: str, port: int | None, allowed_hosts: tuple[str, ...], device: str
) -> CommandResult:
    """Start the viewer and the HTTP API, and print their URL.

    Unless --host is a loopback address and --allow-host is absent, clients need a token:
    SLIDEKIN_TOKEN, or else a generated one. It is printed as part of the URL.
    """
    opened_archive = slidekin.Archive.open(archive, device=device)

    # Monitoring tools install pydantic plugins, which would see every request and response.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"

    from slidekin.server import startup, viewer
    from slidekin.server.app import create_app
    from slidekin.server.security import Access

    access = Access.from_host(host, os.environ.get("SLIDEKIN_TOKEN"), allowed_hosts)
    app, listener = create_app(opened_archive, access), startup.listen(host, port)
    if not viewer.is_installed():
        print_message(viewer.MISSING_VIEWER_MESSAGE)
    if access.exposed:
        print_message(
            "Traffic is not encrypted; outside a trusted network, use SSH or an HTTPS proxy."
        )
    try:
        opened_archive.warm_up()
    except slidekin.SlidekinError as error:
        print_message(f"Searches may fail: {error}")
    url = startup.format_url(host, listener.getsockname()[1], access.token)
    # This runs after the result has been printed.
    click.get_current_context().call_on_close(lambda: startup.run(app, listener))
    return CommandResult(
        {"url": url}, [f"Serving {opened_archive.path.name} at {url}", "Ctrl+C stops it."]
    )


COMMANDS = [start_server]
