"""Rendering of a neuron on its two longest principal axes, so that similar cells look similar."""

import math

import cv2
import numpy as np

from slidekin.core.types import Pixels
from slidekin.readers.skeleton import Skeleton, compute_norms

_DEFAULT_COLOUR = 29, 35, 48
_SOMA_COLOUR = 214, 96, 0
_COLOUR_BY_TYPE = {2: (24, 74, 150), 3: (178, 34, 52), 4: (128, 48, 160)}
"""Axon, basal dendrite and apical dendrite."""
_SUPERSAMPLING = 2
_FILL_FRACTION = 0.88
_MAX_LINE_WIDTH_PX = 12


def render_skeleton(skeleton: Skeleton, size_px: int) -> Pixels:
    """Return a square image with the longest axis vertical.

    Soma nodes are discs and other roots are rings. The scale bar is in the file's units.
    """
    canvas_px = size_px * _SUPERSAMPLING
    projected = skeleton.aligned_points[:, [1, 0]]
    low, high = projected.min(axis=0), projected.max(axis=0)
    span = max(float((high - low).max()), 2 * skeleton.radii.max(), 1e-9)
    scale = _FILL_FRACTION * canvas_px / span
    positions = np.rint((projected - (low + high) / 2) * scale + canvas_px / 2).astype(np.int32)
    canvas = np.full((canvas_px, canvas_px, 3), 255, np.uint8)

    children = np.flatnonzero(skeleton.parents >= 0)
    segments = np.stack([positions[children], positions[skeleton.parents[children]]], axis=1)
    # Lines have half the true width, so that the branches of a dense arbor do not merge.
    widths = (
        np.rint(skeleton.radii[children] * scale)
        .clip(_SUPERSAMPLING, _MAX_LINE_WIDTH_PX)
        .astype(np.int64)
    )
    types = skeleton.types[children].clip(0, max(_COLOUR_BY_TYPE) + 1)
    for node_type, width in np.unique(np.column_stack([types, widths]), axis=0).tolist():
        selected = list(segments[(types == node_type) & (widths == width)])
        cv2.polylines(
            canvas, selected, False, _COLOUR_BY_TYPE.get(node_type, _DEFAULT_COLOUR), width
        )
    soma = np.flatnonzero(skeleton.is_soma)
    if len(soma) == 3:  # NeuroMorpho.Org writes a sphere as its centre and two poles.
        soma = soma[[compute_norms(projected[soma] - projected[soma].mean(axis=0)).argmin()]]
    for node in soma:
        radius = max(4 * _SUPERSAMPLING, round(skeleton.radii[node] * scale))
        cv2.circle(canvas, positions[node].tolist(), radius, _SOMA_COLOUR, cv2.FILLED)
    for position in positions[(skeleton.parents < 0) & ~skeleton.is_soma].tolist():
        cv2.circle(canvas, position, 5 * _SUPERSAMPLING, _SOMA_COLOUR, 2 * _SUPERSAMPLING)
    _draw_scale_bar(canvas, span, scale)
    return np.asarray(cv2.resize(canvas, (size_px, size_px), interpolation=cv2.INTER_AREA))


def _draw_scale_bar(canvas: Pixels, span: float, scale: float) -> None:
    power = 10.0 ** math.floor(math.log10(span / 4))
    length = power * max(step for step in (1, 2, 5) if step == 1 or step * power <= span / 4)
    left, bottom = len(canvas) // 32, len(canvas) * 31 // 32
    cv2.line(
        canvas,
        (left, bottom),
        (left + round(length * scale), bottom),
        _DEFAULT_COLOUR,
        2 * _SUPERSAMPLING,
    )
    text_origin, font_scale = (left, bottom - 8 * _SUPERSAMPLING), 0.7 * _SUPERSAMPLING
    cv2.putText(
        canvas,
        f"{length:g}",
        text_origin,
        cv2.FONT_HERSHEY_SIMPLEX,
        font_scale,
        _DEFAULT_COLOUR,
        _SUPERSAMPLING,
    )
