"""Loading torch models: those of timm, of transformers, and of ``train``."""

from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from slidekin.core.errors import SlidekinError
from slidekin.core.system import disable_telemetry
from slidekin.encoders.layouts import get_layout, read_config
from slidekin.encoders.networks import Network
from slidekin.encoders.pooling import POOLING_FUNCTIONS
from slidekin.encoders.presets import find_preset_name

EMBEDDING_DIMENSION = 128
_CNN_LAYERS = ((32, 2), (64, 2), (64, 1), (128, 2), (128, 1))
"""The output channel count and the stride of each convolution."""
AUTOENCODER_CHANNELS = (3, 32, 64, 128)
DBN_UNIT_COUNTS = (512, 256)


class TrainedModel(nn.Module):
    """Pools the output of ``body``, standardises it, projects it if supervised, and L2-normalises.

    ``config`` is the content of ``config.json``; for a fine-tuned model, its "base" is that of the
    pretrained one. The names ``body``, ``centre``, ``spread`` and ``embedding`` are tensor keys.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, config: Mapping[str, Any], body: nn.Module) -> None:
        super().__init__()
        self.body, self.config = body, config
        self.pretrained_cfg = {**config["pretrained_cfg"], "architecture": config["architecture"]}
        self._pool = POOLING_FUNCTIONS[config["pooling"]]
        self.register_buffer("centre", torch.zeros(config["width"]))
        self.register_buffer("spread", torch.ones(config["width"]))
        self.embedding = (
            nn.Linear(config["width"], EMBEDDING_DIMENSION) if config["embeds"] else nn.Identity()
        )

    def pool_features(self, images: Tensor) -> Tensor:
        return self._pool(self.body, images)

    def embed_features(self, pooled: Tensor) -> Tensor:
        return nn.functional.normalize(self.embedding((pooled - self.centre) / self.spread))

    def forward(self, images: Tensor) -> Tensor:
        return self.embed_features(self.pool_features(images))

    def fit_standardisation(self, pooled: Tensor) -> None:
        """Fit ``centre`` and ``spread``. A variance floor bounds the scale of constant columns."""
        variances = pooled.float().var(0, correction=0)
        self.centre.copy_(pooled.float().mean(0))
        self.spread.copy_((variances + 0.1 * variances.mean()).sqrt().clamp(min=1e-3))


class _MeanAndDeviation(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        mean = maps.mean((2, 3), keepdim=True)
        variance = (maps - mean).square().mean((2, 3))
        return torch.cat([mean.flatten(1), (variance + 1e-6).sqrt()], 1)


def _build_cnn(size_px: int) -> nn.Sequential:
    layers, input_count = nn.Sequential(), 3
    for output_count, stride in _CNN_LAYERS:
        convolution = nn.Conv2d(input_count, output_count, 3, stride, 1, bias=False)
        layers.extend([convolution, nn.BatchNorm2d(output_count), nn.ReLU()])
        input_count = output_count
    return layers.append(_MeanAndDeviation())


def _build_autoencoder(size_px: int) -> nn.Sequential:
    """Return the encoder half, in which each layer halves the resolution."""
    layers = [
        nn.Sequential(nn.Conv2d(input_count, output_count, 4, 2, 1), nn.ReLU())
        for input_count, output_count in pairwise(AUTOENCODER_CHANNELS)
    ]
    return nn.Sequential(*layers, _MeanAndDeviation())


def _build_dbn(size_px: int) -> nn.Sequential:
    layers = [
        nn.Sequential(nn.Linear(input_count, output_count), nn.Sigmoid())
        for input_count, output_count in pairwise((3 * size_px**2, *DBN_UNIT_COUNTS))
    ]
    return nn.Sequential(nn.Flatten(), *layers)


BACKBONE_BUILDERS = {"cnn": _build_cnn, "autoencoder": _build_autoencoder, "dbn": _build_dbn}
"""Constructors that take the input size, by the "architecture" of a trained model's config."""


def load_model(file: Path, network: Network | None = None) -> Any:
    """Return the model in ``file``, without its classifier, as ``network`` configures it."""
    disable_telemetry()
    config, network = read_config(file), network or Network(str(file.parent))
    try:
        match get_layout(config):
            case "transformers":
                from slidekin.encoders.transformers_model import TransformersModel

                return TransformersModel(network, file)
            case "timm":
                arguments = _get_timm_arguments(network, config)
                return _create_timm_model(f"local-dir:{file.parent}", pretrained=True, **arguments)
        model = _build_untrained(config)
        model.load_state_dict(load_file(file))
    except SlidekinError:
        raise
    except Exception as error:  # Loading errors share no base class.
        message = f"{file.parent}: this model cannot be loaded: {repr(error)[:400]}"
        if not network.normalisation and (name := find_preset_name(network)):
            message += f". Use the encoder {name}, which has its constructor arguments"
        raise SlidekinError(message) from error
    return model


def _get_timm_arguments(network: Network, config: Mapping[str, Any]) -> dict[str, Any]:
    """Return those that ``config`` omits. ``img_size`` resamples the position embedding."""
    import timm

    arguments = {
        key: resolve_name(value) if key.endswith("_layer") else value
        for key, value in network.model_args
        if key not in config.get("model_args", {})
    }
    defaults = timm.models.get_pretrained_cfg(config["architecture"])
    if network.size_px and defaults and defaults.fixed_input_size:
        arguments["img_size"] = network.crop_px or network.size_px
    return arguments


def _build_untrained(config: Mapping[str, Any]) -> nn.Module:
    if "slidekin_format" not in config:
        settings = {"pretrained_cfg": config.get("pretrained_cfg"), **config.get("model_args", {})}
        return _create_timm_model(config["architecture"], **settings)
    if "base" in config:
        return TrainedModel(config, _build_untrained(config["base"]))
    size_px = config["pretrained_cfg"]["input_size"][-1]
    return TrainedModel(config, BACKBONE_BUILDERS[config["architecture"]](size_px))


def _create_timm_model(name: str, **settings: Any) -> Any:
    import timm

    model: Any = timm.create_model(name, **settings)
    model.reset_classifier(0)
    return model
