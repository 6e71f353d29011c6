import cv2
import numpy as np
import pytest

import factories
from slidekin import Slide, SlidekinError


def read_all_pixels(slide):
    return slide.read(slide.bounds, slide.width, slide.height)


@pytest.mark.parametrize("factor", [16, 257])
def test_deep_colour_png_converts_to_8_bits(tmp_path, factor):
    pixels = factories.generate_tissue(90, 70)
    cv2.imwrite(str(tmp_path / "a.png"), pixels[..., ::-1] * np.uint16(factor))
    with Slide.open(tmp_path / "a.png") as slide:
        assert np.abs(read_all_pixels(slide) - pixels.astype(int)).max() <= 1


def test_dicom_from_bytes_equals_dicom_from_a_file(data):
    for path in sorted(data.glob("radiology-files/single/*"), key=lambda p: p.stat().st_size)[:6]:
        in_memory = Slide.from_bytes(path.read_bytes(), "upload")
        with Slide.open(path) as slide:
            assert (in_memory.kind, in_memory.slices, in_memory.mpp) == (
                "radiology",
                slide.slices,
                slide.mpp,
            )
            assert np.array_equal(read_all_pixels(in_memory), read_all_pixels(slide))


def test_one_file_of_a_dicom_slide_is_refused_in_memory(tmp_path):
    paths = [tmp_path / name for name in ("label", "fine", "coarse")]
    factories.write_dicom_slide(paths, factories.generate_tissue(512, 512), "Somebody")
    with pytest.raises(SlidekinError, match="part of a whole slide"):
        Slide.from_bytes(paths[0].read_bytes(), "upload")
