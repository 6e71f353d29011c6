"""Replaying a network's kernel launches as one CUDA graph."""

from collections.abc import Callable

import numpy as np
import torch

from slidekin.core.types import Features, Pixels


class CudaGraphRunner:
    """Runs ``forward`` on batches of up to ``batch_size`` uint8 tiles. It is not thread-safe.

    A replay is one call, so it does not compete with the reader threads for the GIL at each layer.
    Every batch has the same shape, so cuDNN selects its kernels once.
    """

    def __init__(
        self,
        forward: Callable[[torch.Tensor], torch.Tensor],
        batch_size: int,
        size_px: int,
        device: torch.device,
    ) -> None:
        shape = batch_size, size_px, size_px, 3
        self._device = device
        self._pinned_input = torch.empty(shape, dtype=torch.uint8, pin_memory=True)
        self._device_input = torch.zeros(shape, dtype=torch.uint8, device=device)
        self._graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream(device)
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(stream):
            # Kernel selection and workspace allocation must happen before the capture.
            forward(self._device_input)
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._device_output = forward(self._device_input)

    def encode(self, tiles: Pixels) -> Features:
        tile_count = len(tiles)
        np.copyto(self._pinned_input.numpy()[:tile_count], tiles)
        with torch.cuda.device(self._device):
            self._device_input[:tile_count].copy_(self._pinned_input[:tile_count], True)
            self._graph.replay()
            return self._device_output[:tile_count].cpu().numpy()
