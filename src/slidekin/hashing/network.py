"""Small dense networks: trained with torch, stored as arrays, and run with NumPy."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from slidekin.core.types import Arrays, Features

if TYPE_CHECKING:
    from torch import Tensor

BATCH_SIZE = 128


class Layer(NamedTuple):
    weights: Tensor
    bias: Tensor

    @classmethod
    def create_random(
        cls, input_count: int, output_count: int, random: np.random.Generator
    ) -> Self:
        """Initialise with NumPy, so that torch's global generator is unchanged."""
        import torch

        weights = random.standard_normal((input_count, output_count), np.float32) / input_count**0.5
        bias = random.standard_normal(output_count, np.float32) / input_count**0.5
        return cls(*(torch.from_numpy(array).requires_grad_() for array in (weights, bias)))

    def __call__(self, values: Tensor) -> Tensor:
        return values @ self.weights + self.bias


def train_layers(
    layers: Sequence[Layer],
    compute_loss: Callable[[], Tensor],
    step_count: int,
    learning_rate: float,
) -> None:
    """Run Adam with a linearly decaying learning rate. ``compute_loss`` samples its own batch."""
    import torch

    optimiser = torch.optim.Adam(
        [parameter for layer in layers for parameter in layer], learning_rate, fused=True
    )
    with torch.enable_grad():
        for step in range(step_count):
            optimiser.param_groups[0]["lr"] = learning_rate * (1 - step / step_count)
            optimiser.zero_grad()
            compute_loss().backward()
            optimiser.step()


def scale_inputs(rows: Features) -> Features:
    """Scale rows of about unit norm so that each value has about unit variance."""
    return rows * rows.shape[1] ** 0.5


def export_layers(hidden: Layer, output: Layer) -> Arrays:
    names = "hidden", "hidden_bias", "output", "output_bias"
    return {
        name: parameter.detach().numpy()
        for name, parameter in zip(names, (*hidden, *output), strict=True)
    }


def compute_outputs(
    state: Arrays, rows: Features, activation: Callable[[Features], Features]
) -> Features:
    """Return the output layer's values. ``activation`` applies only to the hidden layer."""
    hidden = activation(scale_inputs(rows) @ state["hidden"] + state["hidden_bias"])
    return hidden @ state["output"] + state["output_bias"]
