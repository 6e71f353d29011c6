import subprocess
import sys
from functools import cache
from pkgutil import resolve_name

import cv2
import numpy as np
import pytest
from scipy import ndimage, stats
from skimage import color, feature, filters, measure

import factories
from slidekin.encoders.handcrafted import METHODS, gabor, lbp
from slidekin.encoders.handcrafted.base import convert_to_grey

TARGETS = {method.name: method.target for method in METHODS}
TILE = factories.generate_tissue(128, 128)
GREY = convert_to_grey(TILE)


@cache
def get_encoder(name):
    return resolve_name(TARGETS[name])()


def convert_to_rgb(image):
    return image if image.ndim == 3 else np.dstack([image.astype(np.uint8)] * 3)


def encode_image(name, image=TILE):
    return get_encoder(name).encode(convert_to_rgb(image)[None])[0]


def make_stripes(period, angle=0):
    y, x = np.mgrid[:128, :128]
    return 128 + 100 * np.sin(2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / period)


@pytest.mark.parametrize("name", TARGETS)
def test_features_are_finite_bounded_and_independent_of_the_batch(name):
    dot = np.zeros((128, 128))
    dot[5, 5] = 255
    images = [
        TILE,
        GREY,
        dot,
        make_stripes(2.5),
        *(np.full((128, 128), level) for level in (0, 255)),
    ]
    features = get_encoder(name).encode(np.stack([convert_to_rgb(image) for image in images]))
    assert features.dtype == np.float32 and np.abs(features).max() < 5
    assert np.array_equal(features, [encode_image(name, image) for image in images])
    assert not np.allclose(features[0], features[-1], atol=0.01)


@pytest.mark.parametrize(
    "name", ["lbp", "glcm", "colour_histogram", "colour_moments", "shape_moments"]
)
def test_features_are_invariant_to_a_quarter_rotation(name):
    np.testing.assert_allclose(encode_image(name, np.rot90(TILE)), encode_image(name), atol=1e-5)


@pytest.mark.parametrize(("points", "radius"), lbp.RINGS)
def test_lbp_patterns_match_scikit_image_except_at_ties(points, radius):
    image = GREY[:100]
    reference = feature.local_binary_pattern(image, points, radius, "uniform")
    interior = reference[radius:-radius, radius:-radius]
    assert (lbp.compute_patterns(image, points, radius) == interior).mean() > 0.995
    assert (lbp.compute_patterns(np.full((9, 9), 243, np.uint8), points, radius) == points).all()


