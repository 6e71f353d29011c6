"""The default index, as an archive grows and shrinks."""

import shutil

import numpy as np
import pytest
from PIL import Image

import factories
from doc_examples import run_examples
from slidekin import Archive, SlidekinError
from slidekin.indexes import fitting

PARTITION_THRESHOLD = 3000


@pytest.fixture(autouse=True)
def low_partition_threshold(monkeypatch):
    monkeypatch.setattr(fitting, "MIN_PARTITIONED_TILE_COUNT", PARTITION_THRESHOLD)


def generate_features(count, seed, organ=0):
    organ_rng, tile_rng = np.random.default_rng(organ), np.random.default_rng([organ, seed])
    axes, centre = organ_rng.normal(size=(5, 192)), 3 * organ_rng.normal(size=192)
    noise = tile_rng.normal(0, 0.1, (count, 192))
    return (centre + tile_rng.normal(size=(count, 5)) @ axes + noise).astype(np.float32)


def get_fitted_count(archive):
    record = archive.get_reader().snapshot.get_index("features", "partitioned")
    return record and int(record.fitted_on.partition(":")[2])


def measure_recall(archive, queries, **options):
    """Search one query at a time, since a batch in a small archive is scanned exactly."""
    actual = [archive.search_features(query, **options).ids[0] for query in queries]
    expected = archive.search_features(queries, index="exact", **options).ids
    return np.mean([np.isin(*pair) for pair in zip(expected, actual, strict=True)])


def test_default_index_follows_metric_and_size():
    assert fitting.get_default_index("centred", PARTITION_THRESHOLD - 1) == "exact"
    assert fitting.get_default_index("hamming", PARTITION_THRESHOLD) == "partitioned"
    assert {fitting.get_default_index("local", tiles) for tiles in (1, PARTITION_THRESHOLD)} == {
        "vocabulary"
    }


def test_default_index_is_stored_and_refitted_automatically(tmp_path):
    archive, sizes = Archive.create(tmp_path, encoder=None, metric="centred"), []
    for source_index in range(8):
        archive.add_features(
            f"s{source_index}",
            generate_features(1000, source_index),
            metadata={"odd": source_index % 2},
        )
        sizes.append(get_fitted_count(archive))
    assert sizes == [None, None, 3000, 3000, 5000, 5000, 5000, 8000]
    assert archive.recall().index == "partitioned"
    assert measure_recall(archive, generate_features(100, 99)) >= 0.95
    assert measure_recall(archive, generate_features(100, 99), where={"odd": 1}) >= 0.95

    archive.remove("s0", "s1", "s2")
    assert get_fitted_count(archive) == 8000
    assert archive.search_features(generate_features(1000, 1)[0]).ids.min() >= 3000
    archive.remove("s3")
    assert get_fitted_count(archive) == 4000
    assert archive.check().ok


@pytest.mark.parametrize("metric", ["centred", "l2"])
def test_recall_holds_for_an_organ_added_since_the_fit(tmp_path, metric):
    archive = Archive.create(tmp_path, encoder=None, metric=metric)
    archive.add_features("colon", generate_features(8000, 0))
    archive.add_features("skin", generate_features(3900, 0, organ=1))
    assert measure_recall(archive, generate_features(100, 1)) >= 0.95
    assert measure_recall(archive, generate_features(100, 1, organ=1)) >= 0.95


