"""Pathology foundation models, as rows of data.

A row states what the repository's ``config.json`` omits or gets wrong. ``tile_um`` is the patch
size that TRIDENT recommends at 20x, which is taken as 0.5 µm/px.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slidekin.encoders.networks import Network, Normalisation

IMAGENET = Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_HALF = Normalisation((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
_HIBOU = Normalisation((0.7068, 0.5755, 0.722), (0.195, 0.2316, 0.1816))
_LUNIT = Normalisation((0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464))
_OPTIMUS = Normalisation((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))

_LAYER_SCALE = {"init_values": 1e-5}
_SWIGLU = _LAYER_SCALE | {"mlp_layer": "timm.layers:SwiGLUPacked", "act_layer": "torch.nn:SiLU"}
_VIRCHOW = _SWIGLU | {"mlp_ratio": 5.3375, "global_pool": ""}
_UNI2 = _SWIGLU | {
    "patch_size": 14,
    "embed_dim": 1536,
    "depth": 24,
    "num_heads": 24,
    "mlp_ratio": 5.33334,
    "no_embed_class": True,
    "reg_tokens": 8,
}
# Hibou's repositories bring their own code for DINOv2 with registers, which transformers now has.
_WITH_REGISTERS = {"model_type": "dinov2_with_registers"}

_APACHE, _NC_ND, _OWKIN = "Apache 2.0", "CC BY-NC-ND 4.0", "Owkin non-commercial"


@dataclass(frozen=True, slots=True)
class Preset:
    """``is_gated`` is whether the hub requires an approved account, or None if that is unknown."""

    network: Network
    tile_um: float
    licence: str
    is_gated: bool | None

    @property
    def summary(self) -> str:
        gating = ", gated" if self.is_gated else ""
        return f"{self.network.weights}, on tiles of {self.tile_um:g} µm ({self.licence}{gating})"


def _make_network(
    repository: str,
    normalisation: Normalisation = IMAGENET,
    model_args: dict[str, Any] | None = None,
    pooling: str = "class_token",
    size_px: int = 224,
    crop_px: int | None = None,
) -> Network:
    arguments = tuple((model_args or {}).items())
    return Network(repository, pooling, size_px, False, normalisation, arguments, crop_px)


_JOINED = "class_and_patch_mean"
_KAIKO_ARCHITECTURES = {
    "vits8": "vit_small_patch8_224",
    "vits16": "vit_small_patch16_224",
    "vitb8": "vit_base_patch8_224",
    "vitb16": "vit_base_patch16_224",
    "vitl14": "vit_large_patch14_reg4_dinov2",
}
_LUNIT_PORTS = {
    "vits8": ("vit_small_patch8_224.lunit_dino", "class_token"),
    "vits16": ("vit_small_patch16_224.lunit_dino", "class_token"),
    "bt": ("resnet50.lunit_bt", "patch_mean"),
    "mocov2": ("resnet50.lunit_mocov2", "patch_mean"),
    "swav": ("resnet50.lunit_swav", "patch_mean"),
}

PRESETS = {
    "uni": Preset(_make_network("MahmoodLab/UNI", IMAGENET, _LAYER_SCALE), 128, _NC_ND, True),
    "uni2-h": Preset(_make_network("MahmoodLab/UNI2-h", IMAGENET, _UNI2), 128, _NC_ND, True),
    "virchow": Preset(
        _make_network("paige-ai/Virchow", IMAGENET, _VIRCHOW, _JOINED), 112, _APACHE, True
    ),
    "virchow2": Preset(
        _make_network("paige-ai/Virchow2", IMAGENET, _VIRCHOW | {"reg_tokens": 4}, _JOINED),
        112,
        _NC_ND,
        True,
    ),
    "h-optimus-0": Preset(
        _make_network("bioptimus/H-optimus-0", _OPTIMUS, _LAYER_SCALE), 112, _APACHE, None
    ),
    "h-optimus-1": Preset(
        _make_network("bioptimus/H-optimus-1", _OPTIMUS, _LAYER_SCALE), 112, _NC_ND, True
    ),
    "h0-mini": Preset(_make_network("bioptimus/H0-mini", _OPTIMUS, _SWIGLU), 112, _NC_ND, True),
    "gigapath": Preset(
        _make_network("prov-gigapath/prov-gigapath", size_px=256, crop_px=224),
        128,
        "Apache 2.0 with conditions",
        True,
    ),
    "phikon": Preset(_make_network("owkin/phikon"), 112, _OWKIN, False),
    "phikon-v2": Preset(_make_network("owkin/phikon-v2"), 112, _OWKIN, False),
    "midnight": Preset(_make_network("kaiko-ai/midnight", _HALF, None, _JOINED), 112, "MIT", None),
    "hibou-b": Preset(_make_network("histai/hibou-b", _HIBOU, _WITH_REGISTERS), 112, _APACHE, True),
    "hibou-l": Preset(_make_network("histai/hibou-L", _HIBOU, _WITH_REGISTERS), 112, _APACHE, True),
    **{
        f"kaiko-{name}": Preset(
            _make_network(f"1aurent/{architecture}.kaiko_ai_towards_large_pathology_fms", _HALF),
            128,
            "Kaiko non-commercial",
            False,
        )
        for name, architecture in _KAIKO_ARCHITECTURES.items()
    },
    **{
        f"lunit-{name}": Preset(
            _make_network(f"1aurent/{port}", _LUNIT, None, pooling),
            112,
            "Lunit non-commercial",
            False,
        )
        for name, (port, pooling) in _LUNIT_PORTS.items()
    },
    "resnet50-trunc": Preset(
        _make_network("timm/resnet50.tv_in1k", pooling="third_stage"), 128, "BSD 3-Clause", False
    ),
}


def find_preset_name(network: Network) -> str | None:
    """Return the preset for a repository, or for a local directory named after one.

    Models of the ``timm`` account are complete without a preset, so they have none.
    """
    for name, preset in PRESETS.items():
        owner, _, model = preset.network.weights.casefold().partition("/")
        weights = network.weights.casefold()
        is_local_copy = Path(weights).is_absolute() and Path(weights).name == model
        if owner != "timm" and (weights == f"{owner}/{model}" or is_local_copy):
            return name
    return None
