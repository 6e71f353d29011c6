"""Each preset, on a small model with random weights, against its published recipe."""

from typing import NamedTuple

import numpy as np
import pytest
import timm
import torch

from doc_examples import DOCS
from model_factories import WIDTH, Vit, normalise_tiles, save_model
from slidekin import Archive, SlidekinError
from slidekin.encoders.device import TorchEncoder
from slidekin.encoders.export import export_network
from slidekin.encoders.presets import PRESETS
from slidekin.encoders.registry import get_trainable_network, load_encoder, parse_network
from slidekin.encoders.validation import make_validation_tiles

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HALF = (0.5,) * 3, (0.5,) * 3
OPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
HIBOU = (0.7068, 0.5755, 0.722), (0.195, 0.2316, 0.1816)
LUNIT = (0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464)


class Recipe(NamedTuple):
    """``config`` is what the repository's own states, beyond the model's size."""

    directory_name: str
    architecture: str
    vit: Vit
    normalisation: tuple
    first_patch_index: int | None = None
    config: dict | None = None


def make_swiglu_vit(patch_px=14, **settings):
    return Vit(patch_px, int(WIDTH * 5.3375), has_swiglu=True, has_layer_scale=True, **settings)


REGISTERS = {"register_count": 4, "prefix_position_count": 0}
HIBOU_CONFIG = {"num_register_tokens": 4, "auto_map": {"AutoModel": "modeling_dinov2.Model"}}
KAIKO = "kaiko_ai_towards_large_pathology_fms"
RECIPES = {
    "uni": Recipe("UNI", "vit_large_patch16_224", Vit(16, has_layer_scale=True), IMAGENET),
    "uni2-h": Recipe(
        "UNI2-h",
        "vit_giant_patch14_224",
        make_swiglu_vit(register_count=8, prefix_position_count=0),
        IMAGENET,
    ),
    "virchow": Recipe("Virchow", "vit_huge_patch14_224", make_swiglu_vit(), IMAGENET, 1),
    "virchow2": Recipe(
        "Virchow2",
        "vit_huge_patch14_224",
        make_swiglu_vit(register_count=4, prefix_position_count=5),
        IMAGENET,
        5,
    ),
    **{
        f"h-optimus-{version}": Recipe(
            f"H-optimus-{version}",
            "vit_giant_patch14_reg4_dinov2",
            make_swiglu_vit(**REGISTERS),
            OPTIMUS,
        )
        for version in (0, 1)
    },
    "h0-mini": Recipe(
        "H0-mini",
        "vit_base_patch14_reg4_dinov2",
        make_swiglu_vit(**REGISTERS),
        OPTIMUS,
        config={"mlp_ratio": 5.33334, "global_pool": ""},
    ),
    "gigapath": Recipe(
        "prov-gigapath",
        "vit_giant_patch14_dinov2",
        make_swiglu_vit(16),
        IMAGENET,
        config={"patch_size": 16, "img_size": 224},
    ),
    "phikon": Recipe("phikon", "vit", Vit(16), IMAGENET),
    "phikon-v2": Recipe("phikon-v2", "dinov2", Vit(16, has_layer_scale=True), IMAGENET),
    "midnight": Recipe("midnight", "dinov2", make_swiglu_vit(), HALF, 1),
    **{
        name.lower(): Recipe(
            name, "dinov2", make_swiglu_vit(register_count=4), HIBOU, config=HIBOU_CONFIG
        )
        for name in ("hibou-b", "hibou-L")
    },
    **{
        f"kaiko-vit{size[0]}{patch_px}": Recipe(f"{name}.{KAIKO}", name, Vit(patch_px), HALF)
        for size in ("small", "base")
        for patch_px in (8, 16)
        for name in [f"vit_{size}_patch{patch_px}_224"]
    },
    "kaiko-vitl14": Recipe(
        f"vit_large_patch14_reg4_dinov2.{KAIKO}",
        "vit_large_patch14_reg4_dinov2",
        Vit(14, has_layer_scale=True, trained_px=518, **REGISTERS),
        HALF,
    ),
    **{
        f"lunit-vits{patch_px}": Recipe(f"{name}.lunit_dino", name, Vit(patch_px), LUNIT)
        for patch_px in (8, 16)
        for name in [f"vit_small_patch{patch_px}_224"]
    },
}
RESNET_METHODS = "bt", "mocov2", "swav"


@pytest.fixture
def weights_root(tmp_path, monkeypatch):
    monkeypatch.setenv("SLIDEKIN_WEIGHTS", str(tmp_path))
    monkeypatch.setenv("SLIDEKIN_CACHE", str(tmp_path / "cache"))
    return tmp_path


def save_small_model(weights_root, name):
    recipe = RECIPES[name]
    is_timm = recipe.architecture.startswith("vit_")
    save = recipe.vit.save_for_timm if is_timm else recipe.vit.save_for_transformers
    return save(weights_root / recipe.directory_name, recipe.architecture, **recipe.config or {})


def compute_expected(name, tiles):
    recipe = RECIPES[name]
    if name == "gigapath":
        tiles = tiles[:, 16:240, 16:240]
    tokens = recipe.vit.compute_tokens(normalise_tiles(tiles, *recipe.normalisation))
    if recipe.first_patch_index is None:
        return tokens[:, 0].numpy()
    return torch.cat([tokens[:, 0], tokens[:, recipe.first_patch_index :].mean(1)], 1).numpy()


