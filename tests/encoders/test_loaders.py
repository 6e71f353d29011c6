"""Models in the layouts of transformers and timm, from the hub and from local directories."""

import json

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

from model_factories import Vit, normalise_tiles
from slidekin import SlidekinError
from slidekin.encoders.presets import IMAGENET
from slidekin.encoders.registry import describe_encoder, load_encoder
from slidekin.encoders.validation import make_validation_tiles, matches_reference

VIT = Vit(16, has_layer_scale=True, register_count=4, trained_px=64)
MEAN, STD = [0.6, 0.5, 0.4], [0.1, 0.2, 0.3]
SMALL = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def load_in_torch(name):
    return load_encoder(describe_encoder(name).encoder, "cpu:0")


@pytest.fixture
def model_directory(tmp_path):
    directory = VIT.save_for_transformers(tmp_path / "model@lab", "dinov2_with_registers")
    settings = {"image_mean": MEAN, "image_std": STD, "size": {"height": 64, "width": 64}}
    (directory / "preprocessor_config.json").write_text(json.dumps(settings))
    return directory


@pytest.fixture
def downloaded_names(tmp_path, monkeypatch):
    """The files that are requested from the hub, whose cache appears empty."""
    names, download = [], huggingface_hub.hf_hub_download

    def record_download(repository, name, **options):
        names.append(name)
        assert name.endswith(".json")
        return download(repository, name, **options)

    monkeypatch.setenv("SLIDEKIN_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", record_download)
    return names


def test_real_transformers_weights_agree_with_library():
    encoder, tiles = load_encoder("hf:facebook/dinov2-small"), make_validation_tiles(224)
    assert (encoder.backend, encoder.warnings, encoder.size_px) == ("openvino", (), 224)
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    with torch.no_grad():
        expected = model(normalise_tiles(tiles, *IMAGENET)).last_hidden_state[:, 0]
    assert matches_reference(encoder.encode(tiles), expected.numpy(), 0.999)


def test_real_timm_weights_of_fixed_size_agree_with_library_at_another_size():
    name, tiles = "vit_small_patch14_dinov2.lvd142m", make_validation_tiles(224)
    encoder = load_encoder(f"timm:{name}@224@cls_mean")
    assert encoder.backend == "openvino"
    model = timm.create_model(name, pretrained=True, dynamic_img_size=True).eval()
    with torch.no_grad():
        tokens = model.forward_features(normalise_tiles(tiles, *IMAGENET))
    expected = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)
    assert matches_reference(encoder.encode(tiles), expected.numpy(), 0.999)


def test_truncated_resnet_agrees_with_timms_feature_extractor_on_real_weights():
    model = timm.create_model("resnet50.tv_in1k", True, features_only=True, out_indices=[3]).eval()
    tiles = make_validation_tiles(224)
    with torch.no_grad():
        expected = model(normalise_tiles(tiles, *IMAGENET))[0].mean((2, 3))
    assert matches_reference(load_encoder("resnet50-trunc").encode(tiles), expected.numpy(), 0.999)


@pytest.mark.parametrize("option", ["", "@cls", "@pooler", "@mean", "@cls_mean", "@96@mean"])
def test_directory_takes_pooling_and_size(option, model_directory):
    assert describe_encoder(f"{model_directory}{option}").name == f"model@lab{option}"
    encoder, tiles = (
        load_in_torch(f"{model_directory}{option}"),
        make_validation_tiles(96 if "96" in option else 64),
    )
    tokens = VIT.compute_tokens(normalise_tiles(tiles, MEAN, STD))
    parts = [] if option.endswith("@mean") else [tokens[:, 0]]
    parts += [tokens[:, 5:].mean(1)] if option.endswith("mean") else []
    np.testing.assert_allclose(encoder.encode(tiles), torch.cat(parts, 1), atol=2e-3)
    assert encoder.warnings == ()


