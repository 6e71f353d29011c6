import csv
import io
import shutil
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

from slidekin import Archive
from slidekin.applications.floaters import find_floaters
from slidekin.archive.methods import list_methods
from slidekin.archive.search.qrels import format_qrels

REGION = "512,0,512,512"
BOX = 512, 0, 512, 512


def test_overview_lists_columns_and_methods(client):
    overview = client.get_json("archive")
    assert (overview["sources"], overview["tiles"]) == (4, 24)
    assert {"name": "organ", "distinct": 2, "values": ["colon", "skin"]} in overview["columns"]
    for kind in ("indexes", "rerankers"):
        assert [method["name"] for method in overview[kind]] == list(list_methods()[kind])


@pytest.mark.parametrize(
    ("parameters", "total", "names"),
    [
        ({"offset": 1, "limit": 2}, 4, "bc"),
        ({"offset": 9}, 4, ""),
        ({"words": "COLON p1"}, 2, "ab"),
        ({"where": ["organ=colon", "patient!=p1"]}, 1, "c"),
        ({"words": "liver"}, 0, ""),
    ],
)
def test_sources_are_filtered_and_paged(client, parameters, total, names):
    page = client.get_json("sources", **parameters)
    assert page["total"] == total
    assert "".join(source["name"][0] for source in page["sources"]) == names


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": 3, "per_source": 1},
        {"where": ["organ=colon"], "leave_out": "patient"},
        {"by": "source"},
        {"index": "barcode", "encoder": "texture"},
        {"mpp": 1.0},
        {"rerank": "diverse"},
        {"text": "skin"},
    ],
)
def test_search_matches_python_api(client, cases, options):
    expected = cases.search("a.tif", BOX, **options)
    image = client.get_source_id("a.tif")
    result = client.get_json("search", image=image, region=REGION, vote="organ", **options)
    assert len(result["hits"]) == len(expected) > 0
    for hit, expected_hit in zip(result["hits"], map(asdict, expected), strict=True):
        assert hit.pop("source_id") == client.get_source_id(hit["source"])
        assert hit.pop("has_file") and expected_hit.pop("path")
        del expected_hit["slice_height"]
        assert hit == expected_hit | {"distance": pytest.approx(expected_hit["distance"], abs=1e-4)}
    assert [vote["value"] for vote in result["vote"]] == [v.value for v in expected.vote("organ")]


def test_search_requires_image_or_text(client, cases):
    result = client.get_json("search", text="colon p2")["hits"]
    assert [hit["id"] for hit in result] == [hit.id for hit in cases.search(text="colon p2")] != []
    for parameters in ("", "text=", "text=colon&region=0,0,9,9"):
        response = client.get(f"/api/search?{parameters}")
        assert response.status_code == 400 and "give an image" in response.text


def test_upload_of_a_tile_retrieves_that_tile(client, tile_png):
    image = client.post("/api/uploads", content=tile_png.read_bytes()).json()
    best = client.get_json("search", image=image["id"])["hits"][0]
    assert (best["source"], best["x"], best["y"]) == ("c.tif", 512, 0)


def test_heatmap_matches_python_api(client, cases):
    expected = cases.heatmap(cases.query("a.tif", BOX), "b.tif")
    parameters = {
        "image": client.get_source_id("a.tif"),
        "region": REGION,
        "source": client.get_source_id("b.tif"),
    }
    result = client.get_json("heatmap", **parameters)
    assert result["boxes"] == expected.boxes.tolist()
    assert result["distances"] == pytest.approx(expected.distances, abs=1e-4)
    assert len(client.get_json("heatmap.geojson", **parameters)["features"]) == 6


def test_floater_origin_is_a_name_not_a_path(serve, contaminated_archive):
    client = serve(contaminated_archive)
    result = client.get_json("floaters", source=client.get_source_id("e.tif"))["fragments"]
    expected = find_floaters(contaminated_archive, "e.tif")
    assert [(f["x"], f["suspect"]) for f in result] == [(f.x, f.suspect) for f in expected]
    assert [fragment["origin"] for fragment in result] == [None, "d.tif"]
    assert (
        len(client.get_json("floaters.geojson", source=client.get_source_id("e.tif"))["features"])
        == 2
    )


def test_marks_are_stored_reranked_exported_and_cleared(serve, writable_archive):
    client = serve(writable_archive)
    query = {"image": client.get_source_id("a.tif"), "region": REGION, "judge": "Zoë"}
    last = client.get_json("search", k=24, **query)["hits"][-1]["id"]
    assert client.put("/api/marks", json=query | {"tile": last, "grade": 2}).status_code == 204

    result = client.get_json("search", rerank="feedback", **query)
    expected = writable_archive.search("a.tif", BOX, rerank="feedback", judge="Zoë")
    assert result["marks"] == [{"id": last, "grade": 2}]
    assert last in [hit["id"] for hit in result["hits"]] == [hit.id for hit in expected]
    assert client.get_json("search", **query | {"judge": "Max"})["marks"] == []
    assert (
        client.get("/api/marks.qrels?judge=Zoë").text
        == format_qrels(writable_archive.marks())
        != ""
    )

    client.put("/api/marks", json=query | {"tile": last, "grade": None})
    assert writable_archive.marks() == []


def test_csv_export_escapes_formulas(serve, imported_archive):
    client = serve(imported_archive)
    response = client.get(
        "/api/search.csv", params={"image": client.get_source_id("unplaced"), "k": 8}
    )
    rows = list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))
    assert len(rows) == 8
    assert {row["sum"] for row in rows} == {"", "'=1+1"}


