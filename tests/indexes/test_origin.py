import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.spatial.distance import pdist
from sklearn.covariance import ShrunkCovariance

from slidekin import Archive, SlidekinError
from slidekin.indexes.origin import OriginIndex

COLUMN_COUNT, TILE_COUNT = 96, 60
TISSUE_AXES = np.random.default_rng(99).normal(size=(12, COLUMN_COUNT))


def make_features(slide, seed=0, count=TILE_COUNT):
    """Return features in which large tissue variation masks a small slide-specific offset."""
    stain = np.random.default_rng(slide).normal(0, 0.3, COLUMN_COUNT)
    random = np.random.default_rng([slide, seed, 1])
    tissue = random.normal(size=(count, len(TISSUE_AXES))) @ TISSUE_AXES
    return (tissue + stain + random.normal(0, 0.2, (count, COLUMN_COUNT))).astype(np.float32)


def make_archive(path, slides):
    archive = Archive.create(path, encoder=None, metric="l2")
    for slide in slides:
        archive.add_features(f"slide-{slide}", make_features(slide))
    return archive


def measure_accuracy(archive, slide, index="origin"):
    result = archive.search_features(make_features(slide, seed=1), k=1, index=index)
    return np.isin(result.ids, archive.tiles(f"slide-{slide}").ids).mean()


def search_distances(archive):
    return archive.search_features(make_features(0, seed=2), k=5, index="origin").distances


def test_origin_identifies_the_slide_where_exact_search_does_not(tmp_path):
    archive = make_archive(tmp_path, range(4))
    assert measure_accuracy(archive, 2) > 0.95
    assert measure_accuracy(archive, 2, "exact") < 0.6


@pytest.mark.parametrize(("count", "shrinkage"), [(TILE_COUNT, 0.05), (10, 0.05), (10, 0.7)])
def test_origin_leading_axes_match_shrinkage_lda(count, shrinkage):
    features = np.vstack([make_features(slide, count=count) for slide in range(4)])
    index, labels = OriginIndex("l2", shrinkage), np.arange(4).repeat(count)
    actual = index.encode(index.fit(features, labels), features)[:, :3]
    centres = features.reshape(4, count, -1).mean(axis=1)
    within = ShrunkCovariance(shrinkage=shrinkage).fit(features - centres[labels]).covariance_
    axes = eigh(np.cov(centres.T), within)[1][:, -3:]
    assert pdist(actual) == pytest.approx(pdist(features @ axes), abs=0.001)


@pytest.mark.parametrize("stored", [True, False])
def test_results_after_each_change_match_a_new_archive(tmp_path, stored):
    archive = make_archive(tmp_path / "changing", range(3))
    if stored:
        archive.index("origin")
    search_distances(archive)
    archive.add_features("slide-3", make_features(3))
    assert measure_accuracy(archive, 3) > 0.95
    assert search_distances(archive) == pytest.approx(
        search_distances(make_archive(tmp_path / "grown", range(4))), rel=1e-3
    )
    archive.remove("slide-0")
    expected = pytest.approx(
        search_distances(make_archive(tmp_path / "shrunk", [1, 2, 3])), rel=1e-3
    )
    assert search_distances(archive) == expected
    archive.compact()
    assert search_distances(Archive.open(archive.path)) == expected
    assert archive.check().ok


@pytest.mark.parametrize("metric", ["l1", "cosine", "centred"])
@pytest.mark.parametrize("counts", [[1], [9], [1, 1, 1], [1, 9]])
def test_each_tile_retrieves_itself_in_very_small_archives(tmp_path, metric, counts):
    archive = Archive.create(tmp_path, encoder=None, metric=metric)
    feature_arrays = [make_features(slide, count=count) for slide, count in enumerate(counts)]
    for slide, features in enumerate(feature_arrays):
        archive.add_features(str(slide), features)
    result = archive.search_features(np.vstack(feature_arrays), k=1, index="origin")
    assert result.ids[:, 0].tolist() == list(range(sum(counts)))


@pytest.mark.parametrize("shrinkage", [0, 1.5, "much"])
def test_invalid_shrinkage_raises(shrinkage):
    with pytest.raises(SlidekinError, match="shrinkage"):
        OriginIndex("l2", shrinkage)
