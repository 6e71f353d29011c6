import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

import factories
from slidekin import Archive, SlidekinError


def compute_tile_distances(archive, queries):
    features = np.concatenate([archive.tiles(source.name).features for source in archive.sources()])
    centre = features.sum(axis=0) / (len(features) + 1)
    return cdist(queries - centre, features - centre, "cosine")


def test_stored_tile_is_its_own_first_hit_with_metadata(cases, slides):
    hits = cases.search(slides / "c.tif", region=(512, 512, 512, 512), k=5)
    assert (hits[0].path, hits[0].region) == (str(slides / "c.tif"), (512, 512, 512, 512))
    assert hits[0].distance < 1e-5 < hits[1].distance
    assert hits[0].metadata == {"organ": "colon", "patient": "p2"}
    assert [hit.rank for hit in hits] == [1, 2, 3, 4, 5]


def test_query_region_is_tiled_at_the_archive_scale(cases, slides):
    def compute_boxes(*region):
        return cases.query(slides / "c.tif", region).boxes.tolist()

    assert compute_boxes(100, 100, 200, 90) == [[100, 100, 200, 90]]
    assert compute_boxes(100, 100, 600, 600) == [[144, 144, 512, 512]]
    assert compute_boxes(512, 512, 5000, 5000) == [[512, 512, 512, 512], [1024, 512, 512, 512]]


def test_query_of_unknown_scale_uses_the_archive_scale(tmp_path):
    scene = factories.generate_tissue(2048, 2048)
    archive = Archive.create(tmp_path / "archive")
    archive.add(factories.write_slide(tmp_path / "a.tif", scene, mpp=0.25))
    Image.fromarray(scene[1024:, :1024]).save(tmp_path / "crop.png")
    hits = archive.search(tmp_path / "crop.png")
    assert len(hits.query.boxes) == 1 and hits[0].region == (0, 1024, 1024, 1024)


def test_tiles_rank_by_distance_to_the_nearest_query_tile(cases):
    hits = cases.search(factories.generate_tissue(1024, 1024, seed=7), k=12)
    nearest = compute_tile_distances(cases, hits.query.features).min(axis=0)
    assert [hit.id for hit in hits] == np.argsort(nearest)[:12].tolist()
    np.testing.assert_allclose([hit.distance for hit in hits], np.sort(nearest)[:12], atol=1e-5)


def test_sources_rank_by_the_median_of_minimum_distances(cases):
    hits = cases.search(factories.generate_tissue(1536, 1024, seed=7), by="source")
    distances = compute_tile_distances(cases, hits.query.features).reshape(-1, 4, 6)
    medians = np.median(distances.min(axis=2), axis=0)
    assert [hit.source[0] for hit in hits] == ["abcd"[i] for i in np.argsort(medians)]
    np.testing.assert_allclose([hit.distance for hit in hits], np.sort(medians), atol=1e-5)


def test_per_source_limits_the_hits_of_each_source(cases):
    query = cases.query(factories.generate_tissue(1024, 512, seed=7))
    earlier_sources, expected_ids = [], []
    for hit in cases.search(query, k=24):
        earlier_sources.append(hit.source)
        expected_ids += [hit.id] if earlier_sources.count(hit.source) <= 2 else []
    assert [hit.id for hit in cases.search(query, k=7, per_source=2)] == expected_ids[:7]


@pytest.mark.parametrize(
    ("options", "sources"),
    [
        ({"where": {"organ": "skin"}}, "d"),
        ({"where": ["Organ=COLON", "patient!=p1"]}, "c"),
        ({"where": ["patient=p2", "patient=p3"]}, "cd"),
        ({"where": {"organ": "lung"}}, ""),
        ({"leave_out": "patient"}, "cd"),
        ({"leave_out": "source", "by": "source"}, "bcd"),
    ],
)
def test_filters_select_the_sources(cases, slides, options, sources):
    hits = cases.search(slides / "a.tif", k=24, **options)
    assert {hit.source[0] for hit in hits} == set(sources)


def test_leave_out_source_ignores_a_metadata_column_named_source(tmp_path):
    archive = Archive.create(tmp_path, encoder=None)
    for name in "ab":
        archive.add_features(name, np.ones((1, 4)), metadata={"source": "one hospital"})
    assert [hit.source for hit in archive.search("a", leave_out="source")] == ["b"]


def test_leave_out_recognizes_a_copy_of_a_stored_slide(cases, slides, tmp_path):
    copy = shutil.copy(slides / "b.tif", tmp_path / "renamed.tif")
    assert {hit.source for hit in cases.search(copy, k=24, leave_out="patient")} == {
        "c.tif",
        "d.tif",
    }


def test_vote_weights_nearer_hits_more(cases, slides):
    hits = cases.search(slides / "d.tif", (256, 256, 512, 512), k=24)
    weights = np.array([hit.distance for hit in hits])
    weights = 1 / (weights + weights.mean() / 10)
    skin = weights[[hit.source == "d.tif" for hit in hits]].sum() / weights.sum()
    votes = {vote.value: (vote.share, vote.hits) for vote in hits.vote("Organ")}
    assert votes == {"skin": (pytest.approx(skin), 6), "colon": (pytest.approx(1 - skin), 18)}


def test_report_is_self_contained_and_shows_hit_locations(cases, slides, tmp_path):
    hits = cases.search(slides / "c.tif", (0, 0, 512, 512), k=4)
    hits.report(tmp_path / "hits.html")
    page = (tmp_path / "hits.html").read_text(encoding="utf-8")
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page)
    )
    assert page.count("<img") == 5
    assert re.findall(r'<rect x="(\d+)" y="(\d+)"', page)[1:] == [
        (str(h.x), str(h.y)) for h in hits
    ]
    with pytest.raises(SlidekinError, match="would be overwritten"):
        hits.report(slides / "c.tif")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"where": ["orgn=skin"]}, "no metadata column 'orgn'; choose from: organ, patient"),
        ({"where": ["organ"]}, "a filter is COLUMN=VALUE"),
        ({"k": 0}, "k must be"),
        ({"per_source": 0}, "per_source must be"),
        ({"region": (0, 0, 0, 5)}, "no area"),
        ({"region": (9000, 0, 5, 5)}, "outside the image"),
        ({"index": "best"}, "no index 'best'"),
        ({"encoder": "vgg16"}, "no feature set 'vgg16'"),
    ],
)
def test_invalid_search_error_names_the_cause(cases, slides, options, cause):
    with pytest.raises(SlidekinError, match=cause):
        cases.search(slides / "a.tif", **options)


def test_regions_of_real_slides_find_their_own_slide(atlas):
    for source in atlas.sources():
        x, y, *_ = atlas.tiles(source.name).boxes[source.tiles // 2].tolist()
        assert atlas.search(source.path, (x - 100, y - 100, 512, 512))[0].source == source.name


@pytest.mark.parametrize(("leave_out", "expected"), [(None, "bcd"), ("patient", "cd")])
def test_excluded_sources_give_no_hits_and_supply_the_leave_out_value(cases, leave_out, expected):
    query = replace(
        cases.query(factories.generate_tissue(512, 512)), excluded_sources=frozenset({"a.tif"})
    )
    hits = cases.search(query, k=24, leave_out=leave_out)
    assert {hit.source[0] for hit in hits} == set(expected)
