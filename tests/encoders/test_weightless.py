"""The shipped graphs, against the torch definition that they are generated from."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from slidekin import SlidekinError
from slidekin.encoders.openvino_runner import OpenVinoEncoder
from slidekin.encoders.registry import get_trainable_network, load_encoder
from slidekin.encoders.torch_runner import TileNetwork
from slidekin.encoders.validation import make_validation_tiles
from slidekin.encoders.weightless import GRAPH_DIRECTORY, fill_graph, get_graph_path
from slidekin.encoders.weights import fetch_weights

NAMES = "texture", "densenet121", "inception_v3", "vgg16"
SCRIPT = Path(__file__).parents[2] / "scripts/generate_graphs.py"


def run_graph(graph_path, network):
    model, recipe = fill_graph(graph_path, network, fetch_weights(network))
    return OpenVinoEncoder(model, "f32", recipe).encode(
        make_validation_tiles(recipe["size_px"])
    ), recipe


@pytest.fixture
def weights_directory(tmp_path, monkeypatch):
    """A copy of DenseNet-121's weights in SLIDEKIN_WEIGHTS, with an empty conversion cache."""
    file = fetch_weights(get_trainable_network("texture"))
    directory = shutil.copytree(file.parent, tmp_path / "densenet121.tv_in1k")
    monkeypatch.setenv("SLIDEKIN_WEIGHTS", str(tmp_path))
    monkeypatch.setenv("SLIDEKIN_CACHE", str(tmp_path / "cache"))
    return directory


def test_graphs_cover_built_in_networks_without_weights():
    paths = set(GRAPH_DIRECTORY.iterdir())
    assert paths == {get_graph_path(get_trainable_network(name)) for name in NAMES}
    assert max(path.stat().st_size for path in paths) < 100_000


@pytest.mark.parametrize("name", NAMES)
def test_script_regenerates_equivalent_graph(name, tmp_path):
    """Bytes are not compared, because node names change with the versions of the libraries."""
    script, network = runpy.run_path(SCRIPT), get_trainable_network(f"{name}@80")
    script["write_graph"](
        script["export_graph"](get_trainable_network(name)), tmp_path / "graph.zip"
    )
    expected, _ = run_graph(tmp_path / "graph.zip", network)
    features, _ = run_graph(get_graph_path(network), network)
    np.testing.assert_allclose(features, expected, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["texture", "texture@97", "densenet121@32", "inception_v3@75", "vgg16@50"]
)
def test_filled_graph_matches_torch_at_any_size(name):
    network = get_trainable_network(name)
    module = TileNetwork(network)
    with torch.no_grad():
        expected = module(torch.from_numpy(make_validation_tiles(module.size_px))).numpy()
    features, recipe = run_graph(get_graph_path(network), network)
    np.testing.assert_allclose(features, expected, atol=1e-4)
    assert recipe == module.recipe


def test_texture_recipe_matches_released_archives():
    assert load_encoder("texture").recipe == {
        "architecture": "densenet121",
        "weights_sha256": "c894c6d9caa317a8ca1942986dee7a16a86c77734a4d691d2abe05389cfef358",
        "pooling": "texture",
        "size_px": 128,
        "mean": [0.485, 0.456, 0.406],
        "std": [0.229, 0.224, 0.225],
    }


def test_unsupported_input_size_is_rejected():
    with pytest.raises(SlidekinError, match=r"inception_v3\.tv_in1k cannot run on tiles of 32 px"):
        load_encoder("inception_v3@32")


def test_truncated_weights_error_names_directory(weights_directory):
    file = weights_directory / "model.safetensors"
    file.write_bytes(file.read_bytes()[:1_000_000])
    with pytest.raises(SlidekinError, match=f"{weights_directory} does not hold valid weights"):
        load_encoder("texture")


def test_missing_tensor_error_names_key(weights_directory):
    tensors = load_file(weights_directory / "model.safetensors")
    del tensors["features.conv0.weight"]
    save_file(tensors, weights_directory / "model.safetensors")
    with pytest.raises(SlidekinError, match=r"features\.conv0\.weight"):
        load_encoder("texture")
