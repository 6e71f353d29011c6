"""The restricted Boltzmann machine (Smolensky 1986), trained by contrastive divergence."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from slidekin.core.types import Arrays

type Units = NDArray[np.float32]
"""The values of a layer, shaped (examples, units)."""


def compute_sigmoid(inputs: Units) -> Units:
    """Return the logistic function of ``inputs``, computed with tanh, which cannot overflow."""
    half = np.float32(0.5)
    return half + half * np.tanh(half * inputs)


def sample_bernoulli(probabilities: Units, rng: np.random.Generator) -> Units:
    """Return units that are 1 with the given ``probabilities``, and otherwise 0."""
    return (rng.random(probabilities.shape, np.float32) < probabilities).astype(np.float32)


@dataclass(slots=True)
class RBM:
    """Binary hidden units over visible units that are binary, or Gaussian with unit variance.

    Binary visible units also accept probabilities, such as another machine's ``infer_hidden``.
    Data for Gaussian units must be scaled to about zero mean and unit variance.
    """

    weights: Units
    """Shaped (visible, hidden)."""
    visible_bias: Units
    hidden_bias: Units
    gaussian: bool = False

    @classmethod
    def from_data(
        cls, data: Units, hidden_count: int, gaussian: bool = False, seed: int = 0
    ) -> Self:
        """Return an untrained machine whose visible biases reproduce the means of ``data``."""
        bias = data.mean(axis=0, dtype=np.float32)
        if not gaussian:
            means = bias.clip(1e-3, 1 - 1e-3)
            bias = np.log(means / (1 - means))
        weights = np.random.default_rng(seed).standard_normal((len(bias), hidden_count), np.float32)
        return cls(0.01 * weights, bias, np.zeros(hidden_count, np.float32), gaussian)

    @classmethod
    def from_state(cls, state: Arrays) -> Self:
        arrays = (state[name] for name in ("weights", "visible_bias", "hidden_bias"))
        weights, visible_bias, hidden_bias = (np.array(array, np.float32) for array in arrays)
        return cls(weights, visible_bias, hidden_bias, bool(state["gaussian"].item()))

    def get_state(self) -> dict[str, NDArray[Any]]:
        """Return a copy of all parameters, from which training resumes exactly."""
        return {
            "weights": self.weights.copy(),
            "visible_bias": self.visible_bias.copy(),
            "hidden_bias": self.hidden_bias.copy(),
            "gaussian": np.array([self.gaussian], np.uint8),
        }

    def infer_hidden(self, visible: Units) -> Units:
        """Return the activation probability of each hidden unit."""
        return compute_sigmoid(visible @ self.weights + self.hidden_bias)

    def infer_visible(self, hidden: Units) -> Units:
        """Return the mean of each visible unit."""
        inputs = hidden @ self.weights.T + self.visible_bias
        return inputs if self.gaussian else compute_sigmoid(inputs)

    def compute_reconstruction_error(self, data: Units) -> float:
        """Return the mean squared reconstruction error of ``data``, without sampling."""
        return float(np.square(data - self.infer_visible(self.infer_hidden(data))).mean())

    def train_epoch(
        self,
        data: Units,
        epoch: int,
        *,
        seed: int = 0,
        rate: float | None = None,
        batch_size: int = 64,
        gibbs_steps: int = 1,
        weight_decay: float = 2e-4,
    ) -> float:
        """Run one epoch of CD-``gibbs_steps`` (Hinton 2002) in place.

        Return its mean squared reconstruction error. ``epoch`` counts from 0. Sampling depends
        only on ``seed`` and ``epoch``, and momentum is reset at each epoch. Visible units are
        reconstructed as their means. The learning ``rate`` defaults to 0.05, or to 0.002 for
        Gaussian units, whose reconstructions are unbounded.
        """
        rng = np.random.default_rng([seed, epoch])
        rate = (0.002 if self.gaussian else 0.05) if rate is None else rate
        momentum = 0.5 if epoch < 2 else 0.9
        parameters = self.weights, self.visible_bias, self.hidden_bias
        velocities, squared_error = [np.zeros_like(array) for array in parameters], 0.0
        for rows in np.array_split(rng.permutation(len(data)), -(-len(data) // batch_size)):
            positive_visible = np.asarray(data[rows], np.float32)
            positive_hidden = negative_hidden = self.infer_hidden(positive_visible)
            for _ in range(gibbs_steps):
                negative_visible = self.infer_visible(sample_bernoulli(negative_hidden, rng))
                negative_hidden = self.infer_hidden(negative_visible)
            residual = positive_visible - negative_visible
            squared_error += float(np.square(residual).sum())
            product = positive_visible.T @ positive_hidden - negative_visible.T @ negative_hidden
            gradients = (
                product / len(rows) - weight_decay * self.weights,
                residual.mean(axis=0),
                (positive_hidden - negative_hidden).mean(axis=0),
            )
            for array, velocity, gradient in zip(parameters, velocities, gradients, strict=True):
                velocity *= momentum
                velocity += rate * gradient
                array += velocity
        return squared_error / data.size
