import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import factories
from doc_examples import run_examples
from slidekin import ReadError, train
from slidekin.encoders.device import TorchEncoder
from slidekin.encoders.openvino_runner import OpenVinoEncoder
from slidekin.encoders.registry import get_trainable_network, load_encoder
from slidekin.encoders.validation import matches_reference


@pytest.fixture
def working_directory(label_table, slides, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(label_table.parent, "patches")
    shutil.copytree(slides, "slides")


def test_encoder_examples_run(working_directory):
    run_examples("encoders.md")


def test_training_examples_run_and_model_converts_to_openvino(working_directory, monkeypatch):
    monkeypatch.setenv("SLIDEKIN_CACHE", "cache")
    run_examples("training.md")
    encoder, tiles = (
        load_encoder(str(Path("colon").resolve())),
        factories.generate_tissue(64, 64, 9)[None],
    )
    assert isinstance(encoder, OpenVinoEncoder)
    assert matches_reference(
        encoder.encode(tiles), TorchEncoder(get_trainable_network("colon"), "cpu").encode(tiles)
    )
    files = {path.name for path in Path("colon").glob("[!.]*")}
    assert files == {"config.json", "model.safetensors", "loss.png", "training.json"}
    assert len(json.loads(Path("colon/training.json").read_text())["history"]) == 2
    assert np.ptp(Image.open("colon/loss.png")) > 200


def test_unreadable_image_is_named_and_output_directory_is_reusable(working_directory):
    Path("patches/0-0-fine.png").write_text("not an image")
    options = {"method": "dbn", "epochs": 1, "size_px": 16}
    with pytest.raises(ReadError, match=r"0-0-fine\.png"):
        train("patches/labels.csv", "out", **options)
    assert train("patches/labels.csv", "out", where="group!=s0", **options).epochs_run == 2
