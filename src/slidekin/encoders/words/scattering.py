"""The scattering transform (Bruna and Mallat, 2013), compressed over orientation."""

from functools import cache

import numpy as np
from scipy import fft

from slidekin.core.types import Pixels
from slidekin.encoders.handcrafted.base import Array, convert_to_grey
from slidekin.encoders.words.local import LocalEncoder
from slidekin.kernels.topk import kernel

SCALES, ANGLES = 3, 8
_PAIRS = [(fine, coarse) for coarse in range(SCALES) for fine in range(coarse)]
_FLOOR = 0.02
"""In grey levels. Responses below this are rounding error, which a logarithm would amplify."""
_LEVELS_PER_OCTAVE = 24


class LocalScattering(LocalEncoder):
    """The mean brightness, and the logarithms of the compressed coefficients, every 8 pixels."""

    recipe_name = "LocalScattering"
    width = 1 + SCALES + len(_PAIRS) * ANGLES

    def encode_tile(self, tile: Pixels) -> Array:
        values = compute_coefficients(convert_to_grey(tile))
        values[1:] = _LEVELS_PER_OCTAVE * np.log2(1 + values[1:].clip(min=0) / _FLOOR)
        return np.moveaxis(values, 0, -1).round().clip(0, 255)


def compute_coefficients(image: Array) -> Array:
    """Return a square image's coefficients of orders 0, 1 and 2, as (paths, rows, columns).

    Paths that differ only by a rotation are averaged: one is left for each scale, and one for each
    pair of scales and angle between the two wavelets. Convolutions wrap around, so positions on the
    edge are omitted.
    """
    size, pixels = len(image), image.astype(np.float32)
    spectrum = fft.fft2(pixels)[None]
    first_order = [
        _compute_moduli(spectrum, _build_wavelets(size, scale, 0), 2**scale)
        for scale in range(SCALES)
    ]
    maps: list[Array] = [
        pixels[None],
        *(moduli.mean(axis=0, keepdims=True) for moduli in first_order),
    ]
    spectra = [fft.fft2(moduli) for moduli in first_order[:-1]]
    for fine, coarse in _PAIRS:
        bank, step = _build_wavelets(size, coarse, fine), 2 ** (coarse - fine)
        rotated = (
            _compute_moduli(spectra[fine], bank, step, rotation) for rotation in range(ANGLES)
        )
        maps.append(np.stack([moduli.mean(axis=0) for moduli in rotated]))
    windows = (_build_windows(size, stack.shape[-1]) for stack in maps)
    return np.concatenate([w @ stack @ w.T for w, stack in zip(windows, maps, strict=True)])


def _compute_moduli(spectra: Array, bank: Array, step: int, rotation: int = 0) -> Array:
    return np.abs(fft.ifft2(_filter_spectra(spectra, bank, step, rotation), overwrite_x=True))


@kernel
def _filter_spectra(spectra: Array, bank: Array, step: int, rotation: int) -> Array:
    """Multiply spectrum i, or the only one, by wavelet i + ``rotation``; subsample by ``step``."""
    size = bank.shape[1] // step
    folded = np.zeros((len(bank), size, 2 * size), np.float32)
    for i in range(len(bank)):
        spectrum = spectra[i % len(spectra)].view(np.float32)
        wavelet = bank[(i + rotation) % len(bank)]
        for row in range(bank.shape[1]):
            total = folded[i, row % size]
            for start in range(0, bank.shape[2], len(total)):
                values, gains = spectrum[row, start:], wavelet[row, start:]
                for index in range(len(total)):
                    total[index] += values[index] * gains[index]
    return folded.view(np.complex64)


@cache
def _build_wavelets(size: int, scale: int, halvings: int) -> Array:
    """Return the spectra of a scale's Morlet wavelets, for an image halved ``halvings`` times.

    Each gain is repeated for the real and imaginary parts, and includes the subsampling factor.
    """
    sigma, frequency, slant = 0.8 * 2**scale, 0.75 * np.pi / 2**scale, 4 / ANGLES
    y, x = np.meshgrid(*[fft.fftfreq(size, 1 / size)] * 2, indexing="ij")
    angles = np.pi * np.arange(ANGLES)[:, None, None] / ANGLES
    u, v = x * np.cos(angles) + y * np.sin(angles), y * np.cos(angles) - x * np.sin(angles)
    envelope = np.exp(-(u**2 + (slant * v) ** 2) / (2 * sigma**2))
    waves = envelope * np.exp(1j * frequency * u)
    waves -= envelope * waves.sum((1, 2), keepdims=True) / envelope.sum((1, 2), keepdims=True)
    gains = fft.fft2(waves).real * slant / (2 * np.pi * sigma**2) / 4 ** (scale - halvings)
    indices = fft.fftfreq(size >> halvings, 1 / (size >> halvings)).round().astype(int)
    return np.ascontiguousarray(gains[:, indices][:, :, indices].repeat(2, axis=2), np.float32)


@cache
def _build_windows(size: int, sample_count: int) -> Array:
    """Return Gaussian weights over ``sample_count`` samples, with one row per output position."""
    centres = np.arange(2**SCALES, size, 2**SCALES)
    distances = centres[:, None] - np.arange(0, size, size // sample_count)
    weights = np.exp(-(distances**2) / (2 * (0.8 * 2 ** (SCALES - 1)) ** 2))
    # Denormal weights would slow the products down many times.
    weights[weights < 1e-9] = 0
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
