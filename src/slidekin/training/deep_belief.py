"""The deep belief network (Hinton, Osindero and Teh, 2006)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from slidekin.boltzmann.rbm import RBM, Units
from slidekin.core.errors import SlidekinError
from slidekin.core.types import Int64Array
from slidekin.encoders.architectures import DBN_UNIT_COUNTS
from slidekin.training.context import TrainingContext, split_batches
from slidekin.training.trainer import Trainer

_GAUSSIAN_LEARNING_RATE = 1.5
"""Divided by the visible unit count: pixels are correlated, so a fixed rate would overshoot."""


class DeepBeliefTrainer(Trainer):
    """Trains restricted Boltzmann machines, each on the hidden units of the previous one.

    The first has Gaussian visible units. The features are the activation probabilities of the top
    layer. Training is greedy only: the paper's wake-sleep fine-tuning is omitted.
    """

    stages = tuple(f"machine {index + 1}" for index in range(len(DBN_UNIT_COUNTS)))
    loss_name = "Mean squared error of reconstruction"

    def __init__(self, context: TrainingContext, size_px: int) -> None:
        if context.device.type != "cpu":
            raise SlidekinError(f"method 'dbn' requires device 'cpu', got '{context.device}'")
        super().__init__(context, size_px)
        self.model = self.create_untrained_model()
        modules = self.model.body.modules()
        self._layers = [module for module in modules if isinstance(module, nn.Linear)]
        self._visible_biases = [
            nn.Parameter(torch.zeros(layer.in_features)) for layer in self._layers
        ]
        self.auxiliary = nn.ParameterList(self._visible_biases)
        self._inputs_by_stage: dict[int, Units] = {}

    def train_epoch(self, stage: int, epoch: int, progress: Callable[[float], None]) -> float:
        if stage not in self._inputs_by_stage:
            rows = self.context.dataset.training_rows
            self._inputs_by_stage = {stage: self._compute_inputs(stage, rows)}
        inputs, rbm = self._inputs_by_stage[stage], self._get_rbm(stage)
        seed = self.context.settings.seed
        if epoch == 0:
            initial = RBM.from_data(inputs, len(rbm.hidden_bias), rbm.gaussian, seed)
            rbm.weights[:] = initial.weights
            rbm.visible_bias[:], rbm.hidden_bias[:] = initial.visible_bias, initial.hidden_bias
        learning_rate = _GAUSSIAN_LEARNING_RATE / inputs.shape[1] if rbm.gaussian else None
        loss = rbm.train_epoch(inputs, epoch, seed=seed, rate=learning_rate)
        progress(1)
        return loss

    def validate_model(self, stage: int) -> dict[str, float]:
        inputs = self._compute_inputs(stage, self.context.dataset.validation_rows)
        rbm = self._get_rbm(stage)
        batches = split_batches(np.arange(len(inputs)))
        return {
            "loss": sum(
                rbm.compute_reconstruction_error(inputs[rows]) * len(rows) for rows in batches
            )
            / len(inputs)
        }

    def _get_rbm(self, stage: int) -> RBM:
        """Return an RBM that shares memory with layer ``stage``, so training updates the model."""
        layer = self._layers[stage]
        tensors = layer.weight.T, self._visible_biases[stage], layer.bias
        weights, visible_bias, hidden_bias = (tensor.detach().numpy() for tensor in tensors)
        return RBM(weights, visible_bias, hidden_bias, gaussian=stage == 0)

    def _compute_inputs(self, stage: int, rows: Int64Array) -> Units:
        """Return the visible units of RBM ``stage`` for ``rows``, in a memory-mapped array."""
        lower_layers = nn.Sequential(*list(self.model.body.children())[: stage + 1])
        shape = len(rows), self._layers[stage].in_features
        inputs = self.context.create_memmap(shape, np.float32)
        for indices in split_batches(np.arange(len(rows))):
            inputs[indices] = lower_layers(self.load_images(rows[indices])).numpy()
        return np.asarray(inputs)
