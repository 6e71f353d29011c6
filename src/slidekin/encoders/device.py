"""Running a network on a GPU, or on any other torch device."""

import threading

import numpy as np
import torch

from slidekin.core.errors import SlidekinError
from slidekin.core.types import Features, Pixels
from slidekin.encoders.cuda_graph import CudaGraphRunner
from slidekin.encoders.networks import Network
from slidekin.encoders.torch_runner import TileNetwork
from slidekin.encoders.validation import make_validation_tiles, matches_reference

_CUDA_BATCH_PIXELS = 256 * 224**2
_CPU_BATCH_PIXELS = 16 * 224**2
"""A CPU gains nothing from large batches, and would hold their feature maps in memory."""
_MIN_GRAPH_FILL = 1 / 8
"""A batch below this fraction of ``batch_tiles``, such as a query, runs without the CUDA graph."""


def resolve_device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise SlidekinError(f"the device {name!r} cannot be used: {cause}") from error


class TorchEncoder:
    """Uses float16 on CUDA if the features agree with float32; ``half`` overrides that default.

    A batch that overflows float16 is repeated in float32. After an out-of-memory error,
    ``batch_tiles`` is halved.
    """

    backend = "torch"
    warnings: tuple[str, ...] = ()

    def __init__(self, network: Network, device: str, half: bool | None = None) -> None:
        self._device = resolve_device(device)
        is_cuda = self._device.type == "cuda"
        self._module = TileNetwork(network).to(self._device)
        if is_cuda:
            self._module.to(memory_format=torch.channels_last)
        self.size_px, self.recipe = self._module.size_px, self._module.recipe
        batch_pixels = _CUDA_BATCH_PIXELS if is_cuda else _CPU_BATCH_PIXELS
        self.batch_tiles = max(1, batch_pixels // self.size_px**2)
        self._lock = threading.Lock()
        self._graph: CudaGraphRunner | None = None
        self._uses_graph = is_cuda
        self.half = is_cuda if half is None else half
        if self.half:
            tiles = make_validation_tiles(self.size_px)
            self.half = matches_reference(
                self._run_eagerly(tiles, True), self._run_eagerly(tiles, False)
            )
            if not self.half:
                self.warnings += (
                    f"{network.weights} is inaccurate in float16, so it runs in float32",
                )

    def encode(self, tiles: Pixels) -> Features:
        with self._lock:
            while True:
                try:
                    starts = range(0, len(tiles), self.batch_tiles)
                    batches = (tiles[start : start + self.batch_tiles] for start in starts)
                    return np.concatenate([self._encode_batch(batch) for batch in batches])
                except torch.OutOfMemoryError:
                    if self.batch_tiles == 1:
                        raise SlidekinError(f"{self._device} has too little free memory") from None
                    self.batch_tiles, self._graph = self.batch_tiles // 2, None

    def _encode_batch(self, tiles: Pixels) -> Features:
        graph = self._get_graph() if len(tiles) > _MIN_GRAPH_FILL * self.batch_tiles else None
        features = graph.encode(tiles) if graph else self._run_eagerly(tiles, self.half)
        overflowed = self.half and not np.isfinite(features).all()
        return self._run_eagerly(tiles, half=False) if overflowed else features

    def _get_graph(self) -> CudaGraphRunner | None:
        """Capture the graph on first use. A model that reads tensor values on the host has none."""
        if self._uses_graph and self._graph is None:
            try:
                self._graph = CudaGraphRunner(
                    lambda tiles: self._forward(tiles, self.half),
                    self.batch_tiles,
                    self.size_px,
                    self._device,
                )
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self._uses_graph, cause = False, str(error).splitlines()[0]
                self.warnings += (f"the network runs without a CUDA graph, more slowly: {cause}",)
        return self._graph

    def _run_eagerly(self, tiles: Pixels, half: bool) -> Features:
        batch = torch.from_numpy(np.require(tiles, None, ["C", "W"])).to(self._device)
        return self._forward(batch, half).cpu().numpy()

    def _forward(self, tiles: torch.Tensor, half: bool) -> torch.Tensor:
        # A CUDA graph must not refer to autocast's cache of converted weights, which is freed.
        autocast = torch.autocast(self._device.type, torch.float16, half, cache_enabled=False)
        with torch.no_grad(), autocast:
            return self._module(tiles).float()
