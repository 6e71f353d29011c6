import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

from slidekin import SlidekinError, score_features
from slidekin.encoders.device import TorchEncoder
from slidekin.encoders.networks import DENSENET121, Network
from slidekin.encoders.pooling import POOLING_FUNCTIONS
from slidekin.encoders.weights import fetch_weights
from slidekin.training.augment import augment_images
from slidekin.training.checkpoint import OutputDirectory
from slidekin.training.frozen_layers import FrozenBackbone
from slidekin.training.tables import train

FAST_OPTIONS = {
    "finetune": {"encoder": "densenet121@32", "epochs": 4},
    "cnn": {"size_px": 32, "epochs": 20},
    "autoencoder": {"size_px": 32, "epochs": 5},
    "dbn": {"size_px": 16, "epochs": 8},
}


@pytest.fixture(scope="module", autouse=True)
def disabled_plots():
    """Plotting takes longer than these epochs. test_doc_examples.py covers it."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("slidekin.training.loop.plot_loss", lambda *_: b"")
        yield


@pytest.fixture(scope="module")
def results(label_table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    return {
        name: train(label_table, directory / name, name, **options)
        for name, options in FAST_OPTIONS.items()
    }


def read_weights(directory):
    return (directory / "model.safetensors").read_bytes()


def encode_files(directory, files):
    encoder = TorchEncoder(Network(str(directory)), "cpu")
    size = encoder.size_px, encoder.size_px
    return encoder.encode(np.array([Image.open(file).resize(size) for file in files]))


@pytest.mark.parametrize("method", FAST_OPTIONS)
def test_loss_decreases_in_each_stage_and_best_epoch_is_saved(method, results):
    history = results[method].history
    for stage in dict.fromkeys(epoch["stage"] for epoch in history):
        epochs = [epoch for epoch in history if epoch["stage"] == stage]
        assert epochs[-1]["loss"] < epochs[0]["loss"], stage
    losses = [epoch["validation_loss"] for epoch in epochs]
    assert losses[results[method].kept_epoch - 1] == min(losses)


@pytest.mark.parametrize("method", ["finetune", "cnn", "autoencoder"])
def test_features_separate_classes_of_unseen_slides(method, results, label_table):
    files = sorted(label_table.parent.glob("*.png"))
    labels = [file.stem.split("-")[2] for file in files]
    split = ["query" if file.name[0] > "5" else "index" for file in files]
    features = encode_files(results[method].folder, files)
    assert score_features(features, labels, split=split, metric="cosine")["eta_p"] > 0.8


def test_dbn_features_equal_rbm_activations(results, label_table):
    file, directory = label_table.with_name("7-0-fine.png"), results["dbn"].folder
    state, recipe = load_file(directory / "model.safetensors"), Network(str(directory))
    recipe = TorchEncoder(recipe, "cpu").recipe
    pixels = (np.array(Image.open(file).resize((16, 16))) / 255 - recipe["mean"]) / recipe["std"]
    units = torch.tensor(pixels.transpose(2, 0, 1).ravel(), dtype=torch.float32)
    for layer in ("body.1.0", "body.2.0"):
        units = torch.sigmoid(state[f"{layer}.weight"] @ units + state[f"{layer}.bias"])
    expected = (units - state["centre"]) / state["spread"]
    np.testing.assert_allclose(
        encode_files(directory, [file])[0], expected / expected.norm(), atol=1e-3
    )


def test_fine_tuning_updates_only_last_block(results):
    before = load_file(fetch_weights(DENSENET121))
    after = load_file(results["finetune"].folder / "model.safetensors")
    common_keys = [key for key in before if f"body.{key}" in after]
    changed_keys = {
        key for key in common_keys if not torch.equal(before[key], after[f"body.{key}"])
    }
    assert {key.split(".")[1] for key in changed_keys} == {"denseblock4", "norm5"}
    assert len(common_keys) > 600 and not any("running" in key for key in changed_keys)


@pytest.mark.parametrize("method", FAST_OPTIONS)
def test_resumed_run_produces_identical_weights(method, results, label_table, tmp_path):
    def interrupt_training(description, fraction):
        if "epoch" in description and fraction > 0.8:
            raise KeyboardInterrupt

    rng_state = torch.get_rng_state()
    with pytest.raises(KeyboardInterrupt):
        train(label_table, tmp_path, method, progress=interrupt_training, **FAST_OPTIONS[method])
    with pytest.raises(SlidekinError, match="its training is unfinished"):
        fetch_weights(Network(str(tmp_path)))
    resumed = train(label_table, tmp_path, method, **FAST_OPTIONS[method])
    assert 0 < resumed.epochs_run <= len(resumed.history) / 4
    assert resumed.history == results[method].history
    assert read_weights(tmp_path) == read_weights(results[method].folder)
    assert torch.equal(rng_state, torch.get_rng_state())


def test_weights_depend_on_seed(label_table, tmp_path):
    first, second = (
        train(
            label_table, tmp_path / str(seed), "cnn", epochs=1, size_px=16, validation=0, seed=seed
        )
        for seed in (0, 1)
    )
    assert read_weights(first.folder) != read_weights(second.folder)


def test_trained_model_can_be_fine_tuned(results, label_table, tmp_path):
    base = results["autoencoder"].folder
    train(label_table, tmp_path, encoder=base, tuned=1, epochs=1)
    key, files = "body.0.0.weight", [label_table.with_name("0-0-fine.png")]
    first = load_file(base / "model.safetensors")[key]
    difference = load_file(tmp_path / "model.safetensors")[f"body.{key}"] - first
    assert 0 < difference.abs().max() < 0.01 and encode_files(tmp_path, files).shape == (1, 128)


def test_training_never_overwrites_existing_files(results, label_table, tmp_path):
    directory, before = results["cnn"].folder, read_weights(results["cnn"].folder)
    assert train(label_table, directory, "cnn", **FAST_OPTIONS["cnn"]).epochs_run == 0
    with pytest.raises(SlidekinError, match="differs in epochs, examples"):
        train(label_table, directory, "cnn", size_px=32, epochs=3, where="group!=s0")
    assert read_weights(directory) == before
    with pytest.raises(SlidekinError, match="holds other files"):
        train(label_table, label_table.parent, "cnn")
    with (
        OutputDirectory(tmp_path).acquire_lock(),
        pytest.raises(SlidekinError, match="another process"),
    ):
        train(label_table, tmp_path, "cnn")
    (tmp_path / "checkpoint.safetensors").write_bytes(b"half")
    with pytest.raises(SlidekinError, match="is damaged"):
        train(label_table, tmp_path, "cnn")


@pytest.mark.parametrize(
    ("name", "pool", "tuned_fraction", "size"),
    [
        ("test_resnet", "own", 0.25, 32),
        ("test_resnet", "own", 0, 32),
        ("test_vit", "own", 0.25, 160),
        ("test_convnext", "own", 0.5, 32),
        ("densenet121", "texture", 0.25, 32),
    ],
)
def test_split_network_matches_full_forward_pass(name, pool, tuned_fraction, size):
    body, images = timm.create_model(name, num_classes=0).eval(), torch.randn(5, 3, size, size)
    with torch.no_grad():
        backbone = FrozenBackbone(
            body, lambda batch: POOLING_FUNCTIONS[pool](body, batch), images[:2], tuned_fraction
        )
        assert backbone.is_split
        actual = backbone.run_trainable_layers(backbone.run_frozen_layers(images[2:]))
        torch.testing.assert_close(actual, POOLING_FUNCTIONS[pool](body, images[2:]))
    assert any(weight.requires_grad for weight in body.parameters()) == (tuned_fraction > 0)


def test_network_with_skip_connection_is_not_split():
    body = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    assert not FrozenBackbone(
        body, lambda rows: body(rows) + rows, torch.randn(2, 4), 0.25
    ).is_split


def test_augmentation_preserves_grey_and_upright_orientation():
    torch.manual_seed(0)
    images = torch.linspace(0.1, 0.9, 32).view(32, 1).expand(40, 3, 32, 32).contiguous()
    for upright in (True, False):
        augmented = augment_images(images, upright)
        assert augmented.std(1).max() < 1e-5 and augmented.mean((1, 2, 3)).std() > 0.01
        brighter_below = augmented[:, 0, 16:].mean((1, 2)) > augmented[:, 0, :16].mean((1, 2)) + 0.1
        assert brighter_below.all() == upright
