"""`add` on a GPU, beside a half-precision DataLoader over OpenSlide, and each stage's limit.

    python benchmarks/gpu.py SLIDE [--weights DIRECTORY] [--encoder NAME]... [--device cuda]

SLIDE is a JPEG-tiled TIFF at 0.5 µm/px, such as `common.create_stitched_slide(20_480)`.
DIRECTORY is used as SLIDEKIN_WEIGHTS. With `--device none`, only the reading is measured.
"""

import argparse
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import openslide
import tifffile
import torch
from PIL import Image

from common import measure_seconds, print_table
from slidekin import Archive, Slide
from slidekin.archive.ingest.pipeline import TileReader, encode_batches
from slidekin.archive.ingest.reader_pool import ReaderPool, choose_pool_size
from slidekin.archive.ingest.requests import ReadRequest
from slidekin.core.system import get_cpu_count
from slidekin.core.types import Region, Tiling
from slidekin.encoders.device import TorchEncoder
from slidekin.encoders.registry import load_encoder, parse_network
from slidekin.encoders.torch_runner import TileNetwork
from slidekin.tiling.tile_selection import select_tiles

TILE_PX = 512
PEER_BATCH_SIZE = 128
CHECKED_TILE_COUNT = 128
PASS_COUNT = 8


class NullEncoder:
    batch_tiles = 256

    def __init__(self, size_px):
        self.size_px = size_px

    def encode(self, tiles):
        return np.zeros((len(tiles), 1), np.float32)


class OpenSlideTiles(torch.utils.data.Dataset):
    """Full-resolution regions, resized in the worker and transferred as bytes."""

    def __init__(self, path, boxes, size_px):
        self.path, self.boxes, self.size_px, self.slide = path, boxes.tolist(), size_px, None

    def __len__(self):
        return len(self.boxes)

    def __getitem__(self, index):
        self.slide = self.slide or openslide.OpenSlide(self.path)
        x, y, width, height = self.boxes[index]
        image = self.slide.read_region((x, y), 0, (width, height)).convert("RGB")
        return np.array(image.resize((self.size_px,) * 2, Image.Resampling.BILINEAR))


def measure_rate(run: Callable[[], object], tile_count: int) -> float:
    return tile_count / measure_seconds(run, repeat_count=1)


def create_peer_loader(path, boxes, size_px):
    return torch.utils.data.DataLoader(
        OpenSlideTiles(path, boxes, size_px),
        PEER_BATCH_SIZE,
        num_workers=get_cpu_count(),
        pin_memory=torch.cuda.is_available(),
        persistent_workers=True,
        multiprocessing_context="fork",
    )


def measure_peer(path, boxes, name, device):
    """Time a second pass, which excludes worker start-up and tissue detection."""
    network = TileNetwork(parse_network(name)).to(device, memory_format=torch.channels_last)
    loader = create_peer_loader(path, boxes, network.size_px)

    def encode_all():
        with torch.inference_mode(), torch.autocast(torch.device(device).type, torch.float16):
            return torch.cat([network(b.to(device, non_blocking=True)) for b in loader]).cpu()

    return measure_rate(encode_all, len(boxes))


def measure_readers(slide_directory, boxes, size_px):
    """Read several copies of the slide, so that no decoded tile is found in a reader's cache."""
    encoders, paths = {"null": NullEncoder(size_px)}, sorted(slide_directory.iterdir())
    requests = [ReadRequest(path, boxes, TILE_PX) for path in paths[:PASS_COUNT]]
    with ReaderPool(choose_pool_size("cuda")) as pool:
        reader = TileReader.from_encoders(pool, encoders)
        return measure_rate(
            lambda: list(encode_batches(reader.read_tiles(requests), encoders)),
            len(requests) * len(boxes),
        )


def measure_decoding(path, device):
    """Return tiles of ``TILE_PX`` per second from torchvision, which uses nvJPEG on CUDA."""
    from torchvision.io import decode_jpeg

    with tifffile.TiffFile(path) as file:
        page = file.pages[0]
        segments = file.filehandle.read_segments(
            page.dataoffsets[:1024], page.databytecounts[:1024]
        )
        streams = [torch.frombuffer(bytearray(data), dtype=torch.uint8) for data, _ in segments]
        tile_count = len(streams) * page.tilewidth * page.tilelength // TILE_PX**2
    return measure_rate(lambda: decode_jpeg(streams, device=device)[-1].cpu(), tile_count)


def copy_slide(path, directory, count):
    """Copies differ in a trailing byte sequence, so that each is a source of its own."""
    directory.mkdir()
    for index in range(count):
        with Path(shutil.copy(path, directory / f"{index}.tif")).open("ab") as file:
            file.write(bytes(index))
    return directory


def measure_encoder(path, boxes, name, device, slide_directory):
    encoder = load_encoder(name, device)
    with Slide.open(path) as slide:
        regions = map(Region.from_values, boxes[:CHECKED_TILE_COUNT])
        tiles = np.stack([slide.read_tile(region, TILE_PX, encoder.size_px) for region in regions])
    batch = np.resize(tiles, (8 * encoder.batch_tiles, *tiles.shape[1:]))
    network_rate = measure_rate(lambda: encoder.encode(batch), len(batch))
    archive = Archive.create(slide_directory.with_name(f"{name}-archive"), name, device=device)
    added = archive.add(slide_directory)
    stored = archive.tiles("0.tif").features[: len(tiles)]
    expected = TorchEncoder(parse_network(name), "cpu").encode(tiles)
    cosines = torch.cosine_similarity(torch.tensor(stored), torch.tensor(expected))
    repeated = np.tile(boxes, (PASS_COUNT, 1))
    reader_rate = measure_readers(slide_directory, boxes, encoder.size_px)
    add_rate, peer_rate = added.tiles / added.seconds, measure_peer(path, repeated, name, device)
    rates = (f"{rate:,.0f}" for rate in (reader_rate, network_rate, add_rate, peer_rate))
    return [name, *rates, f"{add_rate / peer_rate:.1f}×", f"{cosines.min():.5f}", added.warnings]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    parser.add_argument("--weights")
    parser.add_argument("--encoder", action="append")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--copies", type=int, default=64, help="slides that `add` is given")
    options = parser.parse_args()
    if options.weights:
        os.environ["SLIDEKIN_WEIGHTS"] = options.weights
    with Slide.open(options.slide) as slide:
        start = time.perf_counter()
        boxes = select_tiles(slide, Tiling(), slide.mpp, TILE_PX).boxes
        detection_rate = len(boxes) / (time.perf_counter() - start)
    print(f"{get_cpu_count()} cores, {len(boxes):,} tiles a slide. All rates are tiles a second.")
    print(f"Tissue detection, on one core: {detection_rate:,.0f}")
    with TemporaryDirectory() as directory:
        slides = copy_slide(options.slide, Path(directory, "slides"), options.copies)
        if options.device == "none":
            loader = create_peer_loader(options.slide, boxes, 128)
            print(f"Readers, at 128 px: {measure_readers(slides, boxes, 128):,.0f}")
            print(f"DataLoader, at 128 px: {measure_rate(lambda: list(loader), len(boxes)):,.0f}")
            return
        decoding_rate = measure_decoding(options.slide, options.device)
        print(f"JPEG decoding on {options.device}: {decoding_rate:,.0f}")
        print_table(
            ["Encoder", "Readers", "Network", "add", "Peer", "Ratio", "Least cosine", "Warnings"],
            (
                measure_encoder(options.slide, boxes, name, options.device, slides)
                for name in options.encoder or ["texture", "densenet121"]
            ),
        )


if __name__ == "__main__":
    main()
