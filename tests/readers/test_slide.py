import struct
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import factories
from slide_factories import compute_difference, read_metadata, read_pixels
from slidekin import ReadError, Region, Slide, SlidekinError
from slidekin.readers.tiff import TiffReader

TISSUE = factories.generate_tissue(700, 600)


def read_with_openslide(path, region, size):
    with openslide.OpenSlide(path) as slide:
        return np.asarray(slide.read_region(region[:2], 0, region[2:]).convert("RGB").resize(size))


@pytest.fixture(scope="module")
def pyramid(tmp_path_factory):
    return factories.write_slide(
        tmp_path_factory.mktemp("pyramid") / "a.tif", factories.generate_tissue(2601, 2203)
    )


@given(x=st.integers(0, 1300), y=st.integers(0, 900), size_px=st.integers(64, 1300))
def test_reduced_decoding_agrees_with_openslide_anywhere(pyramid, x, y, size_px):
    region = Region(x, y, size_px, size_px)
    with Slide.open(pyramid) as slide:
        assert (
            compute_difference(
                slide.read_tile(region, size_px, 128),
                read_with_openslide(pyramid, region, (128, 128)),
            )
            < 4
        )


@pytest.mark.parametrize(
    "name",
    [
        "slide-formats/cmu-1-small-region.svs",
        "slide-formats/tcga-cr-7395-01a-01-ts1.svs",
        "atlas-slides/slides/erosion_HE.tif",
    ],
)
def test_tiff_reader_agrees_with_openslide_on_real_slides(data, name):
    region, detail = Region(901, 1703, 1000, 1000), Region(1000, 2000, 300, 300)
    with Slide.open(data / name) as slide:
        assert isinstance(slide.reader, TiffReader)
        del slide.reader.levels[4:]  # Tests reduced decoding, not the file's stored levels.
        assert (
            compute_difference(
                slide.read(detail, 300, 300), read_with_openslide(data / name, detail, (300, 300))
            )
            < 1
        )
        assert (
            compute_difference(
                slide.read_tile(region, 1000, 224),
                read_with_openslide(data / name, region, (224, 224)),
            )
            < 4
        )


@pytest.mark.parametrize(
    ("name", "size", "mpp"),
    [
        ("cmu-1-small-region.svs", (2220, 2967), 0.499),
        ("tcga-cr-7395-01a-01-ts1.svs", (4443, 3567), None),
        ("test3-TRITC 2 (560).ndpi", (3968, 4864), 0.228),
        ("OS-1-detail.ome.tif", (1101, 1101), 0.227),
        ("dicom-wsi/sm_image.dcm", (50, 50), 0.499),
    ],
)
def test_real_formats_give_their_size_and_scale(data, name, size, mpp):
    with Slide.open(data / "slide-formats" / name) as slide:
        assert (slide.width, slide.height) == size
        assert slide.mpp == pytest.approx(mpp, abs=1e-3)


def test_ome_tiff_from_bio_formats_has_its_true_colours(data):
    path = data / "slide-formats/OS-2-ndpi.ome.tif"
    red, _, blue = read_pixels(path).reshape(-1, 3).T.astype(int)
    assert np.median(blue - red) > 5  # A haematoxylin counterstain.
    assert np.quantile(red, 0.9) > 200  # On white glass.


def test_a_tiff_that_disagrees_with_openslide_is_read_by_openslide(pyramid, monkeypatch):
    monkeypatch.setattr(
        "slidekin.readers.jpeg.decode_jpeg_tile", lambda *_: np.zeros((256, 256, 3), np.uint8)
    )
    region = Region(100, 100, 64, 64)
    with Slide.open(pyramid) as slide:
        assert (slide.read(region, 64, 64) == read_with_openslide(pyramid, region, (64, 64))).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">", "bigtiff": True},
        {"rowsperstrip": 7, "compression": "lzw", "predictor": True},
        {"tile": (128, 64), "compression": "zlib"},
        {"tile": (256, 256), "compression": "jpeg2000", "compressionargs": {"reversible": True}},
        {"tile": (128, 128), "ome": True},
        {"planarconfig": "separate"},
        {"planarconfig": "separate", "tile": (128, 128), "compression": "zstd"},
    ],
    ids=str,
)
def test_every_tiff_layout_gives_the_same_pixels(tmp_path, options):
    stored = TISSUE.transpose(2, 0, 1) if "planarconfig" in options else TISSUE
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", **options)
    assert (read_pixels(tmp_path / "a.tif") == TISSUE).all()