def test_geojson_export_is_limited_to_one_source(client):
    parameters = {
        "image": client.get_source_id("a.tif"),
        "k": 24,
        "source": client.get_source_id("d.tif"),
    }
    assert len(client.get_json("search.geojson", **parameters)["features"]) == 6


def test_server_reflects_external_commits_and_never_reuses_ids(serve, writable_archive, slides):
    client = serve(writable_archive)
    removed_id, retained_id = client.get_source_id("d.tif"), client.get_source_id("b.tif")
    assert client.get(f"/api/images/{removed_id}/tiles/8/0/0").status_code == 200
    writable_archive.remove("a.tif", "d.tif")
    hits = client.get_json("search", image=retained_id, k=24)["hits"]
    assert {hit["source"] for hit in hits} == {"b.tif", "c.tif"}

    writable_archive.add(slides / "a.tif")
    writable_archive.compact()
    assert client.get_json("sources")["total"] == 3
    assert client.get_json(f"images/{retained_id}")["name"] == "b.tif"
    for path in (
        f"images/{removed_id}",
        f"images/{removed_id}/tiles/8/0/0",
        f"search?image={removed_id}",
    ):
        assert client.get(f"/api/{path}").status_code == 404


def test_source_id_is_invalid_in_another_archive(client, serve, imported_archive):
    assert (
        serve(imported_archive).get(f"/api/images/{client.get_source_id('a.tif')}").status_code
        == 404
    )


def test_sources_without_pixels_can_be_browsed_and_searched(serve, imported_archive):
    client = serve(imported_archive)
    boxed_id, boxless_id = client.get_source_id("<b>placed</b>"), client.get_source_id("unplaced")
    for image in (boxed_id, boxless_id):
        assert "only its features" in client.get_json(f"images/{image}")["problem"]
        assert Image.open(io.BytesIO(client.get(f"/api/images/{image}/thumbnail").content)).width
    hits = client.get_json("search", image=boxed_id, region="100,0,100,100", k=2)["hits"]
    assert [(hit["id"], hit["has_file"]) for hit in hits] == [(1, False), (7, False)]
    assert len(client.get_json("search", image=boxless_id, by="source")["hits"]) == 2


def test_patch_thumbnail_is_read_from_its_file(serve, tile_png, tmp_path):
    archive = Archive.create(tmp_path / "patches")
    archive.add(tile_png)
    assert archive.thumbnail("snapshot.png") is None
    client = serve(archive)
    content = client.get(f"/api/images/{client.get_source_id('snapshot.png')}/thumbnail").content
    actual, expected = (np.asarray(Image.open(f), int) for f in (io.BytesIO(content), tile_png))
    assert np.abs(actual - expected).mean() < 4


def test_replaced_and_moved_files_are_detected_and_remain_searchable(
    serve, movable_archive, tmp_path
):
    client, directory = serve(movable_archive), tmp_path / "my scans"
    images = {"changed": client.get_source_id("a.tif"), "gone": client.get_source_id("b.tif")}
    for image in images.values():
        assert client.get(f"/api/images/{image}/tiles/11/0/0").status_code == 200
    shutil.move(directory / "b.tif", directory / "a.tif")
    for cause, image in images.items():
        response = client.get(f"/api/images/{image}/tiles/11/0/0")
        assert response.status_code == 409 and cause in response.text
        assert client.get(f"/api/images/{image}/thumbnail").status_code == 200
        response = client.get_json("search", image=image, region=REGION)
        best, warning = response["hits"][0], response["warnings"][0]
        assert (best["source_id"], best["x"], best["y"]) == (image, 512, 0)
        assert warning["name"] == best["source"] and "missing or changed" in warning["message"]


def test_responses_contain_no_server_directory(serve, movable_archive, tmp_path):
    client = serve(movable_archive)
    present_id, missing_id = client.get_source_id("a.tif"), client.get_source_id("b.tif")
    (tmp_path / "my scans/b.tif").unlink()
    paths = ["archive", "sources", f"floaters?source={missing_id}", f"images/{missing_id}"]
    paths += [f"images/{image}/picture?region=9999,0,5,5" for image in (present_id, missing_id)]
    paths += [f"search{kind}?image={present_id}" for kind in ("", ".csv")]
    paths += [f"search?image={image}&region=9999,0,5,5" for image in (present_id, missing_id)]
    paths += [f"{k}.geojson?image={present_id}&source={missing_id}" for k in ("search", "heatmap")]
    responses = [client.get(f"/api/{path}") for path in paths]
    mark = {"image": present_id, "tile": 999, "grade": 1, "judge": "Max"}
    responses.append(client.put("/api/marks", json=mark))
    assert responses[-1].json() == {"error": "there is no tile 999"}
    for response in responses:
        assert response.status_code < 500
        assert tmp_path.name not in response.text and "scans" not in response.text


@pytest.mark.parametrize(
    ("parameters", "status", "expected_message"),
    [
        ({"region": "1,2,3"}, 400, "four numbers"),
        ({"region": "9999,0,5,5"}, 400, "outside the image"),
        ({"where": "colour=red"}, 404, "organ, patient"),
        ({"index": "quick"}, 404, "exact"),
        ({"k": 0}, 422, "k: "),
        ({"were": "organ=colon"}, 422, "were: "),
        ({"image": "../a.tif"}, 422, "image: "),
        ({"image": "upload-00"}, 404, "upload the image again"),
    ],
)
def test_invalid_search_returns_status_and_cause(client, parameters, status, expected_message):
    response = client.get(
        "/api/search", params={"image": client.get_source_id("a.tif")} | parameters
    )
    assert response.status_code == status and expected_message in response.json()["error"]
