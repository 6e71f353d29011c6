"""Specifications of pretrained networks."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from slidekin.core.errors import SlidekinError

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
CHECKPOINT_FILE = "checkpoint.safetensors"
"""Exists in an output directory until its training has finished."""
POOLING_BY_OPTION = {
    "cls": "class_token",
    "mean": "patch_mean",
    "cls_mean": "class_and_patch_mean",
    "pooler": "pooler_output",
}
OPTION_PATTERN = "|".join((r"\d+", "int8", *POOLING_BY_OPTION))
"""Matches what may follow an "@" in a network's name."""


class Normalisation(NamedTuple):
    """Per RGB channel, for pixel values from 0 to 1."""

    mean: tuple[float, float, float]
    std: tuple[float, float, float]


class ConversionError(SlidekinError):
    """A network runs in torch, but OpenVINO cannot reproduce it. The message is the cause."""


@dataclass(frozen=True, slots=True)
class Network:
    """``weights`` is a repository on the Hugging Face hub, or the absolute path of a directory.

    ``pooling`` is a key of ``POOLING_FUNCTIONS``. A ``size_px`` or ``normalisation`` of None is
    the model's own. ``model_args`` are constructor arguments, with a class as "module:name".
    With ``crop_px``, the model sees only that much of the tile's centre.
    """

    weights: str
    pooling: str = "own"
    size_px: int | None = None
    int8: bool = False
    normalisation: Normalisation | None = None
    model_args: tuple[tuple[str, Any], ...] = ()
    crop_px: int | None = None

    def find_local_directory(self) -> Path | None:
        """Return ``weights`` if it is a path, its copy under SLIDEKIN_WEIGHTS, or None."""
        if root := os.environ.get("SLIDEKIN_WEIGHTS"):
            local_copy = Path(root).expanduser() / Path(self.weights).name
            if local_copy.is_dir() and not Path(self.weights).is_dir():
                return local_copy
        return Path(self.weights) if Path(self.weights).is_absolute() else None

    def apply_option(self, option: str) -> Network:
        """Return a copy with ``option``, the text after an "@" in an encoder's name, applied."""
        if option == "int8":
            return replace(self, int8=True)
        if option in POOLING_BY_OPTION:
            return replace(self, pooling=POOLING_BY_OPTION[option])
        if not re.fullmatch(r"\d+", option) or not 32 <= int(option) <= 4096:
            raise SlidekinError(
                "after @ comes int8, an input size of 32 to 4096 or a pooling "
                f"({', '.join(POOLING_BY_OPTION)}), not {option!r}"
            )
        return replace(self, size_px=int(option), crop_px=None)


TEXTURE = Network("timm/densenet121.tv_in1k", "texture", 128)
DENSENET121 = Network("timm/densenet121.tv_in1k", "average")
INCEPTION_V3 = Network("timm/inception_v3.tv_in1k", "average")
VGG16 = Network("timm/vgg16.tv_in1k", "average")
