import csv

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import stats
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import ConvexHull, Delaunay, Voronoi
from scipy.spatial.distance import cdist, pdist
from skimage import color, feature, measure

import factories
from slidekin import ReadError, Slide, SlidekinError
from slidekin.applications.cells import find_nuclei, graphs, masks, measurement, segmentation

FIELD_PATH = "monuseg/images/TCGA-18-5592-01Z-00-DX1.jpg"


def test_dice_on_monuseg_test_fields_reaches_the_minimum(data):
    directory, scores = data / "monuseg", []
    for row in csv.DictReader((directory / "labels.csv").read_text().splitlines()):
        if row["split"] == "test":
            predicted = find_nuclei(directory / row["path"]).labels > 0
            truth = np.asarray(Image.open(directory / row["mask"]))
            scores.append(2 * (predicted & truth).sum() / (predicted.sum() + truth.sum()))
    assert np.mean(scores) >= 0.72


def test_haematoxylin_agrees_with_scikit_image():
    pixels = factories.generate_tissue(64, 64).clip(min=8)
    expected = color.rgb2hed(pixels)[..., 0] * -np.log(1e-6)
    assert segmentation.compute_haematoxylin(pixels).clip(min=0) == pytest.approx(
        expected, abs=1e-4
    )


def test_measures_agree_with_scikit_image_and_scipy(data):
    pixels = np.asarray(Image.open(data / FIELD_PATH).reduce(2))[:200, :200].copy()
    stain = segmentation.compute_haematoxylin(pixels)
    labels = segmentation.segment_nuclei(pixels, stain)
    result, regions = (
        measurement.measure_nuclei(labels, stain, 0.5),
        measure.regionprops(labels, stain),
    )
    assert len(regions) == len(result.values) > 50
    for region, box, centre, values in zip(regions, *result[1:], strict=True):
        assert tuple(box[[1, 0, 3, 2]]) == region.bbox
        assert centre[::-1] - 0.5 == pytest.approx(region.centroid)
        densities = region.image_intensity[region.image]
        grey = (region.image_intensity * 20).clip(0, 63).astype(np.uint8)
        pairs = feature.graycomatrix(
            np.where(region.image, grey, 64), [1], [0, np.pi / 2], 65, True
        )
        pairs = pairs[:64, :64].sum(axis=3, keepdims=True)
        hull = ConvexHull(np.argwhere(region.image)).equations
        grid = np.argwhere(np.ones_like(region.image))
        expected = {
            "area_um2": region.area / 4,
            "perimeter_um": region.perimeter_crofton / 2,
            "major_axis_um": np.sqrt(region.axis_major_length**2 + 16 / 12) / 2,
            "minor_axis_um": np.sqrt(region.axis_minor_length**2 + 16 / 12) / 2,
            "solidity": region.area / (grid @ hull[:, :2].T + hull[:, 2] < 1e-9).all(axis=1).sum(),
            "stain_mean": densities.mean(),
            "stain_deviation": densities.std(),
            "stain_skewness": stats.skew(densities),
            "stain_entropy": measure.shannon_entropy(grey[region.image]),
        }
        for name in ("contrast", "homogeneity", "correlation"):
            expected[name] = feature.graycoprops(pairs, name).item()
        actual = dict(zip(measurement.MEASURES, values, strict=True))
        assert {name: actual[name] for name in expected} == pytest.approx(expected, 1e-3, 1e-4)
        assert actual["eccentricity"] == pytest.approx(region.eccentricity, abs=0.02)