@pytest.mark.parametrize(
    ("config", "compute_expected"),
    [
        (
            transformers.ResNetConfig(hidden_sizes=[8, 8], depths=[1, 1], embedding_size=8),
            lambda model, images: model(images).pooler_output.flatten(1),
        ),
        (
            transformers.SwinConfig(embed_dim=8, depths=[1, 1], num_heads=[1, 1]),
            lambda model, images: model(images).pooler_output,
        ),
        (
            transformers.CLIPConfig(vision_config=SMALL, text_config=SMALL),
            lambda model, images: model.visual_projection(model.vision_model(images).pooler_output),
        ),
        (
            transformers.ViTMAEConfig(**SMALL),
            lambda model, images: (
                setattr(model.config, "mask_ratio", 0.0) or model(images).last_hidden_state[:, 0]
            ),
        ),
    ],
    ids=["resnet", "swin", "clip", "mae"],
)
def test_default_pooling_suits_architecture(config, compute_expected, tmp_path):
    model, tiles = transformers.AutoModel.from_config(config).eval(), make_validation_tiles(224)[:2]
    model.save_pretrained(tmp_path)
    encoder = load_in_torch(tmp_path)
    with torch.no_grad():
        expected = compute_expected(model, normalise_tiles(tiles, *IMAGENET))
    np.testing.assert_allclose(encoder.encode(tiles), expected, atol=1e-4)
    assert "ImageNet's normalisation is assumed" in encoder.warnings[0]


def test_randomly_initialised_layers_are_never_used(model_directory, tmp_path):
    with pytest.raises(SlidekinError, match="it has no trained pooler"):
        load_in_torch(f"{Vit(16).save_for_transformers(tmp_path / 'vit', 'vit')}@pooler")
    weights = load_file(model_directory / "model.safetensors")
    del weights["embeddings.register_tokens"]
    save_file(weights, model_directory / "model.safetensors")
    with pytest.raises(SlidekinError, match=r"such as embeddings\.register_tokens"):
        load_in_torch(model_directory)


def test_impossible_option_is_refused(model_directory):
    with pytest.raises(SlidekinError, match="must be a multiple of 16"):
        load_in_torch(f"{model_directory}@100")
    with pytest.raises(SlidekinError, match="it has no class token"):
        load_in_torch("timm:resnet18@32@cls")
    with pytest.raises(
        SlidekinError, match=r"a pooling \(cls, mean, cls_mean, pooler\), not 'max'"
    ):
        describe_encoder("uni@max")
    with pytest.raises(SlidekinError, match="is named like hf:OWNER/NAME"):
        describe_encoder("hf:phikon")


def test_remote_code_runs_only_for_model_that_user_names(model_directory, tmp_path, monkeypatch):
    marker = tmp_path / "code ran"
    (model_directory / "custom.py").write_text(
        "from transformers import Dinov2WithRegistersModel\n"
        f"open({str(marker)!r}, 'w').close()\n"
        "class Model(Dinov2WithRegistersModel): pass\n"
    )
    # transformers renames the keys of older checkpoints only for its own classes.
    weights = transformers.AutoModel.from_pretrained(model_directory).state_dict()
    save_file({key: weights[key].clone() for key in weights}, model_directory / "model.safetensors")
    path = model_directory / "config.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"auto_map": {"AutoModel": "custom.Model"}})
    )
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setenv("SLIDEKIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SLIDEKIN_TRUST_REMOTE_CODE", "another/model")
    with pytest.raises(SlidekinError, match=f"set SLIDEKIN_TRUST_REMOTE_CODE={model_directory}"):
        load_in_torch(model_directory)
    assert not marker.exists()
    monkeypatch.setenv("SLIDEKIN_TRUST_REMOTE_CODE", f"another/model,{model_directory}")
    tiles = make_validation_tiles(64)
    expected = VIT.compute_tokens(normalise_tiles(tiles, MEAN, STD))[:, 0].numpy()
    assert (
        matches_reference(load_encoder(str(model_directory)).encode(tiles), expected)
        and marker.exists()
    )


def test_language_model_is_refused_before_its_weights_are_downloaded(downloaded_names):
    with pytest.raises(SlidekinError, match="is a bert model, not an image encoder"):
        load_in_torch("hf:sentence-transformers/all-MiniLM-L6-v2")
    assert downloaded_names == ["config.json"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"model_cfg": {}}', "neither timm's layout nor that of transformers"),
        ('{"model_type": "conch"}', "model_type 'conch', which transformers .* does not know"),
        ('{"model_type": "vit", "auto_map": {}}', "SLIDEKIN_TRUST_REMOTE_CODE=lab/model"),
        ("<html>", "is not valid JSON"),
    ],
)
def test_unknown_layout_is_refused_before_its_weights_are_downloaded(
    content, message, tmp_path, monkeypatch
):
    (tmp_path / "config.json").write_text(content)
    files = {"config.json": tmp_path / "config.json"}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name, **__: files[name])
    with pytest.raises(SlidekinError, match=message):
        load_in_torch("hf:lab/model")
