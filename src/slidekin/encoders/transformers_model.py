"""Image models in the layout of ``transformers``, behind the interface of a timm model."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from slidekin.core.errors import SlidekinError
from slidekin.encoders.layouts import PREPROCESSOR_FILE, read_config, uses_remote_code
from slidekin.encoders.networks import Network
from slidekin.encoders.pooling import pool_class_token, pool_patch_mean
from slidekin.encoders.presets import IMAGENET

_PREFIX_PARAMETERS = "cls_token", "class_embedding", "distillation_token", "register_tokens"


def check_model_type(network: Network, config: dict[str, Any]) -> None:
    """Raise unless transformers has a class for ``config`` that encodes images."""
    model_type = dict(network.model_args).get("model_type", config["model_type"])
    if model_type not in transformers.CONFIG_MAPPING:
        raise SlidekinError(
            f"{network.weights} has the model_type {model_type!r}, which transformers "
            f"{transformers.__version__} does not know"
        )
    model_class = transformers.MODEL_MAPPING.get(transformers.CONFIG_MAPPING[model_type], None)
    takes_images = getattr(model_class, "main_input_name", None) == "pixel_values"
    if not takes_images and not hasattr(model_class, "get_image_features"):
        raise SlidekinError(f"{network.weights} is a {model_type} model, not an image encoder")


class TransformersModel(nn.Module):
    """``file`` is the model's weights, and has passed ``check_layout``."""

    def __init__(self, network: Network, file: Path) -> None:
        super().__init__()
        self.model, missing_keys = _load_pretrained(network, file)
        # Classifiers and self-supervised checkpoints have no pooler, which is then left random.
        self._has_random_pooler = any(key.startswith("pooler.") for key in missing_keys)
        if keys := sorted(key for key in missing_keys if not key.startswith("pooler.")):
            raise SlidekinError(
                f"{file} lacks {len(keys)} of the model's tensors, such as {keys[0]}"
            )
        config = self.model.config
        vision_config = getattr(config, "vision_config", config)
        if hasattr(config, "mask_ratio"):  # A masked autoencoder would drop patches at random.
            config.mask_ratio = 0.0
        self._is_contrastive = vision_config.model_type.endswith("_vision_model")
        self.patch_size = getattr(vision_config, "patch_size", None)
        self.num_prefix_tokens = sum(
            parameter.numel() // parameter.shape[-1]
            for name, parameter in self.model.named_parameters()
            if name.endswith(_PREFIX_PARAMETERS)
        )
        self.pretrained_cfg = {
            "architecture": config.model_type,
            **_read_preprocessing(file, vision_config),
        }

    def forward(self, images: Tensor) -> Tensor:
        if self._is_contrastive:
            return self.forward_pooler(images)
        return (pool_class_token if self.num_prefix_tokens else pool_patch_mean)(self, images)

    def forward_features(self, images: Tensor) -> Tensor:
        return self._run(images).last_hidden_state

    def forward_pooler(self, images: Tensor) -> Tensor:
        output = getattr(self._run(images), "pooler_output", None)
        if output is None or self._has_random_pooler:
            raise ValueError("it has no trained pooler")
        return output.flatten(1)

    def _run(self, images: Tensor) -> Any:
        method = getattr(self.model, "get_image_features", self.model.forward)
        can_interpolate = "interpolate_pos_encoding" in inspect.signature(method).parameters
        options = {"interpolate_pos_encoding": True} if can_interpolate else {}
        return method(pixel_values=images, **options)


def _load_pretrained(network: Network, file: Path) -> tuple[Any, set[str]]:
    """Return the model in float32, and the keys of its tensors that ``file`` lacks."""
    config, source = read_config(file), str(file.parent)
    options: dict[str, Any] = {"trust_remote_code": uses_remote_code(network, config)}
    if not options["trust_remote_code"]:
        config = config | dict(network.model_args)
        config.pop("auto_map", None)
        options["config"] = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config)
    elif network.find_local_directory() is None:
        source = network.weights  # transformers downloads the code.
    model, report = transformers.AutoModel.from_pretrained(
        source, dtype=torch.float32, output_loading_info=True, **options
    )
    return model, set(report["missing_keys"])


def _read_preprocessing(file: Path, config: Any) -> dict[str, Any]:
    """Return ``input_size``, ``mean`` and ``std`` as in timm, for pixel values from 0 to 1."""
    path = file.with_name(PREPROCESSOR_FILE)
    settings = json.loads(path.read_bytes()) if path.is_file() else {}
    size = settings.get("crop_size") if settings.get("do_center_crop", True) else None
    size = size or settings.get("size") or getattr(config, "image_size", 224)
    if isinstance(size, dict):
        size = size.get("height") or size["shortest_edge"]
    mean, std = settings.get("image_mean", IMAGENET.mean), settings.get("image_std", IMAGENET.std)
    if not settings.get("do_normalize", True):
        mean, std = (0, 0, 0), (1, 1, 1)
    scale = 255 * (
        settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
    )
    return {
        "input_size": (getattr(config, "num_channels", 3), size, size),
        "mean": [value / scale for value in mean],
        "std": [value / scale for value in std],
    }
