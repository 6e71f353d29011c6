"""Which backend runs a network, and what happens when a conversion fails or torch is absent."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from slidekin import SlidekinError
from slidekin.encoders import backends, conversion_cache, convert, export, openvino_runner
from slidekin.encoders.networks import TEXTURE, ConversionError, Network
from slidekin.encoders.registry import load_encoder
from slidekin.encoders.validation import make_validation_tiles

INSTALL_COMMAND = "pip install '.[torch]'"


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SLIDEKIN_CACHE", str(tmp_path / "cache"))
    backends._load_network.cache_clear()
    yield tmp_path / "cache/networks"
    backends._load_network.cache_clear()


def customise_python(directory, code):
    """Environment variables with which every new interpreter first runs ``code``."""
    (directory / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": os.pathsep.join([str(directory), *sys.path])}


@pytest.fixture
def base_environment(tmp_path, cache_directory):
    """That of an install with no extras."""
    code = "import sys\nsys.modules.update(torch=None, timm=None, transformers=None, nncf=None)"
    return os.environ | customise_python(tmp_path, code)


def test_first_add_and_search_need_no_torch(cli, slides, tmp_path, base_environment):
    archive, slide = tmp_path / "archive", slides / "a.tif"
    added = cli("add", archive, slide, "--encoder", "texture", env=base_environment)
    assert (added["backends"], added["warnings"]) == ({"texture": "openvino"}, [])
    hit = cli("search", archive, slide, "--region", "512,0,512,512", env=base_environment)["hits"][
        0
    ]
    assert (hit["x"], hit["y"]) == (512, 0) and hit["distance"] < 1e-4


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--encoder", "timm:resnet18"], INSTALL_COMMAND),
        (["--encoder", "texture", "--device", "cuda"], INSTALL_COMMAND),
        (["--encoder", "densenet121@int8"], "pip install '.[int8]'"),
    ],
)
def test_add_names_missing_extra(options, expected, cli, slides, tmp_path, base_environment):
    result = cli("add", tmp_path / "archive", slides, *options, env=base_environment, status=2)
    assert expected in result["error"]


def test_train_names_missing_extra(cli, slides, tmp_path, base_environment):
    rows = "".join(f"{slides / name}.tif,{index % 2}\n" for index, name in enumerate("abcd"))
    (tmp_path / "labels.csv").write_text(f"path,label\n{rows}")
    result = cli("train", tmp_path / "labels.csv", tmp_path / "out", env=base_environment, status=2)
    assert INSTALL_COMMAND in result["error"]


def test_failed_conversion_is_reported_and_not_cached(cache_directory, tmp_path, monkeypatch):
    code = """
import torch
def fail(*arguments): raise NotImplementedError("no such operator")
torch.export.export = fail
"""
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", customise_python(tmp_path, code)["PYTHONPATH"])
        encoder = load_encoder("timm:resnet18@32")
    (warning,) = encoder.warnings
    assert encoder.backend == "torch"
    assert "timm/resnet18" in warning and "NotImplementedError: no such operator" in warning
    assert not list(cache_directory.iterdir())


def test_built_in_conversion_failure_is_an_error(cache_directory, monkeypatch):
    def fail(*arguments):
        raise ConversionError("no such operator")

    monkeypatch.setattr(convert, "convert_network", fail)
    with pytest.raises(SlidekinError, match=r"cannot be converted for OpenVINO \(no such operator"):
        load_encoder("texture")


def test_inaccurate_conversion_is_rejected(monkeypatch):
    encode = openvino_runner.OpenVinoEncoder.encode
    monkeypatch.setattr(
        openvino_runner.OpenVinoEncoder, "encode", lambda *both: encode(*both)[::-1]
    )
    with pytest.raises(ConversionError, match=r"cosine with those of torch is below 0\.999"):
        export.export_network(Network("timm/resnet18", size_px=32))


@pytest.mark.parametrize("name", ["model.bin", "model.xml", "record.json"])
def test_truncated_cache_entry_is_rebuilt(name, cache_directory):
    tiles = make_validation_tiles(128)[:1]
    expected = conversion_cache.load_openvino_encoder(TEXTURE).encode(tiles)
    (path,) = cache_directory.glob(f"*/{name}")
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content[: len(content) // 2])
    assert np.array_equal(conversion_cache.load_openvino_encoder(TEXTURE).encode(tiles), expected)


def test_concurrent_conversions_share_one_cache_entry(cache_directory):
    code = "from slidekin.encoders.registry import load_encoder; load_encoder('texture')"
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    (entry,) = cache_directory.iterdir()
    assert json.loads((entry / "record.json").read_text())["recipe"]["pooling"] == "texture"
