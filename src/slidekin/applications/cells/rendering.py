"""Rendering nuclei over their tissue."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from slidekin.applications.cells.segmentation import Labels, Mask
from slidekin.core.types import Int64Array, Pixels

_OUTLINE_COLOUR = np.array([0, 255, 90], np.uint8)
_COLOURS = "#00d26a", "#ffd500", "#00a6ff", "#ff5a1f", "#00f0f0", "#ffffff", "#1a1aff", "#7a4a00"
"""These contrast with H&E's pink and purple. All further legend entries use ``_OTHER_COLOUR``."""
_OTHER_COLOUR = "#8c8c8c"
_OPACITY = 0.7
_LINE_HEIGHT_PX, _LEGEND_WIDTH_PX = 30, 300


def draw_outlines(pixels: Pixels, labels: Labels) -> Image.Image:
    return Image.fromarray(np.where(_find_edges(labels)[..., None], _OUTLINE_COLOUR, pixels))


def draw_votes(
    pixels: Pixels, labels: Labels, ranks: Int64Array, legend: Sequence[str]
) -> Image.Image:
    """Fill nucleus i with the colour of ``legend[ranks[i]]``, and append the legend."""
    palette = np.array([ImageColor.getrgb(colour) for colour in (*_COLOURS, _OTHER_COLOUR)])
    is_nucleus, overlay = labels > 0, pixels.copy()
    tints = palette[ranks.clip(max=len(_COLOURS))][labels[is_nucleus] - 1]
    overlay[is_nucleus] = _OPACITY * tints + (1 - _OPACITY) * pixels[is_nucleus]
    overlay[_find_edges(labels)] //= 2

    lines = [*legend[: len(_COLOURS)], *(["others"] if len(legend) > len(_COLOURS) else [])]
    height, width = labels.shape
    size = width + _LEGEND_WIDTH_PX, max(height, _LINE_HEIGHT_PX * (len(lines) + 1))
    image = Image.new("RGB", size, "white")
    image.paste(Image.fromarray(overlay))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(18)
    for index, line in enumerate(lines):
        left, top = width + 16, 16 + index * _LINE_HEIGHT_PX
        draw.rectangle((left, top, left + 20, top + 20), tuple(palette[index].tolist()), "black")
        draw.text((left + 30, top), " ".join(line.split())[:60], "black", font)
    return image


def _find_edges(labels: Labels) -> Mask:
    from skimage.segmentation import find_boundaries

    return find_boundaries(labels, mode="inner")