def test_ome_tiff_gives_its_channels_middle_plane_levels_and_unit(tmp_path):
    stack = np.zeros((3, 3, *TISSUE.shape[:2]), np.uint16)
    stack[1] = TISSUE.transpose(2, 0, 1).astype(np.uint16) * 16
    metadata = {"axes": "ZCYX", "PhysicalSizeX": 325, "PhysicalSizeXUnit": "nm"}
    layout = {"tile": (128, 128), "photometric": "minisblack"}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(stack, subifds=1, metadata=metadata, **layout)
        file.write(stack[..., ::2, ::2], subfiletype=1, **layout)
    assert compute_difference(read_pixels(tmp_path / "a.ome.tif"), TISSUE) < 1
    with Slide.open(tmp_path / "a.ome.tif") as slide:
        assert slide.mpp == pytest.approx(0.325)
        assert compute_difference(slide.read_thumbnail(slide.bounds, 350), TISSUE[::2, ::2]) < 1


@pytest.mark.parametrize("mpp", [25_400 / 72, 25_400 / 300, 1000])
def test_pixel_size_outside_the_microscope_range_is_unknown(tmp_path, mpp):
    factories.write_slide(tmp_path / "a.tif", TISSUE, mpp=mpp)
    Image.fromarray(TISSUE).save(tmp_path / "a.png", dpi=(25_400 / mpp,) * 2)
    assert read_metadata(tmp_path / "a.tif").mpp is read_metadata(tmp_path / "a.png").mpp is None


def test_the_cheapest_level_that_is_fine_enough_is_read(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for level, size_px in enumerate((4001, 1000, 250)):
            flat = np.full((size_px, size_px, 3), 100 * level, np.uint8)
            file.write(
                flat, tile=(256, 256), compression="zlib", subfiletype=min(level, 1), metadata=None
            )
    with Slide.open(tmp_path / "a.tif") as slide:

        def get_level_index(size_px, **options):
            return slide.read(Region(0, 0, size_px, size_px), 100, 100, **options)[0, 0, 0] // 100

        assert [get_level_index(size_px) for size_px in (300, 400, 1500, 1600)] == [0, 1, 1, 2]
        assert [get_level_index(size_px, faithful=True) for size_px in (400, 800, 3200)] == [
            0,
            1,
            2,
        ]


def test_region_is_aligned_at_a_non_integer_downsample(pyramid):
    corner = Region(1801, 1403, 800, 800)
    with Slide.open(pyramid) as slide:
        coarse = slide.read(corner, 100, 100)
    moved = corner._replace(x=1795)
    aligned, misaligned = (
        read_with_openslide(pyramid, region, (100, 100)) for region in (corner, moved)
    )
    assert compute_difference(coarse, aligned) < compute_difference(coarse, misaligned) / 2


@pytest.mark.parametrize("options", [{"tile": (512, 512), "compression": "zstd"}, {}], ids=str)
def test_a_huge_image_with_one_level_is_read_in_bounded_memory(tmp_path, options):
    path, size_px = tmp_path / "huge.tif", 9216  # 255 MB of pixels.
    tiles = (TISSUE[:512, :512] for _ in range(18 * 18)) if options else None
    tifffile.imwrite(path, tiles, shape=(size_px, size_px, 3), dtype=np.uint8, **options)
    tracemalloc.start()
    with Slide.open(path) as slide:
        overview = slide.read_thumbnail(slide.bounds, 576)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    small = Image.fromarray(TISSUE[:512, :512]).reduce(16) if options else np.zeros((32, 32, 3))
    assert compute_difference(overview, np.tile(small, (18, 18, 1))) < 1


def test_transparent_and_unscanned_areas_are_white(tmp_path):
    rgba = np.dstack([TISSUE, np.full(TISSUE.shape[:2], 255, np.uint8)])
    rgba[:256, 256:512] = 0
    Image.fromarray(rgba).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "a.tif", rgba, tile=(128, 128), extrasamples=["unassalpha"])
    tiles = (
        TISSUE[y : y + 256, x : x + 256] if x != 256 or y else None
        for y in (0, 256)
        for x in (0, 256)
    )
    tifffile.imwrite(
        tmp_path / "b.tif", tiles, shape=(512, 512, 3), dtype=np.uint8, tile=(256, 256)
    )
    for name in ("a.png", "a.tif", "b.tif"):
        pixels = read_pixels(tmp_path / name)
        assert (pixels[:256, 256:512] == 255).all()
        assert (pixels[256:512, :512] == TISSUE[256:512, :512]).all()


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_an_icc_profile_gives_the_colours_of_srgb(tmp_path, name):
    swapped, profile = (
        np.ascontiguousarray(TISSUE[..., ::-1]),
        factories.create_bgr_profile(),
    )
    if name == "a.tif":
        factories.write_slide(tmp_path / name, swapped, iccprofile=profile)
    else:
        Image.fromarray(swapped).save(tmp_path / name, icc_profile=profile, quality=95)
    assert (
        compute_difference(read_pixels(tmp_path / name), TISSUE)
        < 3
        < 9
        < compute_difference(swapped, TISSUE)
    )


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("P", "a.png"),
        ("P", "a.tif"),
        ("L", "a.jpg"),
        ("LA", "a.png"),
        ("CMYK", "a.tif"),
        ("1", "a.tif"),
    ],
)
def test_palette_grey_and_cmyk_convert_to_rgb(tmp_path, mode, name):
    image = Image.fromarray(TISSUE).convert(mode)
    image.save(tmp_path / name, quality=98) if name == "a.jpg" else image.save(tmp_path / name)
    assert compute_difference(image.convert("RGB"), read_pixels(tmp_path / name)) < 1.5


