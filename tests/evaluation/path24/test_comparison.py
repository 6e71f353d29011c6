import csv
import os
import shutil
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright
from scipy.spatial.distance import cdist
from sklearn.metrics import accuracy_score, balanced_accuracy_score

import factories
from slidekin import SlidekinError
from slidekin.encoders.registry import load_encoder
from slidekin.evaluation import features
from slidekin.evaluation.path24 import CONFIGURATIONS, Configuration, comparison, study
from slidekin.evaluation.path24.retrieval import LabelledFeatures, Retriever, resolve_locators

NETWORK = "texture"
CHROMIUM = shutil.which("chromium")


class RecordingEncoder:
    """A wrapper of the real encoder that records its input tiles."""

    def __init__(self, name):
        self._encoder, self.tiles = load_encoder(NETWORK), []
        self.size_px, self.recipe = self._encoder.size_px, {"recording": str(name)}

    def encode(self, tiles):
        self.tiles += [tile.tobytes() for tile in tiles]
        return self._encoder.encode(tiles)


@pytest.fixture
def recording_encoder(monkeypatch, tmp_path):
    encoder = RecordingEncoder(tmp_path)
    monkeypatch.setattr(comparison, "load_encoder", lambda *_: encoder)
    monkeypatch.setattr(features, "get_cache_directory", lambda _: tmp_path)
    return encoder


@pytest.fixture(scope="module")
def completed_study(cli, boxes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    return directory, cli("path24", "study", boxes, directory, "--network", "densenet121")


def read_csv_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(0, 2**16), st.sampled_from(["features", "barcodes"]))
def test_masked_search_accuracy_matches_scipy_and_sklearn(seed, method):
    rng = np.random.default_rng(seed)
    training, test = (
        LabelledFeatures(rng.random((n, 33), np.float32), rng.integers(0, 4, n)) for n in (40, 15)
    )
    mask = rng.random(40) < 0.5
    matrices = test.features, training.features[mask]
    if method == "barcodes":
        matrices = [np.diff(matrix) < 0 for matrix in matrices]
    predicted = training.labels[mask][cdist(*matrices, "cityblock").argmin(axis=1)]
    result = Retriever(method, training, test).measure_accuracy(mask)
    assert result.eta_p == pytest.approx(accuracy_score(test.labels, predicted))
    assert result.eta_w == pytest.approx(balanced_accuracy_score(test.labels, predicted))


def test_empty_training_set_has_zero_accuracy():
    rows = LabelledFeatures(np.eye(8, dtype=np.float32), np.zeros(8, int))
    for method in ("features", "barcodes"):
        assert Retriever(method, rows, rows).measure_accuracy(np.zeros(8, bool)).eta_total == 0


def test_study_tables_contain_every_configuration(completed_study):
    directory, result = completed_study
    assert (result["slides"], result["queries"]) == (3, 4)
    counts = read_csv_rows(directory / "table1.csv")
    assert [int(row["patches"]) for row in counts] == [
        entry["patches"] for entry in result["patches"]
    ]
    assert len(counts) == len(read_csv_rows(directory / "table2.csv")) == 28
    assert counts[CONFIGURATIONS.index(Configuration())]["patches"] == "15"  # Same as extract.
    table3 = read_csv_rows(directory / "table3.csv")
    defaults = [row for row in result["accuracy"] if asdict(Configuration()).items() <= row.items()]
    assert [row["method"] for row in table3] == ["features", "barcodes"]
    assert [float(row["eta_total"]) for row in table3] == [row["eta_total"] for row in defaults]
    assert defaults[0]["eta_total"] == 1


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="chromium is not on PATH")
def test_report_shows_tables_and_figures_and_escapes_names(completed_study):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.goto((completed_study[0] / "report.html").as_uri())
        assert [page.locator(f"#table{n} td").count() for n in (1, 2, 3)] == [28, 3 * 28, 6]
        assert page.locator("#figure1 svg").count() == 9
        assert page.locator("#figure2 img").count() == 16
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert "=1+1 <b>.tif" in page.inner_text("#figure1")


def test_interrupted_study_resumes_and_encodes_each_patch_once(boxes, tmp_path, recording_encoder):
    def interrupt_encoding(item_name, fraction):
        if item_name.startswith(NETWORK) and fraction > 0.75:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        study(boxes, tmp_path / "out", networks=[NETWORK], progress=interrupt_encoding)
    recording_encoder.tiles.clear()
    result = study(boxes, tmp_path / "out", networks=[NETWORK])
    assert 0 < len(recording_encoder.tiles) <= (result.distinct + result.queries) / 2
    assert len(set(recording_encoder.tiles)) == len(recording_encoder.tiles)
    assert sum(result.patches.values()) > 5 * result.distinct


@pytest.mark.parametrize("left", [133, 500], ids=["across patches", "beside a patch"])
def test_encoded_training_patches_contain_no_test_pixels(tmp_path, recording_encoder, left):
    tile_sets = []
    for seed in (5, 6):
        pixels = factories.generate_tissue(1100, 500, seed=1)
        pixels[:, left : left + 500] = factories.generate_tissue(500, 500, seed)
        pixels = np.vstack([pixels, factories.generate_tissue(1100, 500, seed=2)])
        factories.write_slide(tmp_path / f"{seed}.tif", pixels, 1, (1.9,), compression="zlib")
        (tmp_path / "boxes.csv").write_text(f"path,x,y,width,height\n{seed}.tif,{left},0,500,500")
        recording_encoder.tiles.clear()
        study(tmp_path / "boxes.csv", tmp_path / f"out{seed}", networks=[NETWORK])
        tile_sets.append(set(recording_encoder.tiles))
    assert len(tile_sets[0]) == len(tile_sets[1]) > 4
    assert len(tile_sets[0] - tile_sets[1]) == 1  # The test patch itself.


def test_slides_without_training_tissue_are_rejected(tmp_path):
    factories.write_slide(tmp_path / "a.tif", factories.compose_on_glass(500, 500, {}), mpp=2)
    (tmp_path / "boxes.csv").write_text("path,x,y,width,height\na.tif,0,0,250,250")
    with pytest.raises(SlidekinError, match="no slide has a patch"):
        study(tmp_path / "boxes.csv", tmp_path / "out")


def test_existing_report_is_not_overwritten(boxes, completed_study):
    with pytest.raises(SlidekinError, match="new or empty directory"):
        study(boxes, completed_study[0])


def test_resolve_locators_applies_input_size_and_validates_names():
    assert resolve_locators(["vgg16"], "own") == {"vgg16": "vgg16"}
    assert resolve_locators(["vgg16"], 1000) == {"vgg16": "vgg16@1000"}
    with pytest.raises(SlidekinError, match="no encoder 'vgg61'"):
        resolve_locators(["vgg61"], "own")
