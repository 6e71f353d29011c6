"""Local descriptors and bags of words in archives, `evaluate` and the documentation."""

import csv
import shutil

import numpy as np
import pytest

import slidekin
from doc_examples import run_examples
from slidekin import Archive, SlidekinError

BOX = (512, 0, 512, 512)


def test_local_indexes_stay_consistent_after_add_remove_and_compact(slides, tmp_path):
    archive = Archive.create(tmp_path, "surf")
    archive.add([slides / "a.tif", slides / "b.tif"])
    archive.index("plsa")
    archive.add(slides / "c.tif")
    archive.remove("a.tif")
    query, results = archive.tiles("c.tif"), {}
    assert query.features.dtype == np.uint8
    for index in (None, "vocabulary", "plsa"):
        results[index] = archive.search_features(query.features, 20, index=index)
        np.testing.assert_array_equal(results[index].ids[:, 0], query.ids)
        assert ((results[index].ids >= 0).sum(axis=1) == 12).all()
    np.testing.assert_array_equal(results[None].distances, results["vocabulary"].distances)
    archive.compact()
    after = Archive.open(tmp_path).search_features(query.features, 20, index="plsa")
    np.testing.assert_array_equal(after.distances, results["plsa"].distances)
    assert archive.check().ok
    with pytest.raises(SlidekinError, match="use the index vocabulary or plsa"):
        archive.search(slides / "a.tif", region=BOX, index="exact")


@pytest.mark.parametrize("encoder", ["sift", "scattering"])
def test_tissue_class_retrieval_is_above_chance(encoder, data, tmp_path):
    with (data / "kather2016/labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))[::10]
    lines = (f"{data / 'kather2016' / row['path']},{row['label']},{row['split']}" for row in rows)
    (tmp_path / "items.csv").write_text("\n".join(["path,label,split", *lines]))
    assert slidekin.evaluate(tmp_path / "items.csv", encoder=encoder)["eta_p"] > 0.3  # 8 classes.


def test_documentation_examples_run(slides, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(slides, "slides")
    run_examples("words.md")
