import numpy as np
import pytest

from slidekin import Archive
from slidekin.boltzmann.deep import IMAGE_LAYER, WORD_LAYER, MultimodalDBM
from slidekin.rerank import dbm
from slidekin.store import catalogue

TOPICS = [["colon", "polyp", "gland", "crypt"], ["skin", "naevus", "dermis", "keratin"]]


@pytest.fixture
def archive(tmp_path):
    """Even sources are colon and odd ones skin, in features and in words."""
    archive, rng = Archive.create(tmp_path / "archive", None, "l2"), np.random.default_rng(1)
    for index in range(12):
        features = rng.normal(size=(10, 16)) + 1.5 * (index % 2)
        note = " ".join(rng.choice(TOPICS[index % 2], 3, replace=False))
        archive.add_features(f"s{index}", features, metadata={"note": note, "odd": "ny"[index % 2]})
    return archive


@pytest.fixture
def fit_calls(monkeypatch):
    calls, fit_model = [], dbm.fit_model
    monkeypatch.setattr(dbm, "fit_model", lambda context: calls.append(1) or fit_model(context))
    return calls


def test_dbm_infers_each_modality_from_the_other():
    rng, classes = np.random.default_rng(0), np.arange(400) % 2
    images = (rng.normal(size=(400, 8)) + 2 * classes[:, None] - 1).astype(np.float32)
    words = (rng.random((400, 12)) < 0.7 * (classes[:, None] == np.arange(12) % 2)).astype("f4")
    model = MultimodalDBM.pretrain_layers(images[:300], words[:300], (16, 16, 16), 6)
    model.train_jointly(images[:300], words[:300], 400, 0.05)
    model = MultimodalDBM.from_state(model.get_state())
    inferred_words = model.infer_layers(images[300:], None)[WORD_LAYER]
    assert (
        (inferred_words[:, 1::2].sum(axis=1) > inferred_words[:, ::2].sum(axis=1)) == classes[300:]
    ).mean() > 0.9
    inferred_images = model.infer_layers(None, words[300:])[IMAGE_LAYER]
    assert ((inferred_images.mean(axis=1) > 0) == classes[300:]).mean() > 0.9


def test_dbm_ranks_by_text_when_the_image_is_ambiguous(archive):
    archive.add_features("query", np.full(16, 0.75))
    for text, odd in ("colon polyp gland", "n"), ("skin naevus dermis", "y"):
        for query in "query", None:
            hits = archive.search(query, k=5, text=text, rerank="dbm", where="source!=query")
            assert {hit.metadata["odd"] for hit in hits} == {odd}
    assert {hit.metadata["odd"] for hit in archive.search("s1", rerank="dbm")} == {"y"}


def test_dbm_model_is_cached_until_the_archive_changes(archive, fit_calls, tmp_path):
    first = archive.search("s0", text="colon", rerank="dbm")
    assert Archive.open(archive.path).search("s0", text="colon", rerank="dbm") == first
    assert len(fit_calls) == 1
    (tmp_path / "new.csv").write_text("source,note\ns0,ileum\n")
    archive.add(metadata=tmp_path / "new.csv")
    archive.search("s0", rerank="dbm")
    assert len(fit_calls) == 2
    file, word = archive.path / catalogue.CATALOGUE, "ileum".encode("utf-32-le")
    assert word in file.read_bytes()
    archive.remove("s0")
    assert word not in file.read_bytes()


def test_dbm_model_is_cached_in_memory_for_a_read_only_archive(archive, fit_calls, make_read_only):
    before = (archive.path / catalogue.CATALOGUE).read_bytes()
    make_read_only()
    for text in ("colon", "skin"):
        assert len(archive.search("s0", text=text, rerank="dbm")) == 10
    assert len(fit_calls) == 1
    assert (archive.path / catalogue.CATALOGUE).read_bytes() == before
