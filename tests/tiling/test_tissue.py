import csv

import cv2
import numpy as np
import openslide
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage.data import immunohistochemistry

from slidekin.tiling.tissue import compute_tissue_mask

SIZE_PX = 512
both_scales = pytest.mark.parametrize("mpp", [8.0, None])

# The lightest and darkest colour of each stain.
STAINS = {
    "H&E": ((235, 170, 205), (110, 50, 140)),
    "pale H&E": ((250, 242, 248), (222, 205, 232)),
    "pale counterstain": ((244, 244, 248), (200, 205, 228)),
    "DAB": ((190, 150, 110), (80, 45, 25)),
    "Giemsa": ((80, 100, 195), (15, 20, 100)),
    "green trichrome": ((130, 205, 190), (20, 100, 95)),
    "blood": ((235, 100, 115), (150, 20, 35)),
    "black silver": ((130, 125, 120), (10, 10, 10)),
    "yellow silver": ((235, 185, 70), (120, 70, 15)),
    "grey": ((230, 230, 230), (120, 120, 120)),
}
PENS = {"blue": (25, 50, 170), "green": (30, 140, 90), "black": (20, 20, 25), "red": (210, 25, 35)}


def generate_texture(stain):
    """Real cells at about 4 µm a pixel, recoloured."""
    grey = cv2.cvtColor(immunohistochemistry(), cv2.COLOR_RGB2GRAY)[:256, :256]
    grey = np.pad(cv2.resize(grey, (64, 64), interpolation=cv2.INTER_AREA), 224, "symmetric")
    depth = 1 - cv2.equalizeHist(grey)[..., None] / 255
    light, dark = np.array(STAINS[stain])
    return light + depth * (dark - light)


def draw_mask(draw, *arguments):
    return draw(np.zeros((SIZE_PX, SIZE_PX), np.uint8), *arguments) > 0


def draw_disc(x, y, radius, thickness=-1):
    return draw_mask(cv2.circle, (x, y), radius, 1, thickness)


def draw_curve(points, width):
    return draw_mask(cv2.polylines, [np.array(points, np.int32)], False, 1, width)


def simulate_scan(*layers, glass=(243, 243, 243), noise=1.0):
    """Light through glass and through each (where, colour) layer, with a scanner's noise."""
    image = np.broadcast_to(np.asarray(glass, float), (SIZE_PX, SIZE_PX, 3))
    for layer_mask, colour in layers:
        cover = cv2.GaussianBlur(layer_mask.astype(float), (0, 0), 0.6)[..., None]
        image = image * (1 - cover + cover * np.asarray(colour) / 255)
    image = image + np.random.default_rng(0).normal(0, noise, (SIZE_PX, SIZE_PX, 1))
    return image.round().clip(0, 255).astype(np.uint8)


def assert_mask_matches(mask, tissue):
    """The mask holds the tissue, and next to nothing further than 5 px from it."""
    near = cv2.dilate(tissue.astype(np.uint8), np.ones((11, 11))) > 0
    assert mask[tissue].mean() > 0.97
    assert (mask & ~near).sum() < 100