def test_graph_features_agree_with_scipy():
    points = np.random.default_rng(0).uniform(0, 300, (200, 2))
    diagram, triangles = Voronoi(points), points[Delaunay(points).simplices]
    corners = [diagram.vertices[r] for r in diagram.regions if r and -1 not in r]
    low, high = points.min(axis=0), points.max(axis=0)
    cells = [
        ConvexHull(polygon) for polygon in corners if ((polygon >= low) & (polygon <= high)).all()
    ]
    expected = {
        "voronoi_area": [cell.volume for cell in cells],
        "voronoi_perimeter": [cell.area for cell in cells],
        "delaunay_area": [ConvexHull(triangle).volume for triangle in triangles],
        "delaunay_side": np.unique([pdist(triangle) for triangle in triangles]),
        "tree_edge": minimum_spanning_tree(cdist(points, points)).data,
    }
    result = graphs.compute_graph_features(points)
    for name, values in expected.items():
        mean, deviation = np.mean(values), np.std(values)
        actual = [value for key, value in result.items() if key.startswith(name)]
        ratio, disorder = min(values) / max(values), 1 - 1 / (1 + deviation / mean)
        assert actual == pytest.approx([mean, deviation, ratio, disorder])


def test_bisected_lattice_has_no_disorder(monkeypatch):
    monkeypatch.setattr(graphs, "MAX_POINTS", 100)
    result = graphs.compute_graph_features(10.0 * np.argwhere(np.ones((20, 20))))
    means = [result[f"{name}_mean"] for name in ("voronoi_area", "voronoi_side", "tree_edge")]
    assert means == pytest.approx([100, 10, 10])
    assert result["voronoi_area_disorder"] == pytest.approx(0)


@pytest.mark.parametrize("points", [[], [(0, 0), (1, 1)], [(0, 0), (1, 1), (2, 2), (3, 3)]])
def test_too_few_nuclei_have_no_graphs(points):
    assert set(graphs.compute_graph_features(np.reshape(points, (-1, 2))).values()) == {None}


def test_each_nucleus_is_detected_once_across_blocks_at_its_position(scene):
    pixels, truth = scene(2600, 1300)
    region = 128, 64, 2432, 1216
    nuclei, truth = (
        find_nuclei(pixels, region),
        np.pad(truth[64:1280, 128:2560], ((64, 0), (128, 0))),
    )
    x, y = nuclei.centres.astype(int).T
    assert sorted(truth[y, x]) == np.unique(truth)[1:].tolist()
    assert np.abs(nuclei.boxes[:, :2] + nuclei.boxes[:, 2:] / 2 - nuclei.centres).max() < 2
    x, y = ((nuclei.centres - region[:2]) * 2048 / 2432).astype(int).T
    assert nuclei.labels[y, x].tolist() == list(range(1, len(nuclei) + 1))


def test_measures_agree_across_scales(data, tmp_path):
    image = Image.open(data / FIELD_PATH)
    fine, coarse = (
        find_nuclei(
            factories.write_slide(tmp_path / f"{n}.tif", np.asarray(image.reduce(n)), n / 4)
        )
        for n in (1, 2)
    )
    assert (fine.mpp, coarse.mpp) == (0.25, 0.5)
    assert len(coarse) == pytest.approx(len(fine), rel=0.1)
    assert coarse.compute_medians()["area_um2"] == pytest.approx(
        fine.compute_medians()["area_um2"], rel=0.1
    )
    assert coarse.field()["tree_edge_mean"] == pytest.approx(
        fine.field()["tree_edge_mean"], rel=0.1
    )


def test_large_slide_is_read_in_small_windows_on_tissue_only(scene, tmp_path, monkeypatch):
    pixels, truth = scene(640, 640, (7, 5))
    path = factories.write_slide(
        tmp_path / "a.tif", factories.compose_on_glass(3400, 2800, {(900, 700): pixels}), 0.5
    )
    windows, read = [], Slide.read

    def record_read(slide, region, width, height, *arguments):
        windows.append((width, height))
        return read(slide, region, width, height, *arguments)

    monkeypatch.setattr(Slide, "read", record_read)
    assert len(find_nuclei(path)) == truth.max()
    assert len(windows) <= 10
    assert np.max(windows) <= 640


