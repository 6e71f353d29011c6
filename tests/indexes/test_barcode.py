import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidekin import Archive, SlidekinError
from slidekin.indexes.barcode import BarcodeIndex
from slidekin.indexes.fitting import build_memory_searcher


@pytest.mark.parametrize(
    ("options", "bits"),
    [
        ({}, [1, 0, 0, 1]),
        ({"rule": "threshold"}, [1, 0, 0, 1, 0]),
        ({"threshold": 0}, [1, 1, 1, 1, 0]),
    ],
)
def test_barcode_rules_set_the_expected_bits(options, bits):
    code = BarcodeIndex("l1", **options).encode({}, np.array([[3, 1, 1, 5, 0]], np.float32))
    assert code.tolist() == [np.packbits(bits).tolist()]


@given(st.integers(2, 150), st.integers(1, 80), st.integers(0, 99))
def test_distance_counts_differences_of_opposite_sign(column_count, row_count, seed):
    features = (
        np.random.default_rng(seed).integers(4, size=(row_count, column_count)).astype(np.float32)
    )
    is_decreasing = np.diff(features) < 0
    expected = (is_decreasing != is_decreasing[0]).sum(axis=1)
    result = build_memory_searcher(BarcodeIndex("l1"), features).search(
        features[:1], row_count, np.array([[0, row_count, 0]])
    )
    assert result.ids[0, 0].tolist() == np.argsort(expected, kind="stable").tolist()
    assert result.distances[0, 0].tolist() == sorted(expected)


def test_archive_applies_the_stored_rule_to_later_sources(tmp_path):
    features = np.random.default_rng(0).random((40, 33), np.float32)
    archive = Archive.create(tmp_path, encoder=None, metric="l1")
    archive.add_features("first", features[:20])
    archive.index("barcode", threshold=0.3)
    archive.add_features("second", features[20:])
    result = Archive.open(tmp_path).search_features(features[30], k=40, index="barcode")
    expected = ((features > 0.3) != (features[30] > 0.3)).sum(axis=1)
    assert result.distances[0].tolist() == expected[result.ids[0]].tolist() == sorted(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"rule": "minmax"}, "difference, threshold"), ({"threshold": "half"}, "must be a number")],
)
def test_invalid_barcode_option_raises(options, message):
    with pytest.raises(SlidekinError, match=message):
        BarcodeIndex("l1", **options)
