"""A placeholder image for a source whose pixels cannot be read."""

import numpy as np
from PIL import Image, ImageDraw

from slidekin.core.types import Boxes, Pixels, Source

_SIZE_PX = 1024
_BACKGROUND_RGB, _TILE_RGB, _OUTLINE_RGB = (36, 42, 50), (96, 110, 128), (58, 67, 80)


def render_tile_layout(source: Source, tile_boxes: Boxes) -> Pixels:
    """Draw ``tile_boxes``, so that a user can select a region. A volume shows slice 0."""
    width, height = max(source.width, 1), max(source.height // source.slices, 1)
    scale = _SIZE_PX / max(width, height)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    image = Image.new("RGB", size, _BACKGROUND_RGB)
    draw = ImageDraw.Draw(image)
    boxes = tile_boxes * scale
    for x, y, box_width, box_height in boxes[(boxes[:, 2:] > 0).all(axis=1)].tolist():
        draw.rectangle(
            (x, y, x + box_width, y + box_height),
            _TILE_RGB,
            _OUTLINE_RGB if box_width > 6 else None,
        )
    return np.asarray(image)
