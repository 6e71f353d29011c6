import io
from pathlib import Path

import numpy as np
import openslide
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openslide.deepzoom import DeepZoomGenerator
from PIL import Image

from slidekin import ReadError, Slide, SlidekinError
from slidekin.archive.source_ids import compute_source_id
from slidekin.core.errors import NotFoundError
from slidekin.server import images
from slidekin.server.deepzoom import read_tile
from slidekin.server.errors import redact_paths


def encode_blank_png(width, height):
    buffer = io.BytesIO()
    Image.new("1", (width, height)).save(buffer, "PNG")
    return buffer.getvalue()


def test_tiles_match_openslide_deep_zoom(client, slides):
    reference, image = (
        DeepZoomGenerator(openslide.OpenSlide(slides / "a.tif"), 256, 0),
        client.get_source_id("a.tif"),
    )
    for level in range(7, reference.level_count):
        for position in np.ndindex(reference.level_tiles[level]):
            response = client.get(f"/api/images/{image}/tiles/{level}/{position[0]}/{position[1]}")
            actual = np.asarray(Image.open(io.BytesIO(response.content)), int)
            # JPEG and another filter differ by a few grey levels, and a wrong position by tens.
            assert np.abs(actual - np.asarray(reference.get_tile(level, position))).mean() < 7


@given(st.integers(1, 700), st.integers(1, 700))
def test_tile_sizes_match_openslide_deep_zoom(width, height):
    image = Image.new("RGB", (width, height))
    reference, slide = (
        DeepZoomGenerator(openslide.ImageSlide(image), 256, 0),
        Slide.from_pixels(image),
    )
    for level, (columns, rows) in enumerate(reference.level_tiles):
        last = columns - 1, rows - 1
        assert read_tile(slide, level, *last).shape[1::-1] == reference.get_tile_dimensions(
            level, last
        )
        with pytest.raises(NotFoundError):
            read_tile(slide, level, columns, 0)
    with pytest.raises(NotFoundError):
        read_tile(slide, reference.level_count, 0, 0)


def test_evicted_slide_is_closed_after_its_last_use(movable_archive, monkeypatch, tmp_path):
    monkeypatch.setattr(images, "_SLIDE_CACHE_BYTES", images._MIN_ENTRY_BYTES)
    cache, (a, b) = (
        images.ImageCache(movable_archive),
        map(compute_source_id, movable_archive.get_reader().snapshot.sources),
    )

    def list_open_files():
        paths = (Path(file.path) for file in psutil.Process().open_files())
        return {path.name for path in paths if path.parent == tmp_path / "my scans"}

    with cache.open(a) as first:
        with cache.open(b):
            assert list_open_files() == {"a.tif", "b.tif"}
        assert read_tile(first, 11, 1, 1).std() > 0
    assert list_open_files() == {"b.tif"}


@pytest.mark.parametrize("declared", [True, False])
def test_oversized_upload_is_rejected(client, declared):
    megabytes = (bytes(2**20) for _ in range(images.MAX_UPLOAD_BYTES // 2**20 + 1))
    response = client.post("/api/uploads", content=b"".join(megabytes) if declared else megabytes)
    assert response.status_code == 413 and "64 MiB" in response.text


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "known image format"),
        (b"organ,colon", "known image format"),
        (encode_blank_png(900, 900)[:60], "cannot be read"),
        (encode_blank_png(8000, 7000), "50,000,000 pixels"),
    ],
    ids=["empty", "text", "truncated", "huge"],
)
def test_invalid_upload_returns_the_cause(client, content, expected_message):
    response = client.post("/api/uploads", content=content)
    assert response.status_code == 400 and expected_message in response.text


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (SlidekinError("/srv/Jane Roe/a.svs: it lies outside"), "it lies outside"),
        (SlidekinError(r"C:\Jane Roe\a.svs: it lies outside"), "it lies outside"),
        (ReadError("/srv/Jane Roe/a.mrxs", "no /srv/Jane Roe/a.mrxs here"), "no … here"),
        (SlidekinError("cannot open '/srv/Jane Roe/a': denied"), "cannot open …: denied"),
        (SlidekinError("0.5 µm/px and/or 1/2"), "0.5 µm/px and/or 1/2"),
    ],
)
def test_redact_paths_removes_only_paths(error, message):
    assert redact_paths(error) == message
