"""Stored features compared with a reference pipeline: OpenSlide, Pillow and float32 torch.

python benchmarks/agreement.py
"""

import tempfile

import numpy as np
import openslide
from PIL import Image

from common import DATA_DIRECTORY, print_table
from slidekin import Archive
from slidekin.encoders.device import TorchEncoder
from slidekin.encoders.networks import DENSENET121, TEXTURE

SLIDES = [
    DATA_DIRECTORY / "atlas-slides/slides",
    DATA_DIRECTORY / "slide-formats/cmu-1-small-region.svs",
]
SAMPLE_TILE_COUNT = 300


def measure_agreement(archive: Archive, name: str, reference: TorchEncoder) -> list[object]:
    size = reference.size_px, reference.size_px
    stride = -(-sum(source.tiles for source in archive.sources()) // SAMPLE_TILE_COUNT)
    cosines, self_matches = [], []
    for source in archive.sources():
        stored = archive.tiles(source.name, name)
        with openslide.OpenSlide(source.path) as slide:
            regions = [
                slide.read_region(box[:2], 0, box[2:]) for box in stored.boxes[::stride].tolist()
            ]
        tiles = np.array(
            [region.convert("RGB").resize(size, Image.Resampling.BICUBIC) for region in regions]
        )
        expected, actual = reference.encode(tiles), stored.features[::stride]
        norm_products = np.linalg.norm(expected, axis=1) * np.linalg.norm(actual, axis=1)
        cosines += list((expected * actual).sum(axis=1) / norm_products)
        neighbours = archive.search_features(expected, k=1, encoder=name)
        self_matches += list(neighbours.ids[:, 0] == stored.ids[::stride])
    return [
        len(cosines),
        f"{np.median(cosines):.4f}",
        f"{min(cosines):.4f}",
        f"{np.mean(self_matches):.1%}",
    ]


if __name__ == "__main__":
    networks, rows = {"densenet121": DENSENET121, "texture": TEXTURE}, []
    for tile_px in (1000, 512):
        with tempfile.TemporaryDirectory() as directory:
            archive = Archive.create(directory, list(networks), tile_px=tile_px)
            archive.add(SLIDES)
            for name, network in networks.items():
                rows.append(
                    [name, tile_px, *measure_agreement(archive, name, TorchEncoder(network, "cpu"))]
                )
    print_table(["Encoder", "Tile, px", "Tiles", "Median cosine", "Minimum", "Own row first"], rows)
