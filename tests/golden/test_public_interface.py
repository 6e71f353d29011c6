"""Every name that a release has published is still present. New names need no change here."""

import json

import pytest

from golden import public_interface
from slidekin import Archive

RELEASED = json.loads(public_interface.RELEASED_FILE.read_text())


@pytest.fixture(scope="module")
def interface(tmp_path_factory):
    return public_interface.collect_interface(tmp_path_factory.mktemp("interface"))


@pytest.mark.parametrize("section", RELEASED)
def test_released_names_are_present(interface, section):
    missing = {
        owner: sorted(absent)
        for owner, names in RELEASED[section].items()
        if (absent := set(names) - interface[section].get(owner, set()))
    }
    assert not missing
    assert RELEASED[section].keys() <= interface[section].keys()


def test_import_features_accepts_released_keywords(tmp_path):
    """They pass through ``**``, so the method's signature does not list them."""
    (tmp_path / "broken.h5").write_bytes(b"not HDF5")
    archive = Archive.create(tmp_path / "archive", None)
    result = archive.import_features(
        tmp_path / "broken.h5", slides=(), metadata=None, mpp=0.5, tile_px=256, extractor="model"
    )
    assert [failure.path for failure in result.failed] == [str(tmp_path / "broken.h5")]
