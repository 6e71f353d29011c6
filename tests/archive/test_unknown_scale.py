import pytest

import factories
from slidekin import Archive

pytestmark = pytest.mark.usefixtures("shared_reader")


@pytest.fixture
def archive(tmp_path):
    return Archive.create(tmp_path / "archive", "colour_moments")


@pytest.fixture
def paths(tmp_path):
    pixels = factories.generate_tissue(2048, 1024)
    scaled = factories.write_slide(tmp_path / "scaled.tif", pixels, mpp=0.25)
    return scaled, factories.write_slide(tmp_path / "unscaled.tif", pixels)


@pytest.mark.parametrize("is_one_add", [False, True])
def test_slide_of_unknown_scale_is_tiled_like_the_others(archive, paths, is_one_add):
    if not is_one_add:
        assert archive.add(paths[0]).warnings == []
    (warning,) = archive.add(paths[::-1]).warnings
    assert warning.path == str(paths[1]) and "1024 px" in warning.message
    source = archive.source("unscaled.tif")
    assert (source.mpp, source.tile_px) == (None, 1024)
    (hit,) = archive.search(paths[0], (1024, 0, 1024, 1024), k=1, leave_out="source")
    assert hit.region == (1024, 0, 1024, 1024)
    assert archive.add(paths).added == []


def test_first_known_scale_in_an_unscaled_archive_is_reported(archive, paths):
    assert archive.add(paths[1]).warnings == []
    assert [warning.path for warning in archive.add(paths[0]).warnings] == [str(archive.path)]
