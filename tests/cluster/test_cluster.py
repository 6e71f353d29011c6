import shutil
from itertools import product

import dask
import numpy as np
import pytest
import trustme

import factories
from slidekin import Archive, SlidekinError

EXIT_ON_THIRD_SLIDE = """
import os
from slidekin.archive.ingest.reader_pool import ReaderPool

def dask_setup(worker):
    execute = ReaderPool.execute_requests
    ReaderPool.execute_requests = lambda self, requests, *arguments: (
        os._exit(1) if requests[0].path.name == "c.tif" else execute(self, requests, *arguments)
    )
"""

EXIT_ON_SEARCH = """
import os
from slidekin.archive.reader import ArchiveReader

def dask_setup(worker):
    ArchiveReader.get_searcher = lambda *_: os._exit(1)
"""


def read_contents(archive):
    stored = [(source, archive.tiles(source.name)) for source in archive.sources()]
    return [(s, t.ids.tolist(), t.boxes.tolist(), t.features.tobytes()) for s, t in stored]


def wait_for_workers(archive, worker_count):
    archive._client.wait_for_workers(worker_count, timeout=120)
    return archive


def test_worker_killed_during_add_neither_loses_nor_duplicates_tiles(
    start_cluster, slides, cases, tmp_path, cli
):
    cluster = start_cluster()
    first_worker, _ = cluster.start_worker(), cluster.start_worker()
    archive = wait_for_workers(Archive.create(tmp_path / "archive", scheduler=cluster.address), 2)

    def kill_first_worker(name, fraction):
        if fraction > 0:
            first_worker.kill()

    added = archive.add(slides, metadata=slides / "cases.csv", progress=kill_first_worker)

    assert first_worker.wait() < 0
    assert not added.failed
    assert read_contents(archive) == read_contents(cases)
    assert archive.check().ok
    assert not list(archive.path.glob("segments/incoming*"))
    command = "search", archive.path, "a.tif", "--by", "source"
    assert cli(*command, "--scheduler", cluster.address) == cli(*command)


def test_slide_that_kills_its_workers_is_reported_and_the_rest_are_added(
    start_cluster, slides, tmp_path, cli
):
    (tmp_path / "killer.py").write_text(EXIT_ON_THIRD_SLIDE)
    cluster = start_cluster(DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES="1")
    for _ in range(3):
        cluster.start_worker("--preload", "killer.py")
    added = cli("add", tmp_path / "archive", slides, "--scheduler", cluster.address, status=1)
    assert [failure["path"] for failure in added["failed"]] == [str(slides / "c.tif")]
    assert "killed" in added["failed"][0]["error"]
    assert added["added"] == [str(slides / f"{name}.tif") for name in "abd"]


def test_sharded_search_over_tls_equals_local_search(start_cluster, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        key := tmp_path / "key.pem"
    )
    (tmp_path / "dies.py").write_text(EXIT_ON_SEARCH)
    cluster = start_cluster("--protocol", "tls", "--tls-ca-file", str(ca), "--tls-cert", str(key))
    cluster.start_worker(), cluster.start_worker()
    failing_worker = cluster.start_worker("--preload", "dies.py")
    random, local = np.random.default_rng(0), Archive.create(tmp_path / "archive", None, "centred")
    for index in range(7):  # Few distinct rows, so that ties fall across the shards.
        rows = random.integers(3, size=(300, 5))
        local.add_features(f"s{index}", rows, metadata={"odd": index % 2})
    local.remove("s3")
    queries = random.random((4, 5))

    with pytest.raises(SlidekinError, match="cannot be reached"):
        Archive.open(local.path, scheduler=cluster.address)
    tls = {"ca-file": str(ca), "client.cert": str(key)}
    with dask.config.set({f"distributed.comm.tls.{name}": tls[name] for name in tls}):
        sharded = wait_for_workers(Archive.open(local.path, scheduler=cluster.address), 3)

    for where in (None, {"odd": "1"}, {"source": "s6"}):
        actual, expected = (
            archive.search_features(queries, 400, where=where) for archive in (sharded, local)
        )
        assert (actual.ids == expected.ids).all()
        assert (actual.distances == expected.distances).all()
    assert failing_worker.wait(60) == 1
    assert list(sharded.search("s0", by="source")) == list(local.search("s0", by="source"))

    old_reader = sharded.get_reader()
    expected_ids = local.search_features(queries).ids
    local.remove("s0")
    local.compact()
    rows = (
        old_reader.get_searcher("features", None)
        .search(queries.astype("f"), 10, old_reader.get_row_ranges())
        .ids
    )
    assert (old_reader.get_tile_ids(rows[:, 0]) == expected_ids).all()


def test_sharded_approximate_search_equals_local_search(start_cluster, tmp_path):
    cluster = start_cluster()
    cluster.start_worker(), cluster.start_worker()
    random, local = np.random.default_rng(0), Archive.create(tmp_path / "archive", None, "l2")
    rows = random.normal(size=(40_100, 12)) @ random.normal(size=(12, 64))
    queries = rows[:100]
    for index, features in enumerate(np.split(rows[100:], 4)):
        local.add_features(f"s{index}", features, metadata={"odd": index % 2})
    local.index("partitioned", recall=0.6)
    assert (
        local.search_features(queries).ids != local.search_features(queries, index="exact").ids
    ).any()

    sharded = wait_for_workers(Archive.open(local.path, scheduler=cluster.address), 2)
    for subset, where in product((queries, queries[:1]), (None, {"odd": "1"})):
        actual, expected = (
            archive.search_features(subset, where=where) for archive in (sharded, local)
        )
        assert (actual.ids == expected.ids).all()
        assert (actual.distances == expected.distances).all()


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("tcp://cluster.invalid:8786", "tls://"),
        ("cluster.invalid:8786", "tls://"),
        ("8786", "like"),
    ],
)
def test_invalid_address_is_refused_before_connecting(address, cause, cases, tmp_path, monkeypatch):
    monkeypatch.setattr("distributed.Client", lambda *_, **__: pytest.fail("it connected"))
    with pytest.raises(SlidekinError, match=cause):
        Archive.open(shutil.copytree(cases.path, tmp_path / "copy"), scheduler=address)


def test_workers_index_every_scene_and_report_their_backend(start_cluster, tmp_path, cli):
    scans = factories.generate_tissue(512, 512, seed=1), factories.generate_tissue(512, 256, seed=2)
    path, cluster = factories.write_scenes(tmp_path / "a.ome.tif", scans), start_cluster()
    cluster.start_worker()
    options = "--encoder", "colour_moments", "--scheduler", cluster.address
    result = cli("add", tmp_path / "archive", path, *options)
    assert (result["source_count"], result["tiles"]) == (2, 6)
    assert result["backends"] == {"colour_moments": "numpy"}
