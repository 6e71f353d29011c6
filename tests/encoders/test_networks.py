import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from timm.models._hub import save_for_hf

import factories
from slidekin import Archive, SlidekinError
from slidekin.encoders.device import TorchEncoder
from slidekin.encoders.networks import DENSENET121, TEXTURE, Network
from slidekin.encoders.registry import describe_encoder, load_encoder


def make_tiles(size, count=2):
    return np.stack([factories.generate_tissue(size, size, seed) for seed in range(count)])


def compute_min_cosine(features, expected):
    norm_products = np.linalg.norm(features, axis=1) * np.linalg.norm(expected, axis=1)
    return ((features * expected).sum(1) / norm_products).min()


def encode_with_timm(model, batch, pooled=False):
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    images = ((torch.from_numpy(batch) / 255 - mean) / std).permute(0, 3, 1, 2)
    with torch.no_grad():
        return (model.forward_features(images).mean((2, 3)) if pooled else model(images)).numpy()


def save_small_model(directory, seed):
    """Save and return a model in timm's layout, with its own size and normalisation."""
    torch.manual_seed(seed)
    config = {"mean": (0.7, 0.5, 0.6), "std": (0.1, 0.2, 0.3), "input_size": (3, 64, 64)}
    model = timm.create_model("test_resnet", num_classes=0, pretrained_cfg_overlay=config).eval()
    save_for_hf(model, directory, safe_serialization=True)
    return model


@pytest.mark.parametrize(
    ("name", "size", "dimension"),
    [("densenet121", 224, 1024), ("inception_v3", 299, 2048), ("vgg16", 224, 512)],
)
def test_built_in_networks_match_timm_on_openvino(name, size, dimension):
    encoder = load_encoder(name)
    assert (encoder.backend, encoder.warnings) == ("openvino", ())
    features = encoder.encode(make_tiles(size))
    reference_model = timm.create_model(f"{name}.tv_in1k", pretrained=True).eval()
    assert features.shape == (2, dimension) and features.dtype == np.float32
    assert (
        compute_min_cosine(
            features, encode_with_timm(reference_model, make_tiles(size), pooled=True)
        )
        > 0.999
    )


def test_torch_encoder_matches_timm():
    reference_model = timm.create_model(
        "densenet121.tv_in1k", pretrained=True, num_classes=0
    ).eval()
    features = TorchEncoder(DENSENET121, "cpu").encode(make_tiles(224))
    np.testing.assert_allclose(
        features, encode_with_timm(reference_model, make_tiles(224)), atol=1e-3
    )


def test_torch_encoder_uses_float16_when_accurate():
    encoder = TorchEncoder(TEXTURE, "cpu", half=True)
    assert encoder.half
    features = load_encoder("texture").encode(make_tiles(128))
    assert compute_min_cosine(encoder.encode(make_tiles(128)), features) > 0.999


def test_torch_encoder_uses_float32_after_overflow(tmp_path):
    model = save_small_model(tmp_path, 0)
    model.conv1[0].weight.data *= 1e6
    save_for_hf(model, tmp_path, safe_serialization=True)
    encoder = TorchEncoder(Network(str(tmp_path)), "cpu", half=True)
    assert not encoder.half
    assert (
        compute_min_cosine(encoder.encode(make_tiles(64)), encode_with_timm(model, make_tiles(64)))
        > 0.999
    )


