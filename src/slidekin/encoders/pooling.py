"""Pooling functions: (timm model, normalised images (n, 3, h, w)) to features (n, dimension)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_VIEW_COUNT = 8


def pool_natively(model: Any, images: Tensor) -> Tensor:
    """Return the classifier's input, or the class token if that input is a token sequence."""
    output = model(images)
    return output[:, 0] if output.ndim == 3 else output


def pool_spatial_mean(model: Any, images: Tensor) -> Tensor:
    """Return the spatial mean of the last convolutional layer, as in Shafiei et al. (2021).

    They use Keras's ImageNet weights; these are torchvision's.
    """
    return model.forward_features(images).mean((2, 3))


def pool_class_token(model: Any, images: Tensor) -> Tensor:
    return _get_class_token(model, model.forward_features(images))


def pool_patch_mean(model: Any, images: Tensor) -> Tensor:
    """Return the mean of the patch tokens, without registers, or of the feature map."""
    return _average_patches(model, model.forward_features(images))


def pool_class_and_patch_mean(model: Any, images: Tensor) -> Tensor:
    """Return the class token concatenated with the mean of the patch tokens."""
    tokens = model.forward_features(images)
    return torch.cat([_get_class_token(model, tokens), _average_patches(model, tokens)], 1)


def pool_with_pooler(model: Any, images: Tensor) -> Tensor:
    """Return a transformers model's ``pooler_output``, or a timm classifier's input."""
    return (
        model.forward_pooler(images)
        if hasattr(model, "forward_pooler")
        else pool_natively(model, images)
    )


def pool_third_stage(model: Any, images: Tensor) -> Tensor:
    """Return the spatial mean of a ResNet's third stage, which is CLAM's default feature."""
    (maps,) = model.forward_intermediates(images, [3], stop_early=True, intermediates_only=True)
    return maps.mean((2, 3))


def _get_class_token(model: Any, tokens: Tensor) -> Tensor:
    if not getattr(model, "has_class_token", getattr(model, "num_prefix_tokens", 0)):
        raise ValueError("it has no class token")
    return tokens[:, 0]


def _average_patches(model: Any, features: Tensor) -> Tensor:
    if features.ndim == 3:
        return features[:, getattr(model, "num_prefix_tokens", 0) :].mean(1)
    return features.mean((1, 2) if getattr(model, "output_fmt", "NCHW") == "NHWC" else (2, 3))


def pool_texture_statistics(model: Any, images: Tensor) -> Tensor:
    """Return cube roots of each channel's mean and deviation after DenseNet-121's block 2.

    Early layers describe texture, where late ones describe ImageNet's objects. The vector has
    unit length, and is the same for any 90° rotation or flip of the tile.
    """
    layers = model.features
    maps = _make_corner_views(images)
    stem = layers.conv0, layers.norm0, layers.pool0
    # timm's norm layers end in a ReLU, so the result is never negative.
    blocks = layers.denseblock1, layers.transition1, layers.denseblock2, layers.transition2.norm
    for layer in (*stem, *blocks):
        maps = layer(maps)
    mean = _average_over_views(maps)
    # E[x²] − E[x]² would suffer catastrophic cancellation in bfloat16.
    centre = mean[:, None].expand(-1, _VIEW_COUNT, -1).flatten(0, 1)[..., None, None]
    deviation = _average_over_views((maps - centre).square()).sqrt()
    statistics = torch.stack([mean, deviation], 1).pow(1 / 3)
    return torch.nn.functional.normalize(statistics, dim=2).flatten(1) * 0.5**0.5


def _make_corner_views(images: Tensor) -> Tensor:
    """Return each quadrant, mirrored to put its outer corner top left, and its transpose.

    Rotating or flipping the image only permutes these eight views, so pooling over them is
    invariant for the cost of two passes instead of eight.
    """
    half = images.shape[-1] // 2
    rows = torch.stack([images[..., :half, :], images[..., -half:, :].flip(2)], 1)
    corners = torch.cat([rows[..., :half], rows[..., -half:].flip(4)], 1)
    return torch.cat([corners, corners.transpose(3, 4)], 1).flatten(0, 1)


def _average_over_views(maps: Tensor) -> Tensor:
    return maps.mean((2, 3)).reshape(-1, _VIEW_COUNT, maps.shape[1]).mean(1)


POOLING_FUNCTIONS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "own": pool_natively,
    "average": pool_spatial_mean,
    "texture": pool_texture_statistics,
    "class_token": pool_class_token,
    "patch_mean": pool_patch_mean,
    "class_and_patch_mean": pool_class_and_patch_mean,
    "pooler_output": pool_with_pooler,
    "third_stage": pool_third_stage,
}
"""The keys are stored in recipes and in the ``config.json`` of trained models."""