SECTION = draw_disc(170, 250, 110)
RAMP = np.linspace(-1, 1, SIZE_PX)
GLASSES = {
    "white": {"glass": (255, 255, 255), "noise": 0},
    "grey": {"glass": (185, 185, 185)},
    "yellow": {"glass": (240, 230, 200)},
    "pink": {"glass": (240, 222, 232)},
    "noisy": {"noise": 7},
    "noisy and clipped": {"glass": (253, 253, 253), "noise": 4},
    "vignetted": {"glass": (245 - 35 * (RAMP**2 + RAMP[:, None] ** 2))[..., None]},
    "striped": {"glass": (243 - 12 * (np.arange(SIZE_PX) // 40 % 2))[:, None]},
}


@both_scales
@pytest.mark.parametrize("stain", STAINS)
def test_every_stain_is_retained_as_a_section_a_core_and_a_fragment(stain, mpp):
    shapes = [SECTION, draw_curve([(350, 40), (400, 250), (360, 470)], 30), draw_disc(460, 60, 19)]
    tissue = np.any(shapes, axis=0)
    mask = compute_tissue_mask(simulate_scan((tissue, generate_texture(stain))), mpp)
    assert_mask_matches(mask, tissue)
    assert min(mask[shape].mean() for shape in shapes) > 0.9


@both_scales
@pytest.mark.parametrize("stain", STAINS)
def test_tissue_from_edge_to_edge_is_retained(stain, mpp):
    assert compute_tissue_mask(generate_texture(stain).astype(np.uint8), mpp).mean() > 0.98


def test_pale_counterstain_is_retained_beside_strong_brown():
    brown = draw_disc(380, 250, 110)
    image = simulate_scan(
        (SECTION, generate_texture("pale counterstain")), (brown, generate_texture("DAB"))
    )
    assert_mask_matches(compute_tissue_mask(image, 8.0), SECTION | brown)


@pytest.mark.parametrize(("cell_px", "mpp"), [(10, 8.0), (10, None), (40, 2.0), (60, None)])
def test_fat_is_retained_with_its_vacuoles(cell_px, mpp):
    seeds = np.random.default_rng(0).random((SIZE_PX, SIZE_PX)) > 1 / cell_px**2
    _, cells = cv2.distanceTransformWithLabels(seeds.astype(np.uint8), cv2.DIST_L2, 5)
    walls = (cells != np.roll(cells, 1, 0)) | (cells != np.roll(cells, 1, 1))
    lobule = draw_disc(256, 256, 220)
    mask = compute_tissue_mask(
        simulate_scan(((walls & lobule) | draw_disc(256, 256, 220, 1), (235, 205, 225))), mpp
    )
    assert mask[lobule].mean() > 0.9
    assert not mask[~draw_disc(256, 256, 226)].any()


@pytest.mark.parametrize("colour", [(0.15, 0, 0), (0, 1, 0), (0.2, 0.3, 1), (1, 1, 1)])
def test_fluorescence_is_retained(colour):
    signal = SECTION[..., None] * (255 - generate_texture("grey")) * colour
    image = signal + np.random.default_rng(0).poisson(2, signal.shape)
    assert_mask_matches(compute_tissue_mask(image.astype(np.uint8), 8.0), SECTION)


@pytest.mark.parametrize("glass", GLASSES)
def test_glass_is_dropped_with_or_without_tissue(glass):
    assert not compute_tissue_mask(simulate_scan(**GLASSES[glass]), None).any()
    assert_mask_matches(
        compute_tissue_mask(
            simulate_scan((SECTION, generate_texture("H&E")), **GLASSES[glass]), None
        ),
        SECTION,
    )


@pytest.mark.parametrize("noise", [0, 2])
def test_a_black_slide_is_empty(noise):
    assert not compute_tissue_mask(simulate_scan(glass=(3, 3, 3), noise=noise), None).any()


@pytest.mark.parametrize("padding", [0, 255])
@pytest.mark.parametrize("glass", [255, 235])
@pytest.mark.parametrize("border", [12, 170])
def test_unscanned_areas_are_dropped(padding, glass, border):
    tissue = draw_disc(256, 256, 50)
    image = simulate_scan((tissue, generate_texture("H&E")), glass=(glass,) * 3, noise=glass < 255)
    image[~draw_mask(cv2.rectangle, (border,) * 2, (SIZE_PX - border,) * 2, 1, -1)] = padding
    assert_mask_matches(compute_tissue_mask(image, None), tissue)


@both_scales
@pytest.mark.parametrize("width", [6, 20, 60])
@pytest.mark.parametrize("pen", PENS)
def test_pen_is_dropped(pen, width, mpp):
    ink = draw_curve([(330, 30), (450, 150), (380, 300), (440, 400)], width) | draw_disc(
        90, 450, width
    )
    image = simulate_scan((SECTION, generate_texture("H&E")), (ink, PENS[pen]), noise=2)
    assert_mask_matches(compute_tissue_mask(image, mpp), SECTION)


@pytest.mark.parametrize(
    ("stain", "pen"), [*(("H&E", pen) for pen in PENS), ("Giemsa", "blue"), ("grey", "black")]
)
def test_pen_across_tissue_removes_only_the_covered_part(stain, pen):
    ink = draw_curve([(20, 100), (250, 260), (490, 300)], 24)
    mask = compute_tissue_mask(
        simulate_scan((SECTION, generate_texture(stain)), (ink, PENS[pen])), 8.0
    )
    assert mask[SECTION & ~ink].mean() > 0.93
    assert mask[ink & ~SECTION].mean() < 0.05


@both_scales
@pytest.mark.parametrize("width", [1, 3, 8])
def test_dust_bubbles_and_the_coverslip_edge_are_dropped(width, mpp):
    specks = np.random.default_rng(0).integers((300, 0, 1), (450, 200, 7), (15, 3))
    dust = np.any([draw_disc(*map(int, speck)) for speck in specks], axis=0)
    rims = draw_disc(380, 330, 60, width) | draw_disc(100, 440, 12, width)
    edge = draw_curve([(490, 0), (480, 495), (0, 500)], width)
    image = simulate_scan(
        (SECTION, generate_texture("H&E")),
        (dust, (70, 65, 60)),
        (rims, (110, 110, 115)),
        (draw_disc(380, 330, 60), (245, 245, 245)),
        (edge, (170, 170, 165)),
    )
    assert_mask_matches(compute_tissue_mask(image, mpp), SECTION)


@pytest.mark.parametrize("mpp", [4.0, 8.0, 16.0])
def test_small_fragments_are_retained_as_separate_components(mpp):
    radius, gap = round(150 / mpp), round(120 / mpp)
    tissue = SECTION | draw_disc(280 + gap + radius, 250, radius) | draw_disc(400, 60, radius)
    mask = compute_tissue_mask(simulate_scan((tissue, generate_texture("H&E"))), mpp)
    assert cv2.connectedComponents(mask.astype(np.uint8))[0] - 1 == 3


def test_mask_of_a_large_overview_is_aligned():
    small = simulate_scan((SECTION, generate_texture("H&E")))
    mask = compute_tissue_mask(np.tile(small, (5, 2, 1))[:2501], 8.0)
    assert_mask_matches(mask[1536:2048, 512:], SECTION)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.sampled_from([None, 0.1, 8.0, 500.0]),
    st.sampled_from([1, 30, 256]),
)
def test_mask_is_deterministic_and_does_not_modify_its_input(height, width, mpp, top):
    image = np.random.default_rng(0).integers(0, top, (height, width, 3), np.uint8)
    image.flags.writeable = False
    mask = compute_tissue_mask(image, mpp)
    assert (mask.shape, mask.dtype) == ((height, width), bool)
    assert np.array_equal(mask, compute_tissue_mask(image.copy(), mpp))


@pytest.mark.parametrize("size_px", [1, 3, 20])
def test_a_tiny_stained_patch_is_tissue(size_px):
    assert compute_tissue_mask(
        generate_texture("H&E")[:size_px, :size_px].astype(np.uint8), None
    ).all()


def compute_box_fraction(mask, box):
    left, top, right, bottom = (np.array(box) / 100 * (mask.shape[::-1] * 2)).astype(int)
    return mask[top:bottom, left:right].mean()


# Model-labelled boxes (left, top, right, bottom, in percent): one of tissue, one without.
BOXES = {
    "atlas_amyloid_crystalviolet.jpg": ((38, 40, 55, 70), (0, 5, 25, 95)),
    "atlas_cholesterolpolyp_HE.jpg": ((70, 30, 85, 45), (5, 85, 30, 98)),
    "atlas_congored_congored.jpg": ((10, 20, 25, 50), (35, 10, 45, 90)),
    "atlas_helicobacterpylori_giemsa.jpg": ((20, 72, 50, 90), (70, 60, 95, 72)),
    "atlas_helicobacterpylori_warthinstarry.jpg": ((62, 25, 85, 45), (5, 5, 45, 30)),
    "birl_rat-kidney_PanCytokeratin.jpg": ((65, 20, 85, 45), (0, 0, 15, 15)),
    "histolab_pens.png": ((28, 26, 38, 42), (96, 50, 100, 70)),
    "tupac_21-rgb.png": ((20, 40, 60, 60), (0, 85, 100, 100)),
    "tupac_337-001.png": ((27, 12, 38, 24), (87, 35, 95, 55)),
    "tupac_blue-original.png": ((5, 30, 18, 55), (94, 60, 100, 88)),
    "tupac_slide-pen.png": ((40, 45, 70, 60), (87, 25, 92, 45)),
    "tupac_slide-scan.png": ((65, 35, 85, 70), (70, 0, 100, 10)),
}


@pytest.mark.parametrize("name", BOXES)
def test_real_thumbnail_masks_match_labelled_boxes(data, name):
    image = np.asarray(Image.open(data / "slide-thumbnails" / name).convert("RGB"))
    mask = compute_tissue_mask(image, None)
    tissue, other = BOXES[name]
    assert compute_box_fraction(mask, tissue) > 0.85
    assert compute_box_fraction(mask, other) < 0.1


@pytest.mark.parametrize("mpp", [4.0, None])
def test_atlas_masks_cover_what_a_colour_threshold_calls_tissue(data, mpp):
    with (data / "atlas-slides" / "patches.csv").open() as file:
        patches = list(csv.DictReader(file))
    for path in sorted({patch["path"] for patch in patches}):
        with openslide.OpenSlide(data / "atlas-slides" / path) as slide:
            mask = compute_tissue_mask(np.asarray(slide.get_thumbnail((SIZE_PX, SIZE_PX))), mpp)
            size = np.array(slide.dimensions * 2)
        for patch in (patch for patch in patches if patch["path"] == path):
            x, y = int(patch["x"]), int(patch["y"])
            fraction = compute_box_fraction(mask, 100 * np.array([x, y, x + 1000, y + 1000]) / size)
            assert fraction > 0.6 * float(patch["tissue_fraction"]), patch


@pytest.mark.parametrize("mpp", [0.5, None])
def test_real_fields_without_glass_are_retained(data, mpp):
    paths = sorted((data / "monuseg" / "images").iterdir())
    fractions = [
        compute_tissue_mask(np.asarray(Image.open(path).reduce(2)), mpp).mean() for path in paths
    ]
    assert min(fractions) > 0.85


@pytest.mark.parametrize("name", ["fibrosis_HE", "myxoidliposarcoma_HE", "pituitary-adenoma_HE"])
def test_faded_tissue_is_not_classified_as_noise(data, name):
    with openslide.OpenSlide(data / "atlas-slides" / "slides" / f"{name}.tif") as slide:
        image = np.asarray(slide.get_thumbnail((SIZE_PX, SIZE_PX)))
    assert compute_tissue_mask(255 - (255 - image) // 3, 4.0).mean() > 0.9


def test_blurred_giemsa_is_not_classified_as_pen(data):
    image = Image.open(data / "slide-thumbnails" / "atlas_helicobacterpylori_giemsa.jpg")
    mask = compute_tissue_mask(cv2.GaussianBlur(np.asarray(image.reduce(3)), (0, 0), 1.5), None)
    assert compute_box_fraction(mask, (20, 72, 50, 90)) > 0.7


def test_real_fluorescence_is_retained(data):
    with openslide.OpenSlide(data / "slide-formats" / "test3-TRITC 2 (560).ndpi") as slide:
        mask = compute_tissue_mask(np.asarray(slide.get_thumbnail((SIZE_PX, SIZE_PX))), 2.2)
    assert compute_box_fraction(mask, (25, 35, 95, 80)) > 0.97
    assert compute_box_fraction(mask, (0, 95, 50, 100)) < 0.05
