"""Slide-to-features throughput against LazySlide and TIAToolbox (see `make peers`).

    python benchmarks/slides.py [1000] [256]

slidekin is timed over a complete, warm `Archive.add`. The peers process a corner of the slide.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from common import ROOT, create_stitched_slide, print_table
from slidekin import Archive
from slidekin.encoders.registry import load_encoder

SLIDE_SIZES_PX = {1000: 32_768, 256: 20_480}
"""The slide size for each tile size."""
PEER_TILE_COUNT = 144
ENCODERS = "densenet121", "densenet121@int8", "texture"


def measure_slidekin(slide: Path, tile_px: int, encoder: str) -> float:
    load_encoder(encoder)
    with tempfile.TemporaryDirectory() as directory:
        added = Archive.create(directory, encoder, tile_px=tile_px).add(slide)
    return added.tiles / added.seconds


def measure_peer(toolkit: str, slide: Path, tile_px: int, mode: str) -> float:
    python, script = ROOT / ".peers" / toolkit / "bin/python", ROOT / "benchmarks/slide_peer.py"
    command = [python, script, toolkit, slide, str(tile_px), str(PEER_TILE_COUNT), mode]
    return float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1])


if __name__ == "__main__":
    rows = []
    for tile_px in map(int, sys.argv[1:] or SLIDE_SIZES_PX):
        slide = create_stitched_slide(SLIDE_SIZES_PX[tile_px])
        speeds = [measure_slidekin(slide, tile_px, encoder) for encoder in ENCODERS]
        for mode in ("stock", "tuned"):
            peer_speeds = [
                measure_peer(toolkit, slide, tile_px, mode)
                for toolkit in ("lazyslide", "tiatoolbox")
            ]
            ratios = [f"{speed:.0f} ({speed / max(peer_speeds):.1f}×)" for speed in speeds]
            rows.append([tile_px, mode, *(f"{speed:.1f}" for speed in peer_speeds), *ratios])
    print_table(["Tile, px", "Peers", "LazySlide", "TIAToolbox", *ENCODERS], rows)
