"""The display of deep and multi-channel samples."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

import factories
from slide_factories import compute_difference, read_metadata, read_pixels, select_tile_boxes
from slidekin import Slide

TISSUE = factories.generate_tissue(256, 256)
SECTION = factories.compose_on_glass(
    384, 384, {(64, 64): np.minimum(TISSUE, factories.GLASS_LEVEL)}
)
BLUE, GREEN, RED = 0x0000FFFF, 0x00FF00FF, 0xFF0000FF - 2**32


@pytest.mark.parametrize(
    "name", ["a.tif", "a.png", "alpha.png", "alpha.tif", "grey.png", "float.tif"]
)
@pytest.mark.parametrize("glass", [1000, 4000, 16_000, 32_000, 45_000])
def test_exposure_does_not_change_the_image(tmp_path, name, glass):
    expected = SECTION[..., [1, 1, 1]] if "grey" in name else SECTION
    images = []
    for exposure in (1, 1.05):
        samples = (expected * (exposure * glass / factories.GLASS_LEVEL)).astype(np.uint16)
        samples[5, 5] = 65_535
        if "alpha" in name:
            samples = np.dstack([samples, np.full(samples.shape[:2], 65_535, np.uint16)])
        if name.endswith(".png"):
            order = {"a.png": [2, 1, 0], "alpha.png": [2, 1, 0, 3], "grey.png": 0}[name]
            cv2.imwrite(str(tmp_path / name), samples[..., order])
        else:
            samples = samples / np.float32(16_100) if "float" in name else samples
            tifffile.imwrite(tmp_path / name, samples, tile=(128, 128), photometric="rgb")
        images.append(read_pixels(tmp_path / name))
    assert compute_difference(*images) < 9
    assert compute_difference(images[1], expected) < 4


def generate_fluorescence(channel_count, peak, dtype):
    """Return channels of unequal brightness over a camera offset, with tissue in the centre."""
    random = np.random.default_rng(channel_count)
    channels = random.normal(0.03, 0.002, (channel_count, 384, 384))
    for index, channel in enumerate(channels):
        signal = 1 - factories.generate_tissue(256, 256, index % 4)[..., index % 3] / 255
        channel[64:320, 64:320] += signal * random.uniform(0.1, 0.9) * (index != 2)
    return (channels * peak).astype(dtype)


@pytest.mark.parametrize(
    ("channel_count", "peak", "dtype"),
    [(4, 4000, np.uint16), (7, 255, np.uint8), (30, 60_000, np.uint16), (50, 12.5, np.float32)],
)
@pytest.mark.parametrize("is_interleaved", [False, True])
def test_many_channels_show_their_structure(tmp_path, channel_count, peak, dtype, is_interleaved):
    channels = generate_fluorescence(channel_count, peak, dtype)
    options = {"tile": (128, 128), "photometric": "minisblack"}
    if is_interleaved:
        tifffile.imwrite(
            tmp_path / "a.tif", channels.transpose(1, 2, 0), planarconfig="contig", **options
        )
    else:
        tifffile.imwrite(
            tmp_path / "a.tif", channels, ome=True, metadata={"axes": "CYX"}, **options
        )
    pixels = read_pixels(tmp_path / "a.tif")
    tissue = pixels[64:320, 64:320]
    assert pixels[:64].mean() < 20
    assert (tissue == 255).mean() < 0.01
    assert tissue.std(axis=(0, 1)).max() > 20
    with Slide.open(tmp_path / "a.tif") as slide:
        assert len(select_tile_boxes(slide, mpp=4)) == 16


@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0), (0, 1, 2)])
@pytest.mark.parametrize("dialect", ["ome", "ome 16-bit", "imagej", "qptiff"])
def test_stated_channel_colours_are_applied(tmp_path, order, dialect):
    path, channels = tmp_path / "a.tif", TISSUE.transpose(2, 0, 1)[list(order)]
    colours = np.eye(3, dtype=np.uint8)[list(order)]
    if dialect == "imagej":
        luts = [np.outer(colour, np.arange(256, dtype=np.uint8)) for colour in colours]
        tifffile.imwrite(path, channels, imagej=True, metadata={"axes": "CYX", "LUTs": luts})
    elif dialect == "qptiff":
        with tifffile.TiffWriter(path) as file:
            for channel, colour in zip(channels, colours * 255, strict=True):
                description = (
                    f"<Description><Color>{','.join(map(str, colour))}</Color></Description>"
                )
                file.write(
                    channel, description=description, software="PerkinElmer-QPI", metadata=None
                )
    else:
        metadata = {"axes": "CYX", "Channel": {"Color": [(RED, GREEN, BLUE)[i] for i in order]}}
        channels = channels * np.uint16(257) if "16" in dialect else channels
        tifffile.imwrite(path, channels, ome=True, photometric="minisblack", metadata=metadata)
    assert np.array_equal(read_pixels(path), TISSUE)


@pytest.mark.parametrize(
    ("colours", "expected_channels"), [([BLUE, GREEN], (None, 1, 0)), ([-1, -1], (0, 1, None))]
)
def test_two_channels_take_their_colours_unless_both_are_the_default(
    tmp_path, colours, expected_channels
):
    channels = TISSUE.transpose(2, 0, 1)[:2]
    metadata = {"axes": "CYX", "Channel": {"Color": colours}}
    tifffile.imwrite(tmp_path / "a.ome.tif", channels, metadata=metadata)
    expected = np.dstack([channels[0] * 0 if i is None else channels[i] for i in expected_channels])
    assert np.array_equal(read_pixels(tmp_path / "a.ome.tif"), expected)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_damaged_icc_profile_is_reported(tmp_path, mode):
    image = Image.fromarray(TISSUE).convert(mode)
    image.save(tmp_path / "a.jpg", icc_profile=b"not a profile", quality=98)
    assert compute_difference(read_pixels(tmp_path / "a.jpg"), TISSUE) < 3
    (warning,) = read_metadata(tmp_path / "a.jpg").warnings
    assert "ICC profile" in warning
