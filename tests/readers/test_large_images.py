"""Untiled images that are too large to keep in memory."""

import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import factories
from slide_factories import read_pixels
from slidekin import Region, Slide

TISSUE = factories.generate_tissue(330, 290)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *(("a.png", mode) for mode in ("RGB", "RGBA", "P", "L", "LA", "1", "I;16", "RGB;16")),
        *(
            ("a.jpg", "RGB"),
            ("a.jpg", "CMYK"),
            ("a.bmp", "RGB"),
            ("a.pgm", "L"),
            ("a.webp", "RGB"),
            ("a.pgm", "I;16"),
        ),
    ],
)
def test_decoding_to_a_file_gives_the_same_pixels(tmp_path, monkeypatch, name, mode):
    if mode.endswith("16"):
        cv2.imwrite(
            str(tmp_path / name), (TISSUE if "RGB" in mode else TISSUE[..., 0]) * np.uint16(100)
        )
    else:
        Image.fromarray(TISSUE).convert(mode).save(tmp_path / name)
    expected = [read_pixels(tmp_path / name, 0, size_px) for size_px in (330, 80)]
    monkeypatch.setattr("slidekin.readers.bitmap.MAX_MEMORY_PIXELS", 1000)
    for pixels in expected:
        assert np.array_equal(read_pixels(tmp_path / name, 0, pixels.shape[1]), pixels)


@pytest.mark.parametrize("max_pixels", [1000, 10**6])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_windows_follow_the_exif_orientation(tmp_path, monkeypatch, orientation, max_pixels):
    monkeypatch.setattr("slidekin.readers.bitmap.MAX_MEMORY_PIXELS", max_pixels)
    monkeypatch.setattr("slidekin.readers.raster._BAND_PIXELS", 10_000)
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(TISSUE).save(tmp_path / "a.png", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "a.png")))
    with Slide.open(tmp_path / "a.png") as slide:
        assert np.array_equal(
            slide.read(Region(10, 5, 100, 270), 100, 270), expected[5:275, 10:110]
        )


@pytest.fixture(scope="module")
def large_png(tmp_path_factory):
    """A PNG of 10,000 px square, whose pixels take 400 MB in Pillow."""

    def build_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    compressor, row = zlib.compressobj(1), b"\0" + np.resize(TISSUE[0], (10_000, 3)).tobytes()
    data = b"".join(compressor.compress(row) for _ in range(10_000)) + compressor.flush()
    header = b"IHDR" + struct.pack(">IIBBBBB", 10_000, 10_000, 8, 2, 0, 0, 0)
    path = tmp_path_factory.mktemp("large") / "a.png"
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + b"".join(map(build_chunk, (header, b"IDAT" + data, b"IEND")))
    )
    return path


def run_reader(path, setup):
    """Read an overview in a new process. Return its peak resident memory in kB, or its error."""
    script = f"""
import re, resource
from slidekin import ReadError, Slide
def get_status(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
slide = Slide.open({str(path)!r})
{setup}
try:
    slide.read_thumbnail(slide.bounds, 1000)
    print(get_status("VmHWM"))
except ReadError as error:
    print(error)
"""
    return subprocess.check_output([sys.executable, "-c", script], text=True)


@linux_only
def test_memory_does_not_grow_with_the_image(large_png):
    assert int(run_reader(large_png, "")) < 250_000


@linux_only
@pytest.mark.parametrize("max_pixels", [10**6, 10**9])
def test_the_error_under_a_memory_limit_names_its_cause(large_png, max_pixels):
    setup = f"""
from slidekin.readers import bitmap
bitmap.MAX_MEMORY_PIXELS = {max_pixels}
resource.setrlimit(resource.RLIMIT_AS, ((get_status("VmSize") + 100_000) * 1024,) * 2)"""
    path, cause = run_reader(large_png, setup).split(": ", 1)
    assert path == str(large_png)
    assert "memory" in cause


def test_palette_transparency_survives_decoding_to_a_file(tmp_path, monkeypatch):
    image = Image.fromarray(TISSUE).quantize(4)
    image.save(tmp_path / "a.png", transparency=0)
    monkeypatch.setattr("slidekin.readers.bitmap.MAX_MEMORY_PIXELS", 1000)
    assert np.array_equal(
        (read_pixels(tmp_path / "a.png") == 255).all(axis=2), np.asarray(image) == 0
    )
