"""Python callables as encoders."""

import numpy as np
import pytest

from doc_examples import run_examples
from slidekin import Archive, CallableEncoder, SlidekinError, evaluate
from slidekin.encoders.validation import make_validation_tiles

REGION = 512, 0, 512, 512


def compute_means(tiles):
    return tiles.mean(axis=(1, 2))


@pytest.fixture
def archive(slides, tmp_path):
    archive = Archive.create(tmp_path / "archive", compute_means, "l2")
    assert archive.add(slides / "a.tif").backends == {"compute_means": "numpy"}
    return archive


def test_function_encodes_tiles_and_queries(archive, slides):
    hit = archive.search(slides / "a.tif", REGION)[0]
    assert hit.region == REGION and hit.distance < 1e-3
    assert archive.tiles("a.tif").features.shape == (6, 3)


def test_callable_can_be_added_to_filled_archive(archive, slides):
    archive.add_encoder(CallableEncoder(lambda tiles: tiles[:, 0, :, 0], "row", size_px=16))
    assert archive.tiles("a.tif", "row").features.shape == (6, 16)
    assert archive.search(slides / "a.tif", REGION, encoder="row")[0].region == REGION


def test_another_process_is_told_to_pass_callable(archive, cli, slides):
    error = cli("search", archive.path, slides / "b.tif", status=2)["error"]
    assert "Archive.create(path, function, exist_ok=True)" in error


def test_changed_function_is_refused_but_rounding_is_not(archive, slides):
    def search_with(function):
        encoder = CallableEncoder(function, "compute_means")
        return Archive.create(archive.path, encoder, exist_ok=True).search(slides / "a.tif", REGION)

    assert search_with(lambda tiles: compute_means(tiles).astype(np.float16))[0].region == REGION
    with pytest.raises(SlidekinError, match="differs in fingerprint"):
        search_with(lambda tiles: compute_means(tiles)[:, ::-1])


def test_evaluate_does_not_share_cached_features_between_lambdas(slides, tmp_path, monkeypatch):
    monkeypatch.setenv("SLIDEKIN_CACHE", str(tmp_path))
    rows = [
        f"{slides / name}.tif,{name},all,{x},0,512,512" for name in "ab" for x in (0, 512, 1024)
    ]
    table = tmp_path / "table.csv"
    table.write_text("\n".join(["path,label,split,x,y,width,height", *rows]))
    tile_counts = []
    evaluate(table, encoder=lambda tiles: compute_means(tiles))
    evaluate(table, encoder=lambda tiles: tile_counts.append(len(tiles)) or tiles[:, 0, 0])
    assert sum(tile_counts) == len(make_validation_tiles(224)) + len(rows)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda tiles: tiles.mean(), r"returned the shape \(\)"),
        (lambda tiles: np.full((len(tiles), 2), np.nan), "NaN"),
        (lambda tiles: tiles.permute(0, 3, 1, 2), "failed: AttributeError"),
    ],
)
def test_function_that_breaks_contract_is_refused(function, message, slides, tmp_path):
    with pytest.raises(SlidekinError, match=f"must map a NumPy array of uint8.*{message}"):
        Archive.create(tmp_path, function).add(slides / "a.tif")


def test_documentation_example_runs(slides, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slides").symlink_to(slides)
    run_examples("foundation-models.md")
    assert len(Archive.open("colours").sources()) == 4
