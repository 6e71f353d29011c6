"""Millions of real features, from overlapping windows on feature maps of `texture`.

A view is a random square of an atlas slide, downsampled 3.1 to 4.4 times, rotated or flipped, with
a random stain gain per channel. The network's backbone runs once per view. Each 64 px window then
yields the `texture` statistics of its part of the feature maps. Background windows are dropped.

Stored views lie in the left 3,400 px of each slide. Queries come from the strip to their right, and
out-of-distribution queries from the MoNuSeg fields, which are from other laboratories.
"""

from collections.abc import Iterator
from functools import cache
from itertools import count

import numpy as np
from PIL import Image

from common import DATA_DIRECTORY, WORK_DIRECTORY

_CHUNK_ROWS, _VIEWS_PER_CHUNK = 500_000, 100
_VIEW_PX, _CELL_PX, _WINDOW_CELLS = 768, 8, 8
_STORED_PX, _SLIDE_PX = 3400, 4000
_MIN_SQUARE_PX = 2400
_MIN_TISSUE_FRACTION = 0.3


def generate_views(
    first_index: int = 0, stride_cells: int = 2, channel_stride: int = 1
) -> Iterator[np.ndarray]:
    """Yield each view's features indefinitely, from every ``channel_stride``-th feature map."""
    for index in count(first_index):
        rng = np.random.default_rng([0, index])
        size_px = int(rng.integers(_MIN_SQUARE_PX, _STORED_PX))
        x, y = rng.integers(_STORED_PX - size_px), rng.integers(_SLIDE_PX - size_px)
        image = _resize_box(
            _read_slides()[index % len(_read_slides())], (x, y, x + size_px, y + size_px), size_px
        )
        yield _encode_windows(image, rng, stride_cells, channel_stride)


def load_views(min_row_count: int) -> list[np.ndarray]:
    """Return one cached, memory-mapped array per view, with at least ``min_row_count`` rows."""
    directory = WORK_DIRECTORY / "windows"
    directory.mkdir(parents=True, exist_ok=True)
    views, row_count = [], 0
    while row_count < min_row_count:
        path = directory / f"{len(views):04}.npy"
        if not path.exists():
            np.save(directory / "temporary.npy", next(generate_views(len(views))))
            (directory / "temporary.npy").rename(path)
        views.append(np.load(path, mmap_mode="r"))
        row_count += len(views[-1])
    return views


def generate_short_chunks(chunk_count: int) -> Iterator[np.ndarray]:
    """Yield chunks of 500,000 rows, with a window at every cell and every fourth channel."""
    for index in range(chunk_count):
        path = WORK_DIRECTORY / f"windows-short-{index}.npy"
        if not path.exists():
            views = []
            view_iterator = generate_views(
                _VIEWS_PER_CHUNK * index, stride_cells=1, channel_stride=4
            )
            while sum(map(len, views)) < _CHUNK_ROWS:
                views.append(next(view_iterator))
            np.save(WORK_DIRECTORY / "temporary.npy", np.concatenate(views)[:_CHUNK_ROWS])
            (WORK_DIRECTORY / "temporary.npy").rename(path)
        yield np.load(path, mmap_mode="r")


def load_short_queries(query_count: int) -> np.ndarray:
    halves = load_queries(query_count=query_count).reshape(query_count, 2, -1)[..., ::4]
    return (halves / np.linalg.norm(halves, axis=2, keepdims=True) * 0.5**0.5).reshape(
        query_count, -1
    )


