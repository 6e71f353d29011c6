"""The multimodal deep Boltzmann machine of Srivastava and Salakhutdinov (2012)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from slidekin.boltzmann.rbm import RBM, Units, compute_sigmoid, sample_bernoulli
from slidekin.core.types import Arrays

IMAGE_LAYER, _IMAGE_HIDDEN, JOINT_LAYER, _WORD_HIDDEN, WORD_LAYER = range(5)
"""The layer indices."""
_BATCH_SIZE = 64
_MIN_ROWS_PER_EPOCH = 2048
_MEAN_FIELD_ITERATIONS = 5


@dataclass(slots=True)
class MultimodalDBM:
    """A chain of five layers: image, image hidden, joint, word hidden, and words.

    The image units are Gaussian with unit variance, and the others are binary. ``weights[i]``
    connects layer i to layer i + 1. The energy is centred on ``offsets``, the layer means after
    pretraining (Montavon and Müller 2012), so the weights of the stacked RBMs are not doubled.

    The paper has two hidden layers per modality and no offsets. It models word counts with a
    replicated softmax, whereas here a word is present or absent.
    """

    weights: list[Units]
    biases: list[Units]
    offsets: list[Units]

    @classmethod
    def pretrain_layers(
        cls, images: Units, words: Units, sizes: tuple[int, int, int], epochs: int, seed: int = 0
    ) -> Self:
        """Build a machine from one RBM per modality and one RBM over the hidden units of both.

        ``sizes`` has the unit counts of the image hidden, joint and word hidden layers.
        """
        image_size, joint_size, word_size = sizes
        image_rbm = _train_rbm(images, image_size, True, epochs, seed)
        word_rbm = _train_rbm(words, word_size, False, epochs, seed)
        image_hidden, word_hidden = image_rbm.infer_hidden(images), word_rbm.infer_hidden(words)
        joint_input = np.hstack([image_hidden, word_hidden])
        joint_rbm = _train_rbm(joint_input, joint_size, False, epochs, seed)
        layers = images, image_hidden, joint_rbm.infer_hidden(joint_input), word_hidden, words
        offsets = [layer.mean(axis=0) for layer in layers]
        weights = [
            image_rbm.weights,
            joint_rbm.weights[:image_size],
            joint_rbm.weights[image_size:].T,
            word_rbm.weights.T,
        ]
        biases = [
            image_rbm.visible_bias + image_rbm.weights @ offsets[_IMAGE_HIDDEN],
            image_rbm.hidden_bias + offsets[IMAGE_LAYER] @ image_rbm.weights,
            joint_rbm.hidden_bias + joint_input.mean(axis=0) @ joint_rbm.weights,
            word_rbm.hidden_bias + offsets[WORD_LAYER] @ word_rbm.weights,
            word_rbm.visible_bias + word_rbm.weights @ offsets[_WORD_HIDDEN],
        ]
        return cls([matrix.copy() for matrix in weights], biases, offsets)

    @classmethod
    def from_state(cls, state: Arrays) -> Self:
        counts = {"weights": WORD_LAYER, "biases": WORD_LAYER + 1, "offsets": WORD_LAYER + 1}
        return cls(*([state[f"{name}{i}"] for i in range(counts[name])] for name in counts))

    def get_state(self) -> dict[str, Units]:
        """Return the parameters as named arrays, for ``from_state``."""
        arrays = {"weights": self.weights, "biases": self.biases, "offsets": self.offsets}
        return {f"{name}{i}": array for name in arrays for i, array in enumerate(arrays[name])}

    def infer_layers(self, images: Units | None, words: Units | None) -> list[Units]:
        """Return every layer's means by mean-field inference, including a modality that is None."""
        clamped = {
            i: units
            for i, units in ((IMAGE_LAYER, images), (WORD_LAYER, words))
            if units is not None
        }
        row_count = len(next(iter(clamped.values())))
        layers = [
            clamped.get(index, np.tile(mean, (row_count, 1)))
            for index, mean in enumerate(self.offsets)
        ]
        hidden_by_visible = {IMAGE_LAYER: _IMAGE_HIDDEN, WORD_LAYER: _WORD_HIDDEN}
        # The input from a clamped layer is constant, so it is computed once.
        constant_inputs = {i: self._compute_input(layers, i, hidden_by_visible[i]) for i in clamped}
        for _ in range(_MEAN_FIELD_ITERATIONS):
            for visible, hidden in hidden_by_visible.items():
                if (visible_input := constant_inputs.get(visible)) is None:
                    visible_input = self._compute_input(layers, visible, hidden)
                joint_input = self._compute_input(layers, JOINT_LAYER, hidden)
                layers[hidden] = compute_sigmoid(self.biases[hidden] + visible_input + joint_input)
            for index in {IMAGE_LAYER, JOINT_LAYER, WORD_LAYER} - clamped.keys():
                layers[index] = self._compute_means(layers, index)
        return layers

    def train_jointly(
        self, images: Units, words: Units, steps: int, rate: float, seed: int = 0
    ) -> None:
        """Train all layers jointly, with a learning rate that decays linearly from ``rate``.

        The positive phase uses mean-field inference; the negative phase, persistent Gibbs chains.
        """
        rng = np.random.default_rng(seed)
        chains: list[Units] = []
        for step in range(steps):
            rows = rng.integers(len(images), size=_BATCH_SIZE)
            data_means = self.infer_layers(images[rows], words[rows])
            chains = chains or list(data_means)
            for index in _IMAGE_HIDDEN, _WORD_HIDDEN, JOINT_LAYER, WORD_LAYER:
                chains[index] = sample_bernoulli(self._compute_means(chains, index), rng)
            noise = rng.standard_normal(chains[IMAGE_LAYER].shape, np.float32)
            chains[IMAGE_LAYER] = self._compute_means(chains, IMAGE_LAYER) + noise
            positive, negative = (
                [layer - offset for layer, offset in zip(layers, self.offsets, strict=True)]
                for layers in (data_means, chains)
            )
            step_size = rate * (1 - step / steps) / _BATCH_SIZE
            for i, matrix in enumerate(self.weights):
                gradient = positive[i].T @ positive[i + 1] - negative[i].T @ negative[i + 1]
                matrix += step_size * gradient
            for i, bias in enumerate(self.biases):
                bias += step_size * (positive[i] - negative[i]).sum(axis=0)

    def _compute_input(self, layers: list[Units], source: int, target: int) -> Units:
        """Return the input to layer ``target`` from the adjacent layer ``source``."""
        matrix = self.weights[source] if source < target else self.weights[target].T
        return (layers[source] - self.offsets[source]) @ matrix

    def _compute_means(self, layers: list[Units], index: int) -> Units:
        """Return the means of layer ``index``, conditional on the adjacent layers."""
        adjacent = (other for other in (index - 1, index + 1) if IMAGE_LAYER <= other <= WORD_LAYER)
        inputs = sum((self._compute_input(layers, i, index) for i in adjacent), self.biases[index])
        return inputs if index == IMAGE_LAYER else compute_sigmoid(inputs)


def _train_rbm(data: Units, hidden_count: int, gaussian: bool, epochs: int, seed: int) -> RBM:
    """Train an RBM. Small ``data`` is repeated, so that each epoch still makes enough updates."""
    machine = RBM.from_data(data, hidden_count, gaussian, seed)
    if len(data) < _MIN_ROWS_PER_EPOCH:
        data = data[np.arange(_MIN_ROWS_PER_EPOCH) % len(data)]
    for epoch in range(epochs):
        machine.train_epoch(data, epoch, seed=seed)
    return machine
