"""Validation of hasher options, and the commands that accept them."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from doc_examples import run_examples
from slidekin import Archive, SlidekinError
from slidekin.indexes.registry import INDEXES, make_index

HASHERS = [name for name in INDEXES if INDEXES[name].target.startswith("slidekin.hashing.")]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        *(
            ("itq", {"bits": invalid}, "bits must be an integer")
            for invalid in (0, 1025, 8.0, "many", True)
        ),
        *(
            ("ksh", {"bandwidth": invalid}, "must be a number")
            for invalid in (0, float("nan"), "wide")
        ),
        *(("cagh", {"widths": invalid}, "must be a list") for invalid in (3, [], "12,12", [24, 0])),
        ("lsh", {"seed": -1}, "seed must be"),
        ("pca", {"bits": 64}, "no option bits; it takes dimensions"),
        ("jksh", {"widths": [10, 10]}, "add up to 20, but the features have 24"),
        ("itq", {"bits": 25}, "at most 19 bits from 20 tiles"),
        ("pcah", {"bits": 20}, "at most 19 bits from 20 tiles of 24 values, not 20; lower"),
        ("agh", {"bits": 39}, "at most 38 bits from 20 anchors"),
        *((name, {"bits": 8, "anchors": 8}, "at most 7 bits") for name in ("dgh", "imh", "cagh")),
        ("osh", {"bits": 25}, "at most 24 bits from 24 values"),
        ("osh", {"bits": 16, "sketch": 8}, "a sketch of 8 rows cannot give 16 bits"),
        ("pca", {"dimensions": 20}, "at most 19 dimensions"),
        ("lda", {"dimensions": 2}, "at most 1 dimensions from 2 classes"),
    ],
)
def test_invalid_options_raise_with_the_reason(name, options, message, gaussian_rows):
    with pytest.raises(SlidekinError, match=message):
        make_index(name, "l2", **options).fit(gaussian_rows[:20], np.arange(20) % 2)


@pytest.mark.parametrize("name", sorted(set(HASHERS) - {"forest", "pca", "lda"}))
def test_code_length_equals_the_requested_bits(name, gaussian_rows):
    index = make_index(name, "l2", bits=13, **{"steps": 30} if name in ("dda", "dsh") else {})
    state = index.fit(gaussian_rows[:80], np.arange(80) % 5)
    bits = np.unpackbits(index.encode(state, gaussian_rows), axis=1)
    assert bits.shape == (600, 16)
    assert bits[:, 10:13].any()
    assert not bits[:, 13:].any()


def test_seed_changes_the_codes(gaussian_rows):
    indexes = [make_index("itq", "l2", bits=16, seed=seed) for seed in (0, 1)]
    first, second = (
        index.encode(index.fit(gaussian_rows, None), gaussian_rows) for index in indexes
    )
    assert (first != second).any()


def test_index_command_stores_a_dsh_index_that_is_searched_without_torch(
    tmp_path, gaussian_rows, cli
):
    archive = Archive.create(tmp_path, encoder=None)
    for source_index, kind in enumerate(["tumour", "stroma", ""]):
        archive.add_features(
            str(source_index), gaussian_rows[source_index::3], metadata={"kind": kind}
        )
    assert "--target COLUMN" in cli("index", tmp_path, "ksh", status=2)["error"]
    cli("index", tmp_path, "dsh", "--bits", 16, "--target", "kind", "--set", "steps=5")
    script = (
        "import sys, slidekin; archive = slidekin.Archive.open(sys.argv[1]);"
        "result = archive.search_features(archive.tiles('0').features[:1], 1, index='dsh');"
        "print(result.distances.item(), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).split() == [
        b"0.0",
        b"False",
    ]


def test_joined_encoders_pass_their_widths_to_multi_set_hashers(slides, tmp_path):
    archive = Archive.create(tmp_path, "bow_lbp+lbp")
    archive.add(slides, metadata=slides / "cases.csv")
    tiles = archive.tiles("d.tif")
    for name, target in (("cagh", None), ("jksh", "organ")):
        archive.index(name, bits=8, target=target)
        edges = archive.get_reader().snapshot.get_index("bow_lbp+lbp", name).state["edges"].load()
        assert edges.tolist() == [0, 257, tiles.features.shape[1]]
        assert not archive.search_features(tiles.features, 1, index=name).distances.any()


def test_documentation_examples_run(cases, slides, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(cases.path, "cases")
    shutil.copytree(slides, "slides")
    run_examples("indexes.md")