def load_queries(out_of_distribution: bool = False, query_count: int = 2000) -> np.ndarray:
    path = WORK_DIRECTORY / f"windows-{'foreign' if out_of_distribution else 'held-out'}.npy"
    if not path.exists():
        rng = np.random.default_rng([1, out_of_distribution])
        if out_of_distribution:
            files = sorted((DATA_DIRECTORY / "monuseg").rglob("*.jpg"))
            parts = [(Image.open(file).reduce(2), (0, 0, 1000, 1000)) for file in files]
        else:
            parts = [(slide, (_STORED_PX, 0, _SLIDE_PX, _SLIDE_PX)) for slide in _read_slides()]
        sizes_px = rng.integers(_MIN_SQUARE_PX, _STORED_PX, len(parts))
        images = [
            _resize_box(*part, size_px) for part, size_px in zip(parts, sizes_px, strict=True)
        ]
        features = np.concatenate([_encode_windows(image, rng, 2) for image in images])
        WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
        np.save(path, rng.permutation(features))
    return np.load(path)[:query_count]


@cache
def _read_slides() -> list[Image.Image]:
    """Return the centre of each slide, at half resolution."""
    from slidekin.core.types import Region
    from slidekin.readers.slide import Slide

    images = []
    for path in sorted((DATA_DIRECTORY / "atlas-slides/slides").glob("*.tif")):
        with Slide.open(path) as slide:
            corner = (slide.width - _SLIDE_PX) // 2, (slide.height - _SLIDE_PX) // 2
            pixels = slide.read(Region(*corner, _SLIDE_PX, _SLIDE_PX), *(_SLIDE_PX // 2,) * 2)
        images.append(Image.fromarray(pixels))
    return images


def _resize_box(half_size_image: Image.Image, box: tuple[int, ...], size_px: int) -> np.ndarray:
    """Resize the full-resolution ``box`` so that ``size_px`` pixels span one view."""
    size = [(box[i + 2] - box[i]) * _VIEW_PX // size_px // _CELL_PX * _CELL_PX for i in (0, 1)]
    return np.asarray(
        half_size_image.resize(size, Image.Resampling.BILINEAR, [edge / 2 for edge in box])
    )


def _encode_windows(
    image: np.ndarray, rng: np.random.Generator, stride_cells: int, channel_stride: int = 1
) -> np.ndarray:
    import torch
    from torch.nn.functional import avg_pool2d, normalize

    def pool_windows(maps: torch.Tensor) -> torch.Tensor:
        row_means = avg_pool2d(maps, (1, _WINDOW_CELLS), (1, stride_cells))
        pooled = avg_pool2d(row_means, (_WINDOW_CELLS, 1), (stride_cells, 1))
        return pooled[0].permute(1, 2, 0).flatten(0, 1)

    image = np.rot90(image, rng.integers(4))[:: rng.choice([1, -1])]
    pixels = torch.from_numpy(image.copy()).permute(2, 0, 1)[None]
    stained = (pixels.amin(1, keepdim=True) < 215).float()
    is_tissue = pool_windows(avg_pool2d(stained, _CELL_PX))[:, 0] >= _MIN_TISSUE_FRACTION
    stain_gains = torch.from_numpy(rng.uniform(0.85, 1.15, (1, 3, 1, 1))).float()
    network, backbone = _load_backbone()
    with torch.inference_mode():
        normalized = (255 * (pixels / 255) ** stain_gains - network.mean) / network.std
        maps = backbone(normalized.to(torch.bfloat16, memory_format=torch.channels_last))
        maps = maps[:, ::channel_stride].to(torch.float32, memory_format=torch.channels_last)
        mean, mean_square = pool_windows(maps)[is_tissue], pool_windows(maps.square_())[is_tissue]
        halves = torch.stack([mean, (mean_square - mean**2).clamp(min=0).sqrt()], 1).pow(1 / 3)
        return (normalize(halves, dim=2).flatten(1) * 0.5**0.5).numpy()


@cache
def _load_backbone() -> tuple:
    import torch

    from slidekin.encoders.networks import TEXTURE
    from slidekin.encoders.torch_runner import TileNetwork

    network = TileNetwork(TEXTURE)
    layers = network.model.features
    backbone = torch.nn.Sequential(
        *(layers.conv0, layers.norm0, layers.pool0),
        *(layers.denseblock1, layers.transition1, layers.denseblock2, layers.transition2.norm),
    )
    return network, backbone.to(dtype=torch.bfloat16, memory_format=torch.channels_last)
