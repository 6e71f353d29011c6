from collections import Counter, defaultdict
from dataclasses import replace

import networkx
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import factories
from slidekin import Archive, SlidekinError
from slidekin.readers.slide import Slide
from slidekin.rerank import distances, graph
from slidekin.rerank.registry import RERANKERS

ENCODERS = ["colour_histogram", "lbp", "glcm"]
BOX = 100, 100, 256, 128


@pytest.fixture(scope="module")
def archive(slides, tmp_path_factory):
    """Four slides of 96 tiles, in three feature sets."""
    archive = Archive.create(tmp_path_factory.mktemp("several"), ENCODERS, tile_px=128)
    archive.add(slides, metadata=slides / "cases.csv")
    return archive


def list_ids(hits):
    return [hit.id for hit in hits]


@pytest.mark.parametrize("rerank", RERANKERS)
def test_reranker_respects_search_options_and_supports_exports(archive, rerank, tmp_path):
    query = archive.query("a.tif", BOX)

    def count_sources(**options):
        hits = archive.search(query, text="colon skin", rerank=rerank, **options)
        assert len(set(list_ids(hits))) == len(hits)
        actual = [hit.distance for hit in hits]
        assert actual == sorted(actual)
        assert all(0 <= distance < np.inf for distance in actual)
        return Counter(hit.source[0] for hit in hits)

    per_source = 1 if rerank == "text" else 96
    assert count_sources(k=1000) == dict.fromkeys("abcd", per_source)
    assert count_sources(k=1000, where="organ=colon", leave_out="patient") == {"c": per_source}
    assert count_sources(by="source") == dict.fromkeys("abcd", 1)
    assert count_sources(k=20, per_source=2) == dict.fromkeys("abcd", min(2, per_source))
    assert not count_sources(where="organ=liver")
    hits = archive.search(query, k=2, text="colon", rerank=rerank, where="patient=p2")
    assert [vote.value for vote in hits.vote("organ")] == ["colon"]
    assert "with the text “colon”" in hits.to_html("organ")
    assert len(hits.to_geojson(tmp_path)) == 1


@pytest.mark.parametrize("by", ["tile", "source"])
def test_rrf_sums_the_reciprocal_ranks_of_separate_searches(archive, by):
    scores = defaultdict(float)
    for name in ENCODERS:
        for hit in archive.search("a.tif", BOX, 100, encoder=name, by=by):
            scores[hit.id if by == "tile" else hit.source] += 1 / (60 + hit.rank)
    hits = archive.search("a.tif", BOX, 20, rerank="rrf", by=by)
    actual = [scores[hit.id if by == "tile" else hit.source] for hit in hits]
    assert actual == pytest.approx(sorted(scores.values(), reverse=True)[:20])
    assert [hit.distance for hit in hits] == pytest.approx(1 - np.array(actual) * 61 / 3, abs=1e-6)


def test_fusion_reads_pixels_once_and_only_if_needed(archive, monkeypatch):
    reads, tile, pixels = Counter(), Slide.read_tile, factories.generate_tissue(128, 128, 1)
    monkeypatch.setattr(Slide, "read_tile", lambda *args: reads.update([args[1:]]) or tile(*args))
    assert not archive.search(pixels, rerank="diverse").query.others
    reads.clear()
    single_read_hits = archive.search(pixels, rerank="graph")
    assert set(reads.values()) == {1}
    query = archive.query(pixels)
    assert archive.search(query, rerank="graph") == single_read_hits
    reads.clear()
    archive.search(query, rerank="rrf")
    archive.search("b.tif", rerank="rrf")
    assert archive.search(archive.query_tile(7), rerank="graph")[0].id == 7
    assert not reads
    with pytest.raises(SlidekinError, match="no pixels from which to compute lbp"):
        archive.search(replace(query, subject=None, others={}), rerank="graph")


