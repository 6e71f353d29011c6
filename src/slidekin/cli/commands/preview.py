"""Commands that write a tiling preview and a demonstration report."""

from pathlib import Path
from typing import Any

import click

import slidekin
from slidekin.cli import options
from slidekin.cli.output import CommandResult, format_count, print_result, show_progress


@click.command("tiles")
@click.argument("slide", type=options.PATH)
@click.option("-o", "--output", type=options.PATH, help="The output PNG. [default: NAME.tiles.png]")
@options.add_tiling_options
@options.mpp
@print_result
def preview_tiles(
    slide: Path, output: Path | None, mpp: float | None, **tiling: Any
) -> CommandResult:
    """Draw the tissue mask and the tiles on a slide's thumbnail."""
    from slidekin.archive.preview import save_preview
    from slidekin.archive.settings import RequestedSettings
    from slidekin.core.types import Tiling

    output = output or Path(f"{slide.stem}.tiles.png")
    result = save_preview(slide, output, RequestedSettings(**tiling).merge_tiling(Tiling()), mpp)
    tissue_fraction = float(result.mask.mean())
    document = {
        "picture": output,
        "tissue": tissue_fraction,
        "tile_px": result.tile_px,
        "tiles": result.boxes.tolist(),
    }
    tile_summary = f"{format_count(len(result.boxes), 'tile')} of {result.tile_px} px"
    line = f"{tile_summary}; {tissue_fraction:.0%} is tissue."
    return CommandResult(document, [line, f"Open {output}"])


@click.command("demo")
@click.argument("folder", type=options.PATH, default="demo")
@print_result
def run_demo(folder: Path) -> CommandResult:
    """Build a small archive of sample images, search it, and write a report.

    FOLDER is the output directory; the default is `demo`.
    """
    from slidekin.applications.demo import QUERY_FILE_NAME, QUERY_REGION, write_samples

    metadata_path = write_samples(folder / "images")
    archive = slidekin.Archive.create(folder / "archive", exist_ok=True, tile_px=128, mask="none")
    with show_progress() as progress:
        archive.add(folder / "images", metadata=metadata_path, progress=progress)
    report = folder / "hits.html"
    archive.search(folder / "images" / QUERY_FILE_NAME, QUERY_REGION, k=9).report(
        report, vote="subject"
    )
    return CommandResult({"archive": archive.path, "report": report}, [f"Open {report}"])


COMMANDS = [preview_tiles, run_demo]