def test_every_preset_is_tested_and_documented():
    assert set(PRESETS) == {*RECIPES, *(f"lunit-{m}" for m in RESNET_METHODS), "resnet50-trunc"}
    page = (DOCS / "foundation-models.md").read_text(encoding="utf-8")
    for name, preset in PRESETS.items():
        (row,) = (line for line in page.splitlines() if line[:1] == "|" and f"`{name}`" in line)
        assert f"| {preset.tile_um} |" in row and preset.licence in row


@pytest.mark.parametrize("name", RECIPES)
def test_transformer_preset_follows_its_recipe(name, weights_root):
    save_small_model(weights_root, name)
    encoder = TorchEncoder(parse_network(name), "cpu")
    assert encoder.size_px == (256 if name == "gigapath" else 224)
    tiles = make_validation_tiles(encoder.size_px)[:2]
    np.testing.assert_allclose(encoder.encode(tiles), compute_expected(name, tiles), atol=2e-3)


@pytest.mark.parametrize("name", [*(f"lunit-{m}" for m in RESNET_METHODS), "resnet50-trunc"])
def test_resnet_preset_follows_its_recipe(name, weights_root):
    is_truncated, model_args = name == "resnet50-trunc", {"layers": [1, 1, 1, 1], "base_width": 4}
    model = timm.create_model("resnet50", num_classes=0, **model_args).eval()
    config = {"architecture": "resnet50", "num_classes": 0, "model_args": model_args}
    directory_name = "resnet50.tv_in1k" if is_truncated else f"resnet50.{name.replace('-', '_')}"
    save_model(weights_root / directory_name, config | {"pretrained_cfg": {}}, model.state_dict())
    tiles = make_validation_tiles(224)[:2]
    layers = torch.nn.Sequential(*list(model.children())[: 7 if is_truncated else 8])
    with torch.no_grad():
        maps = layers(normalise_tiles(tiles, *(IMAGENET if is_truncated else LUNIT)))
    features = TorchEncoder(parse_network(name), "cpu").encode(tiles)
    assert features.shape[1] == (1024 if is_truncated else 2048)
    np.testing.assert_allclose(features, maps.mean((2, 3)), atol=1e-4)


@pytest.mark.parametrize("name", ["uni2-h", "gigapath", "phikon", "hibou-b"])
def test_each_family_converts_for_openvino(name, weights_root):
    save_small_model(weights_root, name)
    model, _ = export_network(parse_network(name))
    assert list(model.output(0).shape) == [1, WIDTH]


def test_preset_runs_on_openvino_by_name(weights_root):
    save_small_model(weights_root, "virchow2")
    encoder, tiles = load_encoder("virchow2"), make_validation_tiles(224)
    assert (encoder.backend, encoder.warnings) == ("openvino", ())
    features, expected = encoder.encode(tiles), compute_expected("virchow2", tiles)
    assert np.linalg.norm(features - expected) < 0.03 * np.linalg.norm(expected)


def test_repository_of_preset_means_that_preset():
    assert parse_network("hf:mahmoodlab/uni@cls_mean") == parse_network("uni@cls_mean")


def test_presets_weights_named_without_it_point_to_preset(weights_root):
    with pytest.raises(SlidekinError, match="Use the encoder virchow,"):
        load_encoder(str(save_small_model(weights_root, "virchow")), "cpu:0")
    save_small_model(weights_root, "lunit-vits16")
    encoder = load_encoder("timm:hf-hub:1aurent/vit_small_patch16_224.lunit_dino", "cpu:0")
    assert encoder.recipe["mean"] == [0.3] * 3 and "encoder lunit-vits16" in encoder.warnings[0]


def test_preset_is_not_fine_tuned_with_wrong_recipe():
    with pytest.raises(SlidekinError, match="lunit-vits8 cannot be fine-tuned"):
        get_trainable_network("lunit-vits8")


@pytest.mark.parametrize(
    ("encoder", "options", "expected"),
    [
        ("uni", {}, (128, 256)),
        (["lbp", "hf:paige-ai/Virchow2@cls"], {}, (112, 224)),
        ("lbp+phikon", {}, (112, 224)),
        ("uni", {"tile_um": 256}, (256, 512)),
        ("uni", {"tile_px": 300}, (None, 300)),
        ("hf:facebook/dinov2-small", {}, (256, 512)),
    ],
)
def test_preset_sets_tile_size_unless_one_is_provided(encoder, options, expected, tmp_path):
    Archive.create(tmp_path, encoder, **options)
    tiling = Archive.create(tmp_path, exist_ok=True).get_reader().snapshot.settings.tiling
    assert (tiling.tile_um, tiling.tile_px) == expected


def test_preset_receives_tiles_of_its_own_size(slides, weights_root):
    save_small_model(weights_root, "phikon")
    archive = Archive.create(weights_root / "new", "phikon", device="cpu:0")
    assert archive.add(slides / "a.tif").warnings == []
    assert set(archive.tiles("a.tif").boxes[:, 2]) == {224}


def test_preset_warns_of_archive_with_other_tile_size(slides, weights_root):
    save_small_model(weights_root, "phikon")
    Archive.create(weights_root / "old", "lbp").add(slides / "a.tif")
    archive = Archive.create(weights_root / "old", "phikon", exist_ok=True, device="cpu:0")
    assert archive.add().warnings == [
        ("phikon", "it expects tiles of 112 µm, and this archive's are 256 µm")
    ]
