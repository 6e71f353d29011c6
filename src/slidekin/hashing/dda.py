"""Codes from a deep denoising autoencoder."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated

import numpy as np
from scipy.special import expit

from slidekin.core.extras import require_extra
from slidekin.core.types import Arrays, Features
from slidekin.hashing import network
from slidekin.hashing.base import Hasher, Labels
from slidekin.hashing.network import BATCH_SIZE, Layer
from slidekin.hashing.options import IntegerRange, RealRange

if TYPE_CHECKING:
    from torch import Tensor

_LEARNING_RATE = 3e-3


@dataclass(frozen=True, kw_only=True)
class DenoisingAutoencoder(Hasher):
    """Hashes by the bottleneck of stacked sigmoid autoencoders, thresholded at 0.5.

    From Sze-To, Tizhoosh and Wong, "Binary codes for tagging X-ray images via deep de-noising
    autoencoders" (2016). Each of two layers is pretrained to reconstruct its input with the
    fraction ``noise`` set to zero. The stack is then fine-tuned with dropout, and the decoder is
    discarded. The input is features, where the paper's is pixels, so the last layer is linear and
    the loss is squared.
    """

    hidden: Annotated[int, IntegerRange(1, 4096)] = 256
    noise: Annotated[float, RealRange(0, 0.9)] = 0.2
    steps: Annotated[int, IntegerRange(1, 100_000)] = 200
    """The number of batches in each of the three training stages."""

    def fit(self, rows: Features, labels: Labels | None) -> Arrays:
        return network.export_layers(*self.train_layers(rows)[:2])

    def project(self, state: Arrays, rows: Features) -> Features:
        return network.compute_outputs(state, rows, expit)

    def train_layers(self, rows: Features) -> list[Layer]:
        """Return the two trained encoder layers, followed by the two decoder layers."""
        require_extra("torch", "fitting the dda index")
        import torch

        random, column_count, bits = self.create_rng(), rows.shape[1], self.requested_bits
        sizes = column_count, self.hidden, bits, self.hidden, column_count
        layers = [Layer.create_random(*shape, random) for shape in pairwise(sizes)]
        outer, inner, inner_decoder, outer_decoder = layers

        def sample_batch() -> Tensor:
            indices = random.integers(len(rows), size=BATCH_SIZE)
            return torch.from_numpy(network.scale_inputs(rows[indices]))

        def apply_dropout(values: Tensor) -> Tensor:
            mask = random.random(tuple(values.shape), np.float32) >= self.noise
            return values * torch.from_numpy(mask) / (1 - self.noise)

        def compute_outer_loss() -> Tensor:
            clean = sample_batch()
            return (outer_decoder(outer(apply_dropout(clean)).sigmoid()) - clean).square().mean()

        def compute_inner_loss() -> Tensor:
            clean = outer(sample_batch()).sigmoid().detach()
            reconstruction = inner_decoder(inner(apply_dropout(clean)).sigmoid())
            return torch.nn.functional.binary_cross_entropy_with_logits(reconstruction, clean)

        def compute_stack_loss() -> Tensor:
            clean = sample_batch()
            code = inner(apply_dropout(outer(clean).sigmoid())).sigmoid()
            return (outer_decoder(inner_decoder(code).sigmoid()) - clean).square().mean()

        network.train_layers([outer, outer_decoder], compute_outer_loss, self.steps, _LEARNING_RATE)
        network.train_layers(
            [inner, inner_decoder], compute_inner_loss, self.steps, 3 * _LEARNING_RATE
        )
        network.train_layers(layers, compute_stack_loss, self.steps, _LEARNING_RATE)
        return layers