@pytest.mark.parametrize("colour", [(255, 255, 255), (0, 0, 0), (235, 150, 190)])
@pytest.mark.parametrize("size_px", [1, 300])
def test_white_black_and_uniform_eosin_have_no_nuclei(colour, size_px, tmp_path):
    noise = np.random.default_rng(0).integers(-6, 7, (size_px, size_px, 3))
    nuclei = find_nuclei((colour + noise).clip(0, 255).astype(np.uint8), mpp=0.25)
    nuclei.save_overlay(tmp_path / "none.png")
    assert len(nuclei) == 0
    assert set(nuclei.compute_medians().values()) == set(nuclei.field().values()) == {None}


def test_only_binary_mask_is_split_at_necks():
    pixels, mask = factories.generate_tissue(200, 100), np.zeros((100, 200), np.uint8)
    for x in (40, 68):
        cv2.circle(mask, (x, 50), 16, 255, -1)
    cv2.ellipse(mask, (140, 50), (36, 12), 30, 0, 360, 255, -1)
    assert len(find_nuclei(pixels, mask=mask)) == 3
    mask[:, 100:] //= 2
    assert len(find_nuclei(pixels, mask=mask)) == 2


@pytest.mark.parametrize("name", ["16.png", "colour.png", "32.tif", "float.tif", "a.npy"])
def test_labelled_masks_are_measured_exactly(scene, tmp_path, name):
    (pixels, labels), path = scene(256, 192), tmp_path / name
    if name.endswith(".png"):
        colours = np.dstack([0 * labels, labels % 2, labels]).astype(np.uint8)
        Image.fromarray(labels.astype(np.uint16) * 256 if name == "16.png" else colours).save(path)
    elif name.endswith(".tif"):
        tifffile.imwrite(path, (labels * 100_000).astype("u4" if name == "32.tif" else "f4"))
    else:
        np.save(path, labels)
    areas = find_nuclei(pixels, mask=path, mpp=0.5).measures["area_um2"]
    assert sorted(areas * 4) == sorted(np.bincount(labels.ravel())[1:])


def test_mask_may_cover_the_image_or_the_region(scene):
    pixels, labels = scene(256, 192)
    from_image, from_region = (
        find_nuclei(pixels, (64, 64, 192, 128), mask=m) for m in (labels, labels[64:, 64:])
    )
    assert len(from_image) == 6
    assert np.array_equal(from_image.boxes, from_region.boxes)


def test_invalid_masks_and_scales_are_refused(tmp_path, monkeypatch):
    pixels = factories.generate_tissue(40, 30)
    (tmp_path / "truncated.png").write_bytes(b"\x89PNG")
    np.save(tmp_path / "large.npy", np.zeros((300, 400), bool))
    monkeypatch.setattr(masks, "MAX_MASK_PIXELS", 10_000)
    for mask, cause in (
        (np.zeros((40, 30)), "it is 30 x 40, but the image is 40 x 30"),
        (np.full((30, 40), 0.7), "fractions"),
        (np.full((30, 40), np.nan), "positive numbers"),
        (tmp_path / "a.jpg", "lossless"),
        (tmp_path / "truncated.png", "cannot be decoded"),
        (tmp_path / "large.npy", "exceeds the limit"),
    ):
        with pytest.raises(ReadError, match=cause):
            find_nuclei(pixels, mask=mask)
    with pytest.raises(ReadError, match="µm/px, not 8"):
        find_nuclei(pixels, mpp=8)


def test_rendering_replaces_an_earlier_one_but_not_the_input(scene, tmp_path):
    Image.fromarray(scene(128, 128)[0]).save(tmp_path / "field.png")
    nuclei = find_nuclei(tmp_path / "field.png")
    nuclei.save_overlay(tmp_path / "outlines.png")
    nuclei.save_overlay(tmp_path / "outlines.png")
    with pytest.raises(SlidekinError, match="overwritten"):
        nuclei.save_overlay(tmp_path / "field.png")
