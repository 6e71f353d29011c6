"""Base classes of the training methods."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from slidekin.core.types import Int64Array
from slidekin.encoders.architectures import BACKBONE_BUILDERS, TrainedModel
from slidekin.training.augment import augment_images
from slidekin.training.context import TrainingContext, split_batches

_WARM_UP_FRACTION = 0.1
_MAX_GRADIENT_NORM = 5.0


class Trainer(ABC):
    """Trains one model in ``stages``, each of ``context.settings.epochs`` epochs.

    ``model`` is the result. ``auxiliary`` holds parameters that only training uses. The caller
    seeds torch's generator before it constructs a trainer and before each epoch.
    """

    stages: tuple[str, ...] = ("whole network",)
    loss_name: str
    model: TrainedModel
    auxiliary: nn.Module

    def __init__(
        self,
        context: TrainingContext,
        size_px: int,
        normalization: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        """``normalization`` has the channels' "mean" and "std"; by default they are estimated."""
        self.context, self.pixels = context, context.read_pixels(size_px)
        if normalization is None:
            sample = self.pixels[context.sample_training_rows(), ::2, ::2].reshape(-1, 3) / 255
            mean, std = sample.mean(0).tolist(), sample.std(0).clip(min=0.02).tolist()
        else:
            mean, std = normalization["mean"], normalization["std"]
        self._input_config = {"input_size": [3, size_px, size_px], "mean": mean, "std": std}
        self._mean, self._std = (
            torch.tensor(values, device=context.device).view(3, 1, 1) for values in (mean, std)
        )

    @abstractmethod
    def train_epoch(self, stage: int, epoch: int, progress: Callable[[float], None]) -> float:
        """Run one pass over the training rows and return their mean loss."""

    @abstractmethod
    def validate_model(self, stage: int) -> dict[str, float]:
        """Return "loss" and any other metrics, averaged over the validation rows."""

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that ``load_state`` needs to resume training."""
        return nn.ModuleList([self.model, self.auxiliary]).state_dict()

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        nn.ModuleList([self.model, self.auxiliary]).load_state_dict(state)

    def finalize_model(self) -> None:
        """Fit the standardization of a model without an embedding to its trained body."""
        if not self.model.config["embeds"]:
            batches = split_batches(self.context.sample_training_rows())
            features = [self.model.pool_features(self.load_images(rows)) for rows in batches]
            self.model.fit_standardisation(torch.cat(features))

    def load_images(self, rows: Int64Array, augment: bool = False) -> Tensor:
        """Return normalized images of shape (len(rows), 3, size_px, size_px) on the device."""
        pixels = self.context.copy_to_device(self.pixels[rows])
        images = pixels.permute(0, 3, 1, 2).contiguous() / 255
        if augment:
            images = augment_images(images, self.context.settings.upright)
        return ((images - self._mean) / self._std).contiguous(memory_format=torch.channels_last)

    def create_model(
        self, body: nn.Module, feature_count: int, **overrides: object
    ) -> TrainedModel:
        """Wrap ``body`` in a model. ``overrides`` adds or replaces keys of its config.json."""
        config = {
            "slidekin_format": 1,
            "architecture": self.context.settings.method,
            "pretrained_cfg": self._input_config,
            "pooling": "own",
            "width": feature_count,
            "embeds": bool(self.context.dataset.classes),
        }
        return TrainedModel(config | overrides, body).to(self.context.device).eval()

    def create_untrained_model(self) -> TrainedModel:
        """Return a randomly initialized model with the method's architecture."""
        body = BACKBONE_BUILDERS[self.context.settings.method](self.pixels.shape[1])
        features = body.to(self.context.device).eval()(self.load_images(np.arange(1)))
        return self.create_model(body, features.shape[1])


class GradientTrainer(Trainer):
    """Trains with AdamW. In each stage the learning rate has a linear warm-up and cosine decay."""

    def create_optimizer(self, *groups: tuple[Iterable[nn.Parameter], float]) -> None:
        """Register ``groups``, each a pair of trainable parameters and their peak learning rate."""
        self._optimizer = torch.optim.AdamW(
            [{"params": list(parameters), "peak_lr": rate} for parameters, rate in groups],
            weight_decay=0.05,
            fused=True,
        )

    @abstractmethod
    def compute_metrics(self, rows: Int64Array, stage: int, is_training: bool) -> dict[str, Tensor]:
        """Return "loss" and any other metrics, averaged over the batch ``rows``."""

    def train_epoch(self, stage: int, epoch: int, progress: Callable[[float], None]) -> float:
        training_rows, loss_sum = self.context.dataset.training_rows, 0.0
        batches = split_batches(training_rows[torch.randperm(len(training_rows)).numpy()])
        groups = self._optimizer.param_groups
        parameters = [parameter for group in groups for parameter in group["params"]]
        for step, rows in enumerate(batches):
            fraction = (epoch + (step + 0.5) / len(batches)) / self.context.settings.epochs
            scale = min(fraction / _WARM_UP_FRACTION, math.cos(fraction * math.pi / 2) ** 2)
            for group in groups:
                group["lr"] = group["peak_lr"] * scale
            self._optimizer.zero_grad()
            with torch.enable_grad():
                loss = self.compute_metrics(rows, stage, is_training=True)["loss"]
                loss.backward()
            # The roots in texture pooling have no finite gradient at a constant feature map.
            if nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM).isfinite():
                self._optimizer.step()
            loss_sum += loss.item() * len(rows)
            progress((step + 1) / len(batches))
        return loss_sum / len(training_rows)

    def validate_model(self, stage: int) -> dict[str, float]:
        validation_rows, means = self.context.dataset.validation_rows, dict[str, float]()
        for rows in split_batches(validation_rows):
            for name, mean in self.compute_metrics(rows, stage, is_training=False).items():
                means[name] = means.get(name, 0) + mean.item() * len(rows) / len(validation_rows)
        return means

    def get_state(self) -> dict[str, Tensor]:
        return super().get_state() | {
            f"adam.{parameter_index}.{name}": tensor
            for parameter_index, moments in self._optimizer.state_dict()["state"].items()
            for name, tensor in moments.items()
        }

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        model_state, moments = dict(state), dict[int, dict[str, Tensor]]()
        for key in [key for key in state if key.startswith("adam.")]:
            _, parameter_index, name = key.split(".")
            moments.setdefault(int(parameter_index), {})[name] = model_state.pop(key)
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        super().load_state(model_state)
