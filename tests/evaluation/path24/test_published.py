"""Tests on synthetic files in the layout of the published data, which is not available."""

import h5py
import numpy as np
import pytest
from PIL import Image

import factories
from slidekin import SlidekinError
from slidekin.evaluation.path24 import PAPER, score
from slidekin.evaluation.path24.published import find_labelled_images


def write_patch(path, seed, x=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(factories.generate_tissue(600, 300, seed)[:, x : x + 300]).save(path)


@pytest.fixture
def dataset_directory(tmp_path):
    """Three test patches of s0 and one of s23. One of the three has the tissue of s23."""
    for label, seed in (("s0", 1), ("s23", 2)):
        write_patch(tmp_path / f"Training patches/{label}/a.jpg", seed)
        write_patch(tmp_path / f"Test patches/{label}/a.jpg", seed, x=20)
    write_patch(tmp_path / "Test patches/s0/b.JPG", 1, x=40)
    write_patch(tmp_path / "Test patches/s0/c.jpg", 2, x=40)
    (tmp_path / "Test patches/s0/._a.jpg").write_text("left by macOS")
    (tmp_path / "Test patches/s0/Thumbs.db").write_text("left by Windows")
    return tmp_path


@pytest.fixture(scope="module")
def scans():
    return [factories.generate_tissue(2000, 1000, seed)[..., 1] for seed in (1, 2)]


def write_hdf5(path, scans, targets, **storage):
    with h5py.File(path, "w") as file:
        for index, tissue in enumerate(scans):
            scan = np.vstack([np.full((1000, 2000), factories.GLASS_LEVEL, np.uint8), tissue])
            scan[1000:, :1000] = 255
            file.create_dataset(f"scan{index}/data", data=scan, **storage)
            file[f"scan{index}/thumbnail"] = scan[::37, ::37]
        file["test_data/patches"] = [scans[n][:, :1000] for n in (0, 1, 1)]
        file["test_data/targets"] = targets
    return path


def test_directory_scores_include_paper_results(cli, dataset_directory):
    paths = dataset_directory / "Training patches", dataset_directory / "Test patches"
    result = cli("path24", "score", *paths, "--network", "densenet121")
    assert (result["training"], result["queries"]) == (2, 4)
    features, barcodes = result["scores"]
    assert features["ours"] == pytest.approx({"eta_p": 3 / 4, "eta_w": 5 / 6, "eta_total": 5 / 8})
    assert features["paper"] == {"eta_p": 0.9592, "eta_w": 0.9551, "eta_total": 0.9162}
    assert barcodes["paper"] == {"eta_p": 0.9343, "eta_w": 0.9237, "eta_total": 0.8630}
    assert "22,591" in result["notes"][0]


def test_slide_without_training_patches_is_named_in_notes(dataset_directory):
    (dataset_directory / "Training patches/s23/a.jpg").unlink()
    result = score(dataset_directory, networks=["texture"])
    assert result.scores[0].paper is None
    assert "s23" in result.notes[-1]


def test_label_is_nearest_slide_directory_within_root(tmp_path):
    root = tmp_path / "s9" / "training"
    write_patch(root / "part 1/S10/more/a.jpg", 1)
    assert list(find_labelled_images(root).values()) == [10]
    write_patch(root / "loose.jpg", 1)
    with pytest.raises(
        SlidekinError, match=r"loose\.jpg: it is not in a directory named for its slide"
    ):
        find_labelled_images(root)


def test_patch_in_both_training_and_test_is_rejected(dataset_directory):
    with pytest.raises(SlidekinError, match="both a training and a test patch"):
        score(dataset_directory, dataset_directory / "Test patches")


def test_corrupt_patch_is_named_in_error(dataset_directory):
    (dataset_directory / "Test patches/s0/c.jpg").write_bytes(b"not an image")
    with pytest.raises(SlidekinError, match=r"c\.jpg"):
        score(dataset_directory, networks=["texture"])


@pytest.mark.parametrize("storage", [{}, {"chunks": (500, 500), "compression": "lzf"}])
def test_hdf5_scans_are_tiled_and_scored(tmp_path, scans, storage):
    path = write_hdf5(tmp_path / "grey.h5", scans, [0.0, 1.0, 0.0], **storage)
    result = score(path, networks=["texture"])
    assert (result.training, result.queries) == (2, 3)  # Excludes background and whitened boxes.
    accuracy = result.scores[0].ours
    assert (accuracy.eta_p, accuracy.eta_w) == pytest.approx((2 / 3, 3 / 4))
    assert "for colour" in result.notes[0]


@pytest.mark.parametrize(
    ("targets", "cause"), [([0, 1], "3 test patches, but 2"), ([1, 2, 2], "target 2 is not")]
)
def test_inconsistent_hdf5_targets_are_rejected(tmp_path, scans, targets, cause):
    with pytest.raises(SlidekinError, match=cause):
        score(write_hdf5(tmp_path / "grey.h5", scans, targets), networks=["texture"])


def test_file_without_path24_layout_is_rejected(tmp_path):
    h5py.File(tmp_path / "other.h5", "w").close()
    (tmp_path / "notes.h5").write_text("text")
    for name, cause in (("other.h5", "no /scan0/data"), ("notes.h5", "cannot be read as HDF5")):
        with pytest.raises(SlidekinError, match=f"{name}: .*{cause}"):
            score(tmp_path / name, networks=["texture"])


def test_paper_eta_total_is_product_of_eta_p_and_eta_w():
    for accuracy in PAPER.values():
        assert accuracy.eta_total == pytest.approx(accuracy.eta_p * accuracy.eta_w, abs=2e-4)
