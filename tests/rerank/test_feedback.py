from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidekin import Archive, SlidekinError

TILES_PER_SOURCE = 400
QUERY_ID = 6 * TILES_PER_SOURCE


@pytest.fixture(scope="module")
def dataset():
    """Six sources of two tissues. The query lies between them, nearer the irrelevant one."""
    rng = np.random.default_rng(0)
    is_relevant = rng.random(QUERY_ID) < 0.5
    features = rng.normal(size=(QUERY_ID, 12))
    features[:, 0] += np.where(is_relevant, 2.7, -2.3)
    return features, is_relevant


def create_archive(directory, features, metric="l2"):
    archive = Archive.create(directory, encoder=None, metric=metric)
    for index, rows in enumerate(np.split(features[:QUERY_ID], 6)):
        archive.add_features(f"s{index}", rows, metadata={"site": index % 2})
    archive.add_features("query", features[QUERY_ID:] if len(features) > QUERY_ID else np.zeros(12))
    return archive, archive.query("query")


@pytest.fixture
def archive_and_query(dataset, tmp_path):
    return create_archive(tmp_path, dataset[0])


def search_ids(archive, query, k=20, **options):
    return [hit.id for hit in archive.search(query, k=k, leave_out="source", **options)]


def test_feedback_without_marks_leaves_the_search_unchanged(archive_and_query):
    archive, query = archive_and_query
    archive.mark(query, 5, 2, "Bo")
    for options in ({}, {"per_source": 2}, {"by": "source"}):
        plain = archive.search(query, **options)
        assert archive.search(query, rerank="feedback", judge="Ann", **options) == plain


def test_unknown_reranker_is_rejected(archive_and_query):
    with pytest.raises(SlidekinError, match=r"choose from: .*feedback"):
        archive_and_query[0].search(archive_and_query[1], rerank="magic")


@pytest.mark.parametrize("grades", [{0, 2}, {0}, {2}, {0, 1}], ids=str)
def test_feedback_raises_precision_on_unmarked_tiles(archive_and_query, dataset, grades):
    (archive, query), is_relevant = archive_and_query, dataset[1]
    first_page = search_ids(archive, query)
    for tile in first_page:
        grade = (1 if 1 in grades else 2) * is_relevant[tile]
        if grade in grades:
            archive.mark(query, tile, grade, "Ann")
    before, after = (
        [tile for tile in search_ids(archive, query, 50, rerank=rerank) if tile not in first_page][
            :30
        ]
        for rerank in (None, "feedback")
    )
    assert is_relevant[after].mean() >= is_relevant[before].mean() + 0.25


def test_relevant_mark_retrieves_similar_tiles_far_from_the_query(dataset, tmp_path):
    features = dataset[0].copy()
    features[[3, 500, 900]] = 6 + features[[3, 500, 900]] / 10
    archive, query = create_archive(tmp_path, features)
    assert not {3, 500, 900} & set(search_ids(archive, query, 2000))
    for tile in search_ids(archive, query):
        archive.mark(query, tile, 0, "Ann")
    archive.mark(query, 3, 2, "Ann")
    assert set(search_ids(archive, query, 3, rerank="feedback")) == {3, 500, 900}


def test_feedback_averages_judges_unless_one_is_named(archive_and_query):
    archive, query = archive_and_query
    for judge, grade in {"Ann": 2, "Bo": 0}.items():
        archive.mark(query, 5, grade, judge)
    for judge, distance in {"Ann": 0, None: 0.5, "Bo": 1}.items():
        hits = archive.search(query, k=QUERY_ID + 1, rerank="feedback", judge=judge)
        assert [hit.distance for hit in hits if hit.id == 5] == [distance]


def test_source_marked_irrelevant_does_not_return_by_another_tile(archive_and_query):
    archive, query = archive_and_query
    options = {"by": "source", "leave_out": "source", "rerank": "feedback"}
    first, second = archive.search(query, **options)[:2]
    archive.mark(query, first.id, 0, "Ann")
    archive.mark(query, second.id, 2, "Ann")
    hits = archive.search(query, **options)
    assert (len(hits), hits[0].id, hits[-1].id) == (6, second.id, first.id)


@pytest.fixture(scope="module", params=["l1", "centred", "hamming"])
def metric_archive_and_query(request, dataset, tmp_path_factory):
    features = np.vstack([dataset[0], np.ones(12)])
    features = np.packbits(features > 0, axis=1) if request.param == "hamming" else features
    return create_archive(tmp_path_factory.mktemp("shared"), features, request.param)


@given(
    marks=st.dictionaries(st.integers(0, QUERY_ID), st.integers(0, 2), min_size=1, max_size=3),
    per_source=st.none() | st.integers(1, 5),
    k=st.integers(1, 40),
)
def test_feedback_respects_filters_and_limits(metric_archive_and_query, marks, per_source, k):
    archive, query = metric_archive_and_query
    for tile, grade in marks.items():
        archive.mark(query, tile, grade, "Ann")
    hits = archive.search(query, k=k, where="site=1", per_source=per_source, rerank="feedback")
    assert len({hit.id for hit in hits}) == len(hits) == min(k, 3 * (per_source or k))
    assert {hit.metadata["site"] for hit in hits} == {"1"}
    assert max(Counter(hit.source for hit in hits).values()) <= (per_source or k)
    distances = [hit.distance for hit in hits]
    assert distances == sorted(distances) and 0 <= distances[0] <= distances[-1] <= 1
