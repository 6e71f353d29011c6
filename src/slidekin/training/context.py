"""The resources of a training run: its dataset, its device and memory-mapped arrays."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import torch
from numpy.typing import NDArray

from slidekin.core.errors import SlidekinError
from slidekin.core.types import Int64Array, Pixels, Progress
from slidekin.encoders.openvino_runner import get_fastest_precision
from slidekin.evaluation.features import Patch, read_patches
from slidekin.training.dataset import TrainingDataset
from slidekin.training.settings import TrainingSettings

_MAX_BATCH_SIZE = 32
_MAX_SAMPLE_SIZE = 512


@dataclass(frozen=True)
class TrainingContext:
    settings: TrainingSettings
    dataset: TrainingDataset
    device: torch.device
    output_directory: Path
    progress: Progress

    def create_memmap[T: np.generic](self, shape: Sequence[int], dtype: type[T]) -> NDArray[T]:
        """Return an array backed by an unnamed file, which even a killed process releases."""
        # Writing to a mapped file on a full disk raises SIGBUS, not an exception.
        byte_count, directory = math.prod(shape) * np.dtype(dtype).itemsize, self.output_directory
        if byte_count > shutil.disk_usage(directory).free:
            raise SlidekinError(
                f"{directory}: training needs {byte_count / 1e9:.1f} GB of free disk space"
            )
        with TemporaryFile(dir=directory) as file:
            return np.memmap(file, dtype, "w+", shape=tuple(shape))

    def read_pixels(self, size_px: int) -> Pixels:
        """Return all patches, resized as in ``evaluate``, with shape (n, size_px, size_px, 3)."""
        rows_by_patch: dict[Patch, list[int]] = {}
        for row, patch in enumerate(self.dataset.patches):
            rows_by_patch.setdefault(patch, []).append(row)
        pixels = self.create_memmap((len(self.dataset.patches), size_px, size_px, 3), np.uint8)
        tiles = read_patches(list(rows_by_patch), size_px)
        for completed_count, (patch, tile) in enumerate(tiles, 1):
            pixels[rows_by_patch[patch]] = tile
            self.progress("reading", completed_count / len(rows_by_patch))
        return pixels

    def sample_training_rows(self) -> Int64Array:
        """Return a seeded, sorted sample of the training rows, for estimating statistics."""
        rng = np.random.default_rng(self.settings.seed)
        return np.sort(rng.permutation(self.dataset.training_rows)[:_MAX_SAMPLE_SIZE])

    def copy_to_device(self, array: NDArray[np.generic]) -> torch.Tensor:
        return torch.from_numpy(np.asarray(array)).to(self.device)

    def create_autocast(self) -> torch.autocast:
        """Return a context manager that enables bfloat16 if the device supports it natively."""
        device_type = self.device.type
        if device_type == "cuda":
            is_supported = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            is_supported = device_type == "cpu" and get_fastest_precision() == "bf16"
        return torch.autocast(
            device_type if is_supported else "cpu", torch.bfloat16, enabled=is_supported
        )


def split_batches(rows: Int64Array) -> list[Int64Array]:
    """Split ``rows`` evenly, since a short last batch destabilizes batch normalization."""
    return np.array_split(rows, math.ceil(len(rows) / _MAX_BATCH_SIZE))