def add_laboratory(archive, laboratory, source_count):
    """Add sources of 400 tiles, two per patient. Each patient has an offset of their own."""
    rng = np.random.default_rng(list(laboratory.encode()))
    scales = rng.permutation(np.arange(1, 193) ** -1.0)
    centre = 3 * scales * rng.normal(size=192)
    offsets = centre + scales * rng.normal(size=(source_count // 2, 192))
    for source_index in range(source_count):
        features = offsets[source_index // 2] + scales * rng.normal(size=(400, 192))
        metadata = {"lab": laboratory, "patient": f"{laboratory}{source_index // 2}"}
        archive.add_features(f"{laboratory}-{source_index}", features, metadata=metadata)


@pytest.fixture(scope="module")
def two_laboratories(tmp_path_factory):
    """The second adds 40% to the archive, which is too little for a refit by turnover."""
    archive = Archive.create(tmp_path_factory.mktemp("labs"), encoder=None, metric="centred")
    add_laboratory(archive, "A", 20)
    archive.index("partitioned")
    add_laboratory(archive, "B", 8)
    return archive


@pytest.mark.parametrize(
    "options",
    [{"leave_out": "source"}, {"leave_out": "patient"}, {"where": "lab=B"}, {"where": "lab=A"}],
    ids=str,
)
def test_filtered_recall_holds_after_a_laboratory_is_added(two_laboratories, options):
    archive, recalls = two_laboratories, []
    for tile_id in range(0, 11_200, 56):
        query = archive.query_tile(tile_id)
        hits, expected = (archive.search(query, index=i, **options) for i in (None, "exact"))
        recalls.append(len({hit.id for hit in hits} & {hit.id for hit in expected}) / 10)
    assert np.mean(recalls) >= 0.95
    assert archive.recall(**options).recall == pytest.approx(np.mean(recalls), abs=0.025)


def test_default_index_is_refitted_on_drift(two_laboratories):
    assert get_fitted_count(two_laboratories) > 8000


def test_recall_is_reported_with_the_source_and_the_patient_left_out(two_laboratories, cli):
    report = cli("recall", two_laboratories.path, "--index", "barcode", "--queries", 100)
    assert report["leave_out_recalls"] == {
        column: two_laboratories.recall("barcode", queries=100, leave_out=column).recall
        for column in ("source", "patient")
    }
    assert len({report["recall"], *report["leave_out_recalls"].values()}) == 3
    with pytest.raises(SlidekinError, match="no tiles are left to search"):
        two_laboratories.recall(where="lab=C")


def test_requested_recall_is_retained_by_a_refit(tmp_path):
    archive = Archive.create(tmp_path, encoder=None)
    rows = np.random.default_rng(0).normal(size=(10_300, 128)) / np.arange(1, 129) ** 0.5
    archive.add_features("first", rows[:2000])
    archive.index("partitioned", recall=0.6)
    archive.add_features("second", rows[2000:10_000])
    assert get_fitted_count(archive) == 10_000
    measured = archive.recall()
    assert 0.6 <= measured.recall < 0.9
    assert measured.recall == pytest.approx(measure_recall(archive, rows[10_000:]), abs=0.06)


def test_vocabulary_is_stored_from_the_first_tile_and_refitted(tmp_path):
    archive = Archive.create(tmp_path / "archive", encoder="sift")
    for seed in range(2):
        Image.fromarray(factories.generate_tissue(256, 256, seed)).save(tmp_path / f"{seed}.png")
        archive.add(tmp_path / f"{seed}.png")
        (record,) = archive.get_reader().snapshot.indexes
        assert (record.name, record.fitted_on) == ("vocabulary", f"{seed + 1}:{seed + 1}")
    assert archive.search(archive.query_tile(1))[0].id == 1
    with pytest.raises(SlidekinError, match="no exact search"):
        archive.recall()


def test_recall_distinguishes_a_lossy_index_from_an_exact_one(tmp_path):
    archive = Archive.create(tmp_path, encoder=None)
    with pytest.raises(SlidekinError, match="at least two tiles"):
        archive.recall()
    archive.add_features("few", generate_features(2, 0))
    assert archive.recall().recall == 1
    archive.add_features("many", generate_features(1000, 1))
    assert archive.recall(queries=30).queries == 30
    assert 0.05 < archive.recall("barcode").recall < 0.9
    with pytest.raises(SlidekinError, match="k must be a whole number from 1 to 1,000"):
        archive.recall(k=0)


def test_documentation_examples_run(cases, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(cases.path, "cases")
    run_examples("scale.md")