def test_lbp_ignores_brightness_and_contrast():
    assert np.array_equal(encode_image("lbp", GREY // 4), encode_image("lbp", GREY // 4 * 3 + 40))


def test_hog_matches_scikit_image():
    reference = feature.hog(GREY, 9, (32, 32), (2, 2), "L2-Hys")
    np.testing.assert_allclose(3 * encode_image("hog"), reference, atol=1e-5)


def test_glcm_matches_scikit_image():
    angles = np.arange(4) * np.pi / 4
    matrices = feature.graycomatrix(GREY // 8, (1, 2, 4), angles, 32, symmetric=True, normed=True)
    names = "contrast", "homogeneity", "energy", "correlation", "entropy", "std"
    reference = np.dstack([feature.graycoprops(matrices, name) for name in names])
    reference[..., 0] = np.log1p(reference[..., 0])
    reference /= np.log(1024), 1, 1, 1, np.log(1024), 16
    expected = np.ravel([reference.mean(1), np.ptp(reference, axis=1)])
    np.testing.assert_allclose(encode_image("glcm"), expected, atol=1e-6)


def test_colour_histogram_matches_numpy():
    counts, _ = np.histogramdd(TILE.reshape(-1, 3), 8, [(0, 256)] * 3)
    np.testing.assert_allclose(
        encode_image("colour_histogram") ** 2, counts.ravel() / 128**2, atol=1e-6
    )


def test_colour_moments_match_scipy():
    lab = color.rgb2lab(TILE).reshape(-1, 3)
    expected = np.ravel([lab.mean(0), lab.std(0), np.cbrt(stats.moment(lab, 3))])
    np.testing.assert_allclose(100 * encode_image("colour_moments"), expected, atol=0.3)


def test_shape_moments_match_hu_and_are_invariant_to_similarity_and_polarity():
    corners = np.array([(0, 0), (60, 0), (60, 14), (14, 14), (14, 36), (0, 36)])
    rotation = np.array([[0.8, 0.6], [-0.6, 0.8]])
    small, large = (
        cv2.fillPoly(np.zeros((128, 128), np.uint8), [outline.round().astype(np.int32)], 200)
        for outline in (corners + 9, 1.4 * corners @ rotation + (45, 12))
    )
    central = measure.moments_central(small.T / 200)
    hu = measure.moments_hu(measure.moments_normalized(central))
    actual = encode_image("shape_moments", small)
    inertia = np.exp(actual[0]) / (2 * np.pi)
    others = np.sign(actual[1:]) * np.abs(actual[1:]) ** [2, 2, 2, 4, 3, 4]
    np.testing.assert_allclose(
        [inertia, *others * inertia ** np.array([2, 3, 3, 6, 4, 6])], hu, rtol=1e-4
    )
    np.testing.assert_allclose(encode_image("shape_moments", 255 - large), actual, atol=0.03)


def test_gabor_matches_scikit_image_filtering():
    image, reference = GREY - GREY.mean(), np.empty((4, 2, 6))
    for scale, rotation in np.ndindex(4, 6):
        frequency = 0.4 / 2**scale
        x, y = 1 / (
            2 * np.pi * frequency * np.array([gabor.PARALLEL_SIGMA, gabor.PERPENDICULAR_SIGMA])
        )
        kernel = filters.gabor_kernel(
            frequency, rotation * np.pi / 6, sigma_x=x, sigma_y=y, n_stds=5
        )
        components = (
            cv2.filter2D(image, -1, component.copy(), borderType=cv2.BORDER_REFLECT)
            for component in (kernel.real, kernel.imag)
        )
        response = np.hypot(*components)
        reference[scale, :, rotation] = response.mean(), response.std()
    reference = np.roll(reference, -reference[:, 0].sum(0).argmax(), axis=-1)
    np.testing.assert_allclose(
        np.expm1(encode_image("gabor")), reference.ravel(), rtol=0.03, atol=0.02
    )


def test_neighbouring_gabor_scales_meet_at_half_their_peak():
    means = np.expm1(encode_image("gabor", make_stripes(1 / (0.2 * 2 / 3)))).reshape(4, 2, 6)[
        :, 0, 0
    ]
    np.testing.assert_allclose(means[1:3], 100 / 2 / 2, rtol=0.06)


def test_gist_matches_full_resolution_filtering():
    v, u = np.meshgrid(*[np.fft.fftfreq(160)] * 2, indexing="ij")
    radius = np.hypot(u, v)

    def blur_image(image):
        return ndimage.gaussian_filter(image, 32 * np.sqrt(np.log(2) / 2) / np.pi, mode="wrap")

    detail = np.log1p(np.pad(GREY.astype(float), 16, "symmetric"))
    detail -= blur_image(detail)
    spectrum = np.fft.fft2(detail / (0.2 + np.sqrt(blur_image(detail**2))))
    expected = np.empty((4, 8, 4, 4))
    for scale, rotation in np.ndindex(4, 8):
        angle = np.angle((u + 1j * v) * np.exp(-1j * np.pi * rotation / 8))
        gain = np.exp(-3.5 * (radius * 1.85**scale / 0.3 - 1) ** 2 - 2 * np.pi * angle**2)
        response = np.abs(np.fft.ifft2(spectrum * gain))[16:-16, 16:-16]
        expected[scale, rotation] = measure.block_reduce(response, 32, np.mean)
    np.testing.assert_allclose(encode_image("gist"), expected.ravel(), rtol=0.03, atol=1e-3)


def test_gist_peaks_at_the_scale_orientation_and_cell_of_stripes():
    image = np.full((128, 128), 128.0)
    image[32:64, 96:] = make_stripes(1.85 / 0.3, np.pi / 4)[:32, :32]
    assert np.unravel_index(encode_image("gist", image).argmax(), (4, 8, 4, 4)) == (1, 2, 1, 3)


def test_tamura_coarseness_and_contrast_match_their_definitions():
    padded, responses = np.pad(GREY.astype(float), 32, "symmetric"), []
    for window_px in (32, 16, 8, 4, 2):
        means = ndimage.uniform_filter(padded, window_px)
        differences = [
            np.roll(means, window_px // 2, axis) - np.roll(means, -window_px // 2, axis)
            for axis in (0, 1)
        ]
        responses.append(np.abs(differences).max(0)[32:-32, 32:-32].round(6))
    best = 5 - np.argmax(responses, axis=0)
    coarseness, contrast, _, *fractions = encode_image("tamura")
    assert 32**coarseness == pytest.approx((2**best).mean(), rel=1e-4)
    np.testing.assert_allclose(fractions, np.bincount(best.ravel())[1:] / best.size, atol=1e-4)
    kurtosis = stats.kurtosis(GREY.astype(float), None, fisher=False)
    assert 127.5 * contrast == pytest.approx(GREY.std() / kurtosis**0.25)


def test_tamura_directionality_separates_stripes_from_noise():
    noise = np.random.default_rng(0).integers(256, size=(128, 128))
    assert encode_image("tamura", noise)[2] < 0.1
    assert all(encode_image("tamura", make_stripes(9, angle))[2] > 0.9 for angle in (0, 0.7, 3.1))


def test_add_and_search_need_no_network_torch_or_openvino(slides, tmp_path):
    program = """
import sys
sys.addaudithook(lambda event, _: event.startswith("socket.connect") and sys.exit(event))
from slidekin import Archive
directory, slide, *names = sys.argv[1:]
archive = Archive.create(directory, names)
archive.add(slide)
for name in names:
    hit = archive.search(slide, (512, 0, 512, 512), encoder=name)[0]
    assert (hit.x, hit.y) == (512, 0) and hit.distance < 1e-4, name
assert not {"torch", "openvino", "huggingface_hub"} & set(sys.modules)
"""
    command = [sys.executable, "-c", program, tmp_path, slides / "a.tif", *TARGETS]
    subprocess.run(command, check=True)
