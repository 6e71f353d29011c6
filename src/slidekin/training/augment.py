"""Random, label-preserving image augmentation."""

import torch
from torch import Tensor
from torch.nn import functional

_MAX_SHIFT_FRACTION = 1 / 8
_MAX_LOG_STAIN_GAIN, _MAX_HUE_MIXING, _MAX_BLUR_WEIGHT = 0.35, 0.25, 0.7


def augment_images(images: Tensor, upright: bool) -> Tensor:
    """Randomly shift ``images`` and perturb their stain and sharpness.

    ``images`` has shape (n, 3, size_px, size_px) and values in [0, 1]. Unless ``upright`` is set,
    each image is also flipped at random and rotated by a random multiple of 90 degrees.
    """
    return _perturb_sharpness(_perturb_stain(_perturb_geometry(images, upright))).clamp(0, 1)


def _perturb_geometry(images: Tensor, upright: bool) -> Tensor:
    size_px = images.shape[-1]
    margin_px, crops = int(size_px * _MAX_SHIFT_FRACTION), []
    for image in functional.pad(images, [margin_px] * 4, "reflect"):
        top, left = torch.randint(2 * margin_px + 1, (2,)).tolist()
        is_transposed, rotation_count = divmod(0 if upright else int(torch.randint(8, ())), 4)
        crop = image[:, top : top + size_px, left : left + size_px]
        crops.append((crop.mT if is_transposed else crop).rot90(rotation_count, (1, 2)))
    return torch.stack(crops)


def _perturb_stain(images: Tensor) -> Tensor:
    """Scale the optical density and mix its chromatic part. Grey pixels remain grey."""
    identity = torch.eye(3)
    hue = _MAX_HUE_MIXING * _sample_uniform(len(images), 3, 3) @ (identity - 1 / 3)
    mixing = (identity + hue) * (_MAX_LOG_STAIN_GAIN * _sample_uniform(len(images), 1, 1)).exp()
    density = images.clamp(min=1 / 255).log().flatten(2)
    return (mixing.to(images.device) @ density).exp().view(images.shape)


def _perturb_sharpness(images: Tensor) -> Tensor:
    """Interpolate towards a 3×3 box blur. A negative weight sharpens the image."""
    padded = functional.pad(images, [1] * 4, "replicate")
    row_sums = padded[..., :-2] + padded[..., 1:-1] + padded[..., 2:]
    blurred = (row_sums[..., :-2, :] + row_sums[..., 1:-1, :] + row_sums[..., 2:, :]) / 9
    weights = _MAX_BLUR_WEIGHT * _sample_uniform(len(images), 1, 1, 1).to(images.device)
    return images.lerp(blurred, weights)


def _sample_uniform(*shape: int) -> Tensor:
    """Return uniform random values in [-1, 1)."""
    return 2 * torch.rand(shape) - 1
