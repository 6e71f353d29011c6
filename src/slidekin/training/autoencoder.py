"""The convolutional stacked autoencoder (Masci et al., 2011; Wu et al., 2016)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from slidekin.core.types import Int64Array
from slidekin.encoders.architectures import AUTOENCODER_CHANNELS
from slidekin.training.context import TrainingContext
from slidekin.training.trainer import GradientTrainer

_LAYER_COUNT = len(AUTOENCODER_CHANNELS) - 1
_RELATIVE_NOISE_STD = 0.2


class AutoencoderTrainer(GradientTrainer):
    """Trains each layer as a denoising autoencoder of its input, then the stack end to end.

    Unlike in the papers, strides replace max pooling and the decoder weights are untied. A tile's
    features are the mean and standard deviation of each feature map of the top layer.
    """

    stages = (*(f"layer {index + 1}" for index in range(_LAYER_COUNT)), "whole stack")
    loss_name = "Fraction of variance unexplained"

    def __init__(self, context: TrainingContext, size_px: int) -> None:
        super().__init__(context, size_px)
        self.model = self.create_untrained_model()
        self._encoders = list(self.model.body.children())[:_LAYER_COUNT]
        self._decoders = [
            nn.ConvTranspose2d(output_channels, input_channels, 4, 2, 1)
            for input_channels, output_channels in pairwise(AUTOENCODER_CHANNELS)
        ]
        self.auxiliary = nn.ModuleList(self._decoders).to(context.device)
        self.create_optimizer((self.model.parameters(), 2e-3), (self.auxiliary.parameters(), 2e-3))

    def compute_metrics(self, rows: Int64Array, stage: int, is_training: bool) -> dict[str, Tensor]:
        start, stop = (stage, stage + 1) if stage < _LAYER_COUNT else (0, _LAYER_COUNT)
        images = self.load_images(rows)
        with self.context.create_autocast(), torch.no_grad():
            target = nn.Sequential(*self._encoders[:start])(images).float()
        # Normalization gives the images unit variance.
        variance = target.var().clamp(min=1e-6) if start else torch.tensor(1.0)
        noise_std = _RELATIVE_NOISE_STD * variance.sqrt()
        noise = noise_std * torch.randn_like(target) if is_training else 0
        layers = nn.Sequential(*self._encoders[start:stop], *self._decoders[start:stop][::-1])
        with self.context.create_autocast():
            reconstruction = layers(target + noise)
        return {"loss": nn.functional.mse_loss(reconstruction.float(), target) / variance}