def test_torch_encoder_halves_batch_when_out_of_memory(tmp_path):
    model, encoder = save_small_model(tmp_path, 0), TorchEncoder(Network(str(tmp_path)), "cpu")

    def limit_batch_size(module, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError

    encoder._module.register_forward_pre_hook(limit_batch_size)
    assert (
        compute_min_cosine(
            encoder.encode(make_tiles(64, 5)), encode_with_timm(model, make_tiles(64, 5))
        )
        > 0.999
    )


def test_timm_model_loads_by_name():
    reference_model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    encoder = load_encoder("timm:resnet18")
    assert encoder.backend == "openvino"
    assert (
        compute_min_cosine(
            encoder.encode(make_tiles(224)), encode_with_timm(reference_model, make_tiles(224))
        )
        > 0.999
    )


def test_int8_approximates_float32_with_separate_recipe():
    quantised, reference = (
        load_encoder("timm:resnet18@64@int8"),
        TorchEncoder(Network("timm/resnet18", size_px=64), "cpu"),
    )
    assert (
        0.97
        < compute_min_cosine(quantised.encode(make_tiles(64)), reference.encode(make_tiles(64)))
        < 0.9999
    )
    assert quantised.recipe != reference.recipe
    with pytest.raises(SlidekinError, match="cannot run in int8"):
        load_encoder("timm:resnet18@int8", "cpu:0")


def test_texture_is_invariant_to_rotation_flip_and_batch():
    encoder = load_encoder("texture")
    tile, other = make_tiles(encoder.size_px)
    features = encoder.encode(np.stack([other, tile, np.rot90(tile), tile[::-1]]))
    assert (features[1] == encoder.encode(tile[None])[0]).all()
    distances = np.linalg.norm(features - features[1], axis=1)
    assert distances[2:].max() < distances[0] / 10


def test_local_weights_use_own_normalisation_and_reject_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("SLIDEKIN_CACHE", str(tmp_path / "cache"))
    model = save_small_model(tmp_path / "model", seed=0)
    assert (
        compute_min_cosine(
            load_encoder(str(tmp_path / "model")).encode(make_tiles(64)),
            encode_with_timm(model, make_tiles(64)),
        )
        > 0.999
    )
    slide = factories.write_slide(tmp_path / "a.tif", factories.generate_tissue(1024, 512))
    archive = Archive.create(tmp_path / "archive", tmp_path / "model")
    assert archive.add(slide).tiles == 2
    save_small_model(tmp_path / "model", seed=1)
    with pytest.raises(SlidekinError, match="differs in weights_sha256"):
        archive.search(slide, (0, 0, 512, 512))


def test_warm_run_imports_no_torch_and_opens_no_socket(cases, slides, tmp_path):
    program = """
import sys
NETWORK = "socket.connect", "socket.getaddr"
sys.addaudithook(lambda event, _: event.startswith(NETWORK) and sys.exit(event))
from slidekin import Archive
archive = Archive.create(sys.argv[1])
archive.add(sys.argv[2])
assert archive.search(sys.argv[2], (0, 0, 512, 512))[0].distance < 1e-4
assert not {"torch", "timm", "huggingface_hub"} & set(sys.modules)
"""
    environment = {name: value for name, value in os.environ.items() if name != "CI"}
    subprocess.run(
        [sys.executable, "-c", program, tmp_path, slides / "a.tif"], check=True, env=environment
    )


def test_offline_error_explains_how_to_get_weights(cli, slides, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "SLIDEKIN_CACHE": str(tmp_path)}
    environment = os.environ | offline
    arguments = "add", tmp_path / "archive", slides, "--encoder", "texture"
    error = cli(*arguments, env=environment, status=2)["error"]
    assert "hf download timm/densenet121.tv_in1k" in error and "SLIDEKIN_WEIGHTS" in error
    assert not (tmp_path / "archive").exists()
    save_small_model(tmp_path / "weights/test_resnet.r160_in1k", seed=0)
    environment["SLIDEKIN_WEIGHTS"] = str(tmp_path / "weights")
    options = "--encoder", "timm:test_resnet.r160_in1k"
    assert cli("add", tmp_path / "archive", slides, *options, env=environment)["tiles"] == 24


def test_unknown_encoder_or_device_is_named_in_error():
    with pytest.raises(SlidekinError, match=r"no encoder 'textur'; choose from: .*texture"):
        describe_encoder("textur")
    with pytest.raises(SlidekinError, match="the device 'cuda:99' cannot be used"):
        load_encoder("texture", "cuda:99")


def test_openvino_encoder_does_not_deadlock_on_first_use(tmp_path):
    program = """
import os, signal, sys, numpy as np
from slidekin.encoders.openvino_runner import OpenVinoEncoder, disable_telemetry
disable_telemetry()
import openvino, openvino.opset13 as ops
sys.setswitchinterval(1e-5)
for _ in range(20):
    if not os.fork():
        signal.alarm(20)
        tile = ops.parameter([1, 8, 8, 3], np.uint8)
        openvino.save_model(openvino.Model([ops.convert(tile, np.float32)], [tile]), sys.argv[1])
        OpenVinoEncoder(sys.argv[1], "f32", {"size_px": 8}).encode(np.zeros((8, 8, 8, 3), np.uint8))
        os._exit(0)
    assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "tiny.xml"], check=True)
