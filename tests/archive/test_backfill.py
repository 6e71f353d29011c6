import subprocess
import sys

import numpy as np
import pytest

import factories
from slidekin import Archive

KILLED_BACKFILL = """
import os, signal, sys
from slidekin import Archive
from slidekin.archive.ingest import backfill
backfill._CHECKPOINT_INTERVAL_S = 0, 0
def kill_at_second_slide(name, _):
    if name == "b.tif":
        os.kill(os.getpid(), signal.SIGKILL)
Archive.open(sys.argv[1]).add_encoder(sys.argv[2], progress=kill_at_second_slide)
"""
ENCODER = "colour_histogram+glcm"


@pytest.fixture
def archive(tmp_path):
    """Three slides, of which the second has more tiles than are read at once."""
    for seed, (name, width) in enumerate({"a": 128, "b": 640, "c": 128}.items()):
        factories.write_slide(
            tmp_path / f"slides/{name}.tif", factories.generate_tissue(width, 256, seed)
        )
    archive = Archive.create(tmp_path / "archive", "colour_moments", tile_px=64, mask="none")
    archive.add(tmp_path / "slides")
    return archive


def kill_backfill(archive):
    command = [sys.executable, "-c", KILLED_BACKFILL, archive.path, ENCODER]
    assert subprocess.run(command, check=False).returncode == -9
    assert len(archive.feature_sets) == 1 and archive.check().ok


def test_killed_backfill_resumes_and_gives_the_same_features(archive, tmp_path):
    expected = Archive.open(archive.path.copy(tmp_path / "uninterrupted"))
    expected.add_encoder(ENCODER)
    kill_backfill(archive)
    archive.remove("a.tif")
    steps = []
    archive.add_encoder(ENCODER, progress=lambda name, _: steps.append(name))
    assert steps == ["loading the encoder", "b.tif", "c.tif"]
    for name in ("b.tif", "c.tif"):
        actual = archive.tiles(name, ENCODER).features
        assert np.allclose(actual, expected.tiles(name, ENCODER).features, atol=1e-6)
    assert archive.check().ok
    assert archive.add().backends == {ENCODER: "numpy"}


def test_compact_deletes_the_checkpoints_of_a_killed_backfill(archive):
    archive.compact()
    expected = set((archive.path / "segments").iterdir())
    kill_backfill(archive)
    assert set((archive.path / "segments").iterdir()) > expected
    archive.compact()
    assert set((archive.path / "segments").iterdir()) == expected