def test_graph_edges_and_pagerank_match_networkx():
    points = np.random.default_rng(0).normal(size=(60, 3))
    pairwise = cdist(points, points).astype(np.float32)
    neighbourhoods = [set(np.argsort(row)[:6].tolist()) for row in pairwise]
    neighbourhoods = [
        nodes | {0} if node in neighbourhoods[0] else nodes
        for node, nodes in enumerate(neighbourhoods)
    ]
    reciprocal = networkx.Graph(
        (i, j) for i in range(60) for j in neighbourhoods[i] - {i} if i in neighbourhoods[j]
    )
    hops = networkx.shortest_path_length(reciprocal, 0)
    expected, actual = np.zeros((60, 60)), np.zeros((60, 60), np.float32)
    for i, j in reciprocal.subgraph(hops).edges:
        jaccard = len(neighbourhoods[i] & neighbourhoods[j]) / len(
            neighbourhoods[i] | neighbourhoods[j]
        )
        expected[i, j] = expected[j, i] = jaccard * 0.8 ** max(hops[i], hops[j])
    tails, heads, weights = graph.build_edges(pairwise, 6, 0.8)
    actual[tails, heads] = weights
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    ranks = networkx.pagerank(networkx.from_numpy_array(expected), 0.85, {0: 1})
    np.testing.assert_allclose(
        graph.compute_pagerank(actual, 0.85), list(ranks.values()), atol=0.005
    )


def test_graph_follows_the_query_cluster_with_one_feature_set(tmp_path):
    positions = np.linspace(0, 10, 100)
    archive = Archive.create(tmp_path, None, "l2")
    archive.add_features("own", np.column_stack([positions, np.zeros(100)]))
    archive.add_features("other", np.column_stack([positions, np.full(100, 1.7)]))
    archive.add_features("query", [-0.1, 0])
    plain, ranked = (
        {hit.source for hit in archive.search("query", k=30, leave_out="source", rerank=rerank)}
        for rerank in (None, "graph")
    )
    assert (plain, ranked) == ({"own", "other"}, {"own"})


def test_graph_weights_a_feature_set_by_its_overlap_with_the_primary():
    primary = np.arange(8)
    half = np.array([0, 9, 10, 11, 1, 2, 3, 4])
    assert graph._compute_set_weights([primary, primary]) == [1, 1]
    assert graph._compute_set_weights([primary, half, primary + 20]) == [1, 0.25, 0]


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine", "centred", "hamming"])
def test_pairwise_distances_match_scipy(metric):
    points = np.random.default_rng(0).integers(256, size=(20, 9), dtype=np.uint8)
    stored = points if metric == "hamming" else points.astype(np.float32)
    centre = np.full(9, 100, np.float32)
    actual = distances.compute_pairwise_distances(stored[:3], stored[3:], metric, centre)
    transformed = {"hamming": np.unpackbits(points, axis=1), "centred": points - centre}
    name = {"l2": "euclidean", "cosine": "cosine", "centred": "cosine"}.get(metric, "cityblock")
    expected = cdist(*[transformed.get(metric, stored)] * 2, name)
    np.testing.assert_allclose(actual[1:, 1:], expected[3:, 3:], atol=1e-3)
    np.testing.assert_allclose(actual[0, 1:], expected[:3, 3:].min(axis=0), atol=1e-3)


@pytest.mark.parametrize("rerank", RERANKERS)
@pytest.mark.parametrize("metric", ["centred", "hamming"])
def test_reranker_handles_an_archive_of_one_tile(tmp_path, rerank, metric):
    archive = Archive.create(tmp_path, None, metric)
    archive.add_features("only", np.zeros(4, np.uint8))
    (hit,) = archive.search("only", text="only", rerank=rerank)
    assert np.isfinite(hit.distance)


def test_diverse_covers_other_sources_and_skips_adjacent_tiles(tmp_path):
    archive, positions = Archive.create(tmp_path, None, "l2"), np.arange(300)
    boxes = [[10 * position, 0, 10, 10] for position in positions]
    for index in range(4):
        features = np.column_stack([positions / 300, np.full(300, 5 * index)])
        archive.add_features(f"s{index}", features, boxes=boxes)
    plain, hits = (archive.search(archive.query_tile(0), rerank=r) for r in (None, "diverse"))
    assert {hit.source for hit in plain} == {"s0"}
    assert hits[0] == plain[0]
    assert len({hit.source for hit in hits}) == 4
    assert np.diff(sorted(hit.x for hit in hits if hit.source == "s0")).min() > 10


def test_local_descriptors_are_fused_through_their_index(slides, tmp_path):
    archive = Archive.create(tmp_path, ["local_lbp", "colour_histogram"])
    archive.add([slides / "a.tif", slides / "d.tif"])
    for rerank in ("graph", "rrf", "diverse"):
        hits = archive.search(archive.query_tile(8), rerank=rerank)
        assert (len(hits), hits[0].id) == (10, 8)
    with pytest.raises(SlidekinError, match="local descriptors"):
        archive.search("a.tif", rerank="dbm")
