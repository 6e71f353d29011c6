import numpy as np
import pytest

from slidekin import Archive, Region
from slidekin.applications.floaters import candidates
from slidekin.applications.floaters.classification import THRESHOLD, classify_components
from slidekin.applications.floaters.components import Component
from slidekin.applications.floaters.detection import build_fragments

COLUMN_COUNT = 48
TISSUE = np.random.default_rng(99).normal(0, 0.3, (6, COLUMN_COUNT))
HOST, FLOATER = 100, 101


def generate_tiles(slide, count, seed=0):
    """Return features: a stain offset for ``slide``, plus variation that all slides share."""
    stain = np.random.default_rng(slide).normal(size=COLUMN_COUNT)
    rng = np.random.default_rng([slide, seed, 1])
    tissue = rng.normal(size=(count, len(TISSUE))) @ TISSUE
    return (stain + tissue + rng.normal(0, 0.2, (count, COLUMN_COUNT))).astype(np.float32)


STORED = [generate_tiles(slide, 40) for slide in range(5)]


def find_suspects(layout, stored=STORED):
    """Return each suspect's origin by its index. Each item of ``layout`` is (slide, area)."""
    components = [generate_tiles(slide, area, seed) for seed, (slide, area) in enumerate(layout, 1)]
    results = classify_components(
        "l2", components, np.array([area for _, area in layout], float), stored
    )
    return {
        index: result.nearest_slide if result.is_origin else None
        for index, result in enumerate(results)
        if result.score > THRESHOLD
    }


@pytest.mark.parametrize("host", [HOST, 0])
def test_each_floater_is_traced_to_its_origin(host):
    assert find_suspects([(host, 20), (host, 9), (3, 5), (1, 4)]) == {2: 3, 3: 1}


def test_several_small_components_outweigh_a_larger_floater():
    assert find_suspects([(2, 12), *[(HOST, 5)] * 4]) == {0: 2}


@pytest.mark.parametrize("stored", [STORED, STORED[:1], []])
def test_floater_is_flagged_without_an_origin_in_any_archive_size(stored):
    assert find_suspects([(HOST, 20), (HOST, 9), (FLOATER, 5)], stored) == {2: None}


def test_slide_with_the_same_floater_is_not_its_origin():
    carrier = np.vstack([generate_tiles(3, 5, seed=2), generate_tiles(7, 35)])
    assert find_suspects([(HOST, 20), (3, 5)], [carrier, *STORED]) == {1: 4}


def test_microarray_cores_are_not_flagged():
    assert find_suspects([(HOST + core, 10) for core in range(20)]) == {}


def test_large_archive_candidates_include_the_origin(tmp_path, monkeypatch):
    monkeypatch.setattr(candidates, "MAX_SOURCES", 4)
    monkeypatch.setattr(candidates, "MAX_ROWS", 100)
    archive = Archive.create(tmp_path, encoder=None, metric="l2")
    for slide in range(12):
        archive.add_features(f"slide-{slide}", generate_tiles(slide, 40))
    features, sources = [generate_tiles(HOST, 20), generate_tiles(9, 5, seed=1)], np.arange(12)
    name = archive.feature_sets[0].name
    rows = candidates.select_candidate_rows(archive.get_reader(), name, sources, features)
    assert len(rows) == 4
    assert sum(map(len, rows)) <= 100

    components = [Component(Region(0, 0, 9, 9), len(rows), np.zeros((0, 4))) for rows in features]
    host, floater = build_fragments(archive.get_reader(), sources, components, features)
    assert (host.suspect, floater.suspect, floater.origin_source) == (False, True, "slide-9")
