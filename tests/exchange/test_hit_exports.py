import csv
import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidekin import Archive, Region, Slide, SlidekinError
from slidekin.core.outputs import make_file_stems
from slidekin.exchange import qupath
from slidekin.exchange.outlines import read_outline
from slidekin.exchange.spreadsheet import format_csv, write_csv

BOX = 512, 0, 512, 512


@pytest.fixture
def hits_with_markup(tmp_path):
    archive = Archive.create(tmp_path / "awkward", encoder=None)
    for value, name in enumerate(["../<b>é</b>", "=cmd", "=CMD"]):
        metadata = {"note": "=1+1", "x": "<script>"}
        archive.add_features(name, [[value]], boxes=[[0, 0, 9, 9]], metadata=metadata)
    return archive.search("=cmd")


def get_bounds(feature):
    ring = np.array(feature["geometry"]["coordinates"][0])
    assert ring[0].tolist() == ring[-1].tolist()
    return [*ring.min(axis=0), *np.ptp(ring, axis=0)]


@given(st.text(st.sampled_from('=+-@\t\r\n ;,"a1é')))
def test_csv_escapes_formulas_and_preserves_text(text):
    (_, (cell, numeric_cell)) = csv.reader(format_csv(["a", "b"], [[text, -1.5]]).splitlines(True))
    assert cell in (text, f"'{text}")
    assert not cell.lstrip().startswith(("=", "+", "-", "@")) or cell[1:].isdecimal()
    assert numeric_cell == "-1.5"


def test_numpy_scalars_are_written_as_numbers(tmp_path):
    write_csv(tmp_path / "t.csv", ["a", "b"], [[np.float64(-0.5), np.int64(-3)]])
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "-0.5,-3"


@given(st.sets(st.text(st.sampled_from("aA/._\\ é"), min_size=1)))
def test_file_stems_are_distinct_and_contain_no_separator(names):
    stems = make_file_stems({name: name for name in names}).values()
    assert len({stem.casefold() for stem in stems}) == len(names)
    assert not any(stem[0] == "." or {"/", "\\"} & set(stem) for stem in stems)


def test_user_text_is_escaped_in_every_output(hits_with_markup, tmp_path):
    hits_with_markup.to_csv(tmp_path / "hits.csv")
    with (tmp_path / "hits.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["source"] for row in rows] == ["'=cmd", "../<b>é</b>", "'=CMD"]
    assert (rows[0]["note"], rows[0]["x"], rows[0]["metadata.x"]) == ("'=1+1", "0", "<script>")

    frame = hits_with_markup.to_frame()
    assert (frame["note"][0], frame["distance"].tolist()) == ("=1+1", [0, 1, 1])
    page = hits_with_markup._repr_html_()
    assert "<script>" not in page and "&lt;b&gt;é" in page
    files = hits_with_markup.to_geojson(tmp_path / "out")
    assert sorted(files) == sorted((tmp_path / "out").iterdir()) and len(files) == 3


def test_notebook_html_displays_query_and_hits(cases):
    assert cases.search("a.tif", BOX, k=3)._repr_html_().count("data:image/jpeg") == 4
    assert "No hits" in cases.search("a.tif", where="organ=none")._repr_html_()


def test_outputs_overwrite_earlier_outputs_but_no_input_file(cases, slides, tmp_path):
    shutil.copytree(slides, tmp_path, dirs_exist_ok=True)
    (tmp_path / "a.tif.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    hits = cases.search("a.tif", k=24)
    heatmap = cases.heatmap(hits.query, "b.tif")
    for write in (hits.to_csv, heatmap.to_geojson):
        for path in original_contents:
            with pytest.raises(SlidekinError, match="overwritten"):
                write(path)
    with pytest.raises(SlidekinError, match="overwritten"):
        hits.to_geojson(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_contents
    for _ in range(2):
        hits.to_csv(tmp_path / "hits.csv")
        hits.to_geojson(tmp_path / "hits")


def test_search_writes_csv_and_one_geojson_file_per_slide(cli, cases, tmp_path):
    outputs = "--csv", tmp_path / "hits.csv", "--geojson", tmp_path / "qupath"
    hits = cli("search", cases.path, "a.tif", "--per-source", 2, *outputs)["hits"]
    assert len((tmp_path / "hits.csv").read_text().splitlines()) == 9
    for name in "abcd":
        features = json.loads((tmp_path / f"qupath/{name}.tif.geojson").read_text())["features"]
        assert [(f["properties"]["measurements"]["rank"], get_bounds(f)) for f in features] == [
            (hit["rank"], [hit[key] for key in Region._fields])
            for hit in hits
            if hit["source"] == f"{name}.tif"
        ]


def test_heatmap_has_minimum_distance_of_each_tile(cli, tmp_path):
    archive, generator = (
        Archive.create(tmp_path / "archive", encoder=None),
        np.random.default_rng(0),
    )
    stored, boxes = generator.normal(size=(2, 40, 8)), [[9 * i, 0, 9, 9] for i in range(40)]
    for name, features in zip("ab", stored, strict=True):
        archive.add_features(name, features, boxes=boxes)
    expected = np.linalg.norm(stored[1][:, None] - stored[0][:3], axis=2).min(axis=1)
    output_path = tmp_path / "map.geojson"
    cli("heatmap", archive.path, "a", "--region", "0,0,27,9", "--on", "b", "--geojson", output_path)
    tiles = json.loads(output_path.read_text())["features"]
    assert list(map(get_bounds, tiles)) == boxes
    measurements = [tile["properties"]["measurements"] for tile in tiles]
    np.testing.assert_allclose([m["distance"] for m in measurements], expected, rtol=1e-5)
    assert measurements[expected.argmin()]["likeness"] == 1


def test_qupath_coordinates_are_relative_to_scan_offset(slides, tmp_path, monkeypatch):
    monkeypatch.setattr(Slide, "scan_offset", (100, 200))
    path, region = tmp_path / "box.geojson", Region(150, 260, 30, 40)
    qupath.write_annotations(path, [qupath.Annotation(region)], slides / "a.tif")
    assert get_bounds(json.loads(path.read_text())["features"][0]) == [50, 60, 30, 40]
    assert read_outline(path).transform_to_slide(slides / "a.tif").region == region
