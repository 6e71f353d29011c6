import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import points_in_poly

from slidekin import Archive, ReadError, SlidekinError
from slidekin.exchange.outlines import Outline, read_outline

L_SHAPE = [[0, 0], [1536, 0], [1536, 512], [512, 512], [512, 1024], [0, 1024], [0, 0]]


def build_ring(x, y, width, height):
    return [[x, y], [x + width, y], [x + width, y + height], [x, y + height], [x, y]]


def build_feature(*rings, kind="Polygon", **properties):
    geometry = {"type": kind, "coordinates": list(rings)}
    properties = {"objectType": "annotation", **properties}
    return {"type": "Feature", "id": "6f1c", "geometry": geometry, "properties": properties}


def write_geojson(directory, document):
    (directory / "drawn.geojson").write_text(json.dumps(document, indent=2))
    return directory / "drawn.geojson"


def list_corners(query):
    return sorted(map(tuple, query.boxes[:, :2].tolist()))


@pytest.fixture
def imported(tmp_path):
    archive = Archive.create(tmp_path / "archive", encoder=None)
    boxes = [[x, y, 100, 100] for x in (0, 100, 200) for y in (0, 100, 200)]
    archive.add_features("a", np.eye(9), boxes=boxes)
    return archive


@pytest.mark.parametrize(
    "wrap",
    [
        lambda item: item,
        lambda item: [item],
        lambda item: {"type": "FeatureCollection", "features": [item]},
        lambda item: item["geometry"],
        lambda item: {"type": "GeometryCollection", "geometries": [item["geometry"]]},
        lambda item: [
            item,
            build_feature([1, 2], [9, 9], kind="LineString"),
            {**item, "geometry": None},
        ],
        lambda item: [build_feature(build_ring(0, 0, 5, 5), objectType="cell"), item],
    ],
)
def test_each_form_of_export_gives_the_same_outline(tmp_path, wrap):
    path = write_geojson(tmp_path, wrap(build_feature(build_ring(10.2, 20, 30, 40))))
    zipped = tmp_path / "drawn.geojson.gz"
    zipped.write_bytes(gzip.compress(path.read_bytes()))
    assert read_outline(path).region == read_outline(zipped).region == (10, 20, 30, 40)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "{}",
        "3",
        "[" * 100_000,
        json.dumps(build_feature([1, 2], kind="MultiPoint")),
        json.dumps(build_feature([[0, 0], [1]])),
        json.dumps(build_feature(build_ring(0, 0, float("nan"), 1))),
        json.dumps(build_feature(build_ring(0, 0, 10**400, 1))),
    ],
    ids=range(9),
)
def test_invalid_geojson_error_names_the_file(tmp_path, text):
    (tmp_path / "bad.geojson").write_text(text)
    with pytest.raises(ReadError, match=r"bad\.geojson"):
        read_outline(tmp_path / "bad.geojson")


@given(st.lists(st.tuples(st.integers(0, 9000), st.integers(0, 9000)), min_size=3, max_size=3))
def test_outline_selects_only_tiles_mostly_inside(points):
    triangle = np.array([*points, points[0]], float)
    boxes = np.array([[x, y, 600, 600] for x in range(0, 9000, 600) for y in range(0, 9000, 600)])
    samples = np.mgrid[15:600:30, 15:600:30].reshape(2, -1).T
    inside = np.array([points_in_poly(box[:2] + samples, triangle).mean() for box in boxes])
    if inside.max() > 0.6:
        selected = Outline(None, [[triangle]]).select_boxes(boxes)
        assert selected[inside > 0.6].all() and not selected[inside < 0.4].any()


def test_holes_parts_names_and_classes_select_stored_tiles(imported, tmp_path):
    features = [
        build_feature(
            build_ring(0, 0, 300, 300),
            build_ring(100, 0, 200, 290),
            classification={"name": "Tumor"},
        ),
        build_feature(
            [build_ring(120, 20, 30, 30)],
            [build_ring(220, 220, 30, 30)],
            kind="MultiPolygon",
            name="Foci",
        ),
        build_feature(
            build_ring(200, 0, 100, 100), classification={"names": ["Stroma", "Positive"]}
        ),
    ]
    path = write_geojson(tmp_path, features)
    corners_by_label = {
        label: list_corners(imported.query_annotation("a", path, label))
        for label in ("tumor", "Foci", "Stroma")
    }
    assert corners_by_label == {
        "tumor": [(0, 0), (0, 100), (0, 200)],
        "Foci": [(100, 0), (200, 200)],
        "Stroma": [(200, 0)],
    }
    assert len(imported.query_annotation("a", path).boxes) == 6
    with pytest.raises(ReadError, match="choose from: Foci"):
        imported.query_annotation("a", path, "Fat")


def test_an_annotation_off_the_tissue_is_refused(imported, tmp_path):
    path = write_geojson(tmp_path, build_feature((np.array(L_SHAPE) + 900).tolist()))
    with pytest.raises(SlidekinError, match="no tissue"):
        imported.query_annotation("a", path)


def test_a_polygon_on_a_slide_is_searched_by_the_tiles_in_it(cli, cases, slides, tmp_path):
    arguments = slides / "b.tif", "--annotation", write_geojson(tmp_path, build_feature(L_SHAPE))
    hits = cli("search", cases.path, *arguments, "-k", 4)["hits"]
    assert sorted((hit["source"], hit["x"], hit["y"]) for hit in hits) == [
        ("b.tif", x, y) for x, y in [(0, 0), (0, 512), (512, 0), (1024, 0)]
    ]


def test_a_rectangle_shares_marks_with_its_region_and_a_polygon_does_not(imported, tmp_path):
    imported.mark(imported.query("a", (0, 0, 300, 200)), 8, 2, "Ann")
    rectangle = imported.query_annotation(
        "a", write_geojson(tmp_path, build_feature(build_ring(0, 0, 300, 200)))
    )
    triangle = build_feature([[0, 0], [300, 0], [0, 200], [0, 0]])
    assert len(imported.marks(rectangle)) == 1
    assert not imported.marks(imported.query_annotation("a", write_geojson(tmp_path, triangle)))