def test_deep_and_inverted_grey_convert_to_8_bits(tmp_path):
    grey = TISSUE[..., 0]
    Image.fromarray(grey.astype(np.uint16) * 16).save(tmp_path / "12.png")
    tifffile.imwrite(tmp_path / "16.tif", grey.astype(np.uint16) * 257)
    tifffile.imwrite(tmp_path / "float.tif", grey / np.float32(255))
    tifffile.imwrite(tmp_path / "white.tif", 255 - grey, photometric="miniswhite")
    for name in ("12.png", "16.tif", "float.tif", "white.tif"):
        assert compute_difference(read_pixels(tmp_path / name), grey[..., None]) < 1


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_rotation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(TISSUE)).save(tmp_path / name, exif=exif)
    assert compute_difference(read_pixels(tmp_path / name), TISSUE) < 5
    with Slide.open(tmp_path / name) as slide:
        assert (
            compute_difference(
                Image.fromarray(TISSUE).resize((175, 150)), slide.read_thumbnail(slide.bounds, 175)
            )
            < 5
        )


def test_a_small_region_is_mirrored_at_the_scale_of_a_tile():
    tile = Slide.from_pixels(TISSUE).read_tile(Region(10, 20, 64, 128), tile_px=128, size_px=128)
    assert (tile[:, :64] == TISSUE[20:148, 10:74]).all()
    assert (tile[:, 64:] == tile[:, 63::-1]).all()


def test_threads_can_share_a_slide(pyramid):
    regions = [Region(37 * i, 29 * i, 500, 500) for i in range(40)]
    with (
        Slide.open(pyramid) as slide,
        Slide.open(pyramid) as sequential,
        ThreadPoolExecutor(4) as pool,
    ):
        concurrent = list(pool.map(lambda region: slide.read_thumbnail(region, 250), regions))
        assert np.array_equal(
            concurrent, [sequential.read_thumbnail(region, 250) for region in regions]
        )


def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path):
    def build_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    for size_px in (20_000, 200_000):
        header = build_chunk(b"IHDR" + struct.pack(">IIBBBBB", size_px, size_px, 8, 2, 0, 0, 0))
        (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + build_chunk(b"IDAT"))
        with pytest.raises(ReadError, match=r"a\.png: .*limit.*tiled TIFF"):
            Slide.open(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "a.tif", shape=(1, 1_000_001), dtype=np.uint8)
    with pytest.raises(ReadError, match=r"a\.tif: .*limit"):
        Slide.open(tmp_path / "a.tif")


@given(
    position=st.floats(0, 1), garbage=st.binary(min_size=1, max_size=40), is_truncated=st.booleans()
)
def test_corrupt_slide_gives_pixels_or_an_error_with_its_path(
    pyramid, position, garbage, is_truncated
):
    content, path = pyramid.read_bytes(), pyramid.with_name("mangled.tif")
    start = int(position**6 * len(content))  # Mostly near the header.
    path.write_bytes(
        content[:start] + garbage + (b"" if is_truncated else content[start + len(garbage) :])
    )
    try:
        with Slide.open(path) as slide:
            assert (
                slide.read_thumbnail(slide.clip_region(Region(0, 0, 600, 600)), 200).shape[2] == 3
            )
    except ReadError as error:
        assert str(error).startswith(str(path))


def test_a_region_is_clipped_to_the_image_or_refused():
    slide = Slide.from_pixels(TISSUE)
    assert slide.clip_region(Region(-10, 500, 100, 500)) == Region(0, 500, 90, 100)
    with pytest.raises(SlidekinError, match="outside the image, which is 700 x 600"):
        slide.clip_region(Region(700, 0, 10, 10))
