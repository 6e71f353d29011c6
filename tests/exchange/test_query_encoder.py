"""Imported features with the encoder that made them."""

import shutil

import h5py
import numpy as np
import openslide
import pytest
from PIL import Image

import factories
from slidekin import Archive, CallableEncoder, SlidekinError
from slidekin.encoders.registry import load_encoder

TILE_PX = 384
"""Not the default, and no divisor of the slides' height, so the last row crosses the edge."""
CORNERS = [(x, y) for y in range(0, 1024, TILE_PX) for x in range(0, 1536, TILE_PX)]


def write_features(slides, output_directory, encoder):
    """Extract features as CLAM does, with OpenSlide and bilinear resampling."""
    output_directory.mkdir()
    for name in "abc":
        with openslide.OpenSlide(slides / f"{name}.tif") as slide:
            regions = [slide.read_region(corner, 0, (TILE_PX,) * 2) for corner in CORNERS]
        size = (encoder.size_px,) * 2
        tiles = [
            region.convert("RGB").resize(size, Image.Resampling.BILINEAR) for region in regions
        ]
        with h5py.File(output_directory / f"{name}.h5", "w") as file:
            file.update(features=encoder.encode(np.array(tiles)), coords=CORNERS)
    return output_directory


def compute_block_means(tiles):
    return tiles.reshape(len(tiles), 4, 8, 4, 8, 3).mean((2, 4)).reshape(len(tiles), -1)


BLOCK_MEANS = CallableEncoder(compute_block_means, size_px=32)


@pytest.fixture
def archive(tmp_path):
    return Archive.create(tmp_path / "archive", encoder=None)


@pytest.fixture
def features(slides, tmp_path):
    return write_features(slides, tmp_path / "features", BLOCK_MEANS)


def test_new_image_at_another_scale_finds_its_imported_tile(cli, slides, tmp_path):
    features = write_features(slides, tmp_path / "features", load_encoder("densenet121@64"))
    archive = tmp_path / "archive"
    cli("import", archive, features, "--slides", slides, "--encoder", "densenet121@64")
    pixels = np.array(
        Image.fromarray(factories.generate_tissue(1536, 1024, 1)).resize((3072, 2048))
    )
    query = factories.write_slide(tmp_path / "new.tif", pixels, mpp=0.25)
    hit = cli("search", archive, query, "--region", "1536,768,768,768")["hits"][0]
    assert (hit["source"], hit["x"], hit["y"], hit["width"]) == ("b", 768, 384, TILE_PX)
    assert "made elsewhere" in cli("add", archive, query, status=2)["error"]


def test_encoder_provided_later_is_retained_by_further_imports(archive, features, slides, tmp_path):
    patch = factories.generate_tissue(1536, 1024, 2)[384:768, 768:1152]
    archive.import_features(features / "a.h5", slides=slides)
    with pytest.raises(SlidekinError, match="give `import` their --encoder"):
        archive.search(patch)
    archive.import_features(features / "a.h5", encoder=BLOCK_MEANS)
    assert len(archive.import_features(features, slides=slides).added) == 2
    hit = archive.search(patch)[0]
    assert (hit.source, *hit.region) == ("c", 768, 384, TILE_PX, TILE_PX)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda tiles: compute_block_means(tiles)[:, :7], {}, "gives 7 values a tile"),
        (lambda tiles: compute_block_means(tiles[..., ::-1]), {}, "differ from the files'"),
        (lambda tiles: compute_block_means(tiles) / 255, {}, "differ from the files'"),
        (compute_block_means, {"tile_px": TILE_PX // 2}, "differ from the files'"),
        (compute_block_means, {"slides": ()}, "pass --slides"),
    ],
    ids=["dimension", "channel order", "magnitude", "tile size", "no slides"],
)
def test_unverified_encoder_is_refused_and_features_are_retained(
    function, options, message, archive, features, slides, tmp_path
):
    encoder = CallableEncoder(function, size_px=32)
    with pytest.raises(SlidekinError, match=message):
        archive.import_features(features, encoder=encoder, **{"slides": slides} | options)
    assert len(archive.sources()) == 3
    with pytest.raises(SlidekinError, match="no image can be encoded"):
        archive.search(shutil.copy(slides / "d.tif", tmp_path), (0, 0, 512, 512))


def test_unknown_encoder_is_refused_before_anything_is_imported(archive, features, slides):
    with pytest.raises(SlidekinError, match="no encoder 'unii'"):
        archive.import_features(features, slides=slides, encoder="unii")
    assert not archive.sources()
