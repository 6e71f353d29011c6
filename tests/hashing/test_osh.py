"""Online sketching hashing, alone and in an archive."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from slidekin import Archive
from slidekin.hashing.osh import OnlineSketchHashing
from slidekin.indexes.registry import make_index


def make_batch(random, count, axes, shift=0):
    """Return rows of 32 columns whose variance is mostly along ``axes``."""
    rows = random.normal(shift, 0.02, (count, 32))
    rows[:, axes] += random.normal(size=(count, len(axes)))
    return rows.astype(np.float32)


def load_stored_state(archive):
    record = archive.get_reader().snapshot.get_index("features", "osh")
    return {name: array.load() for name, array in record.state.items()}


def test_sketch_error_is_within_the_frequent_directions_bound(random):
    batches = [
        make_batch(random, n, [i, i + 1], shift=i / 4) for i, n in enumerate([700, 1, 90, 1300])
    ]
    hasher = OnlineSketchHashing(bits=4, sketch=10)
    state = hasher.fit(batches[0], None)
    for rows in batches[1:]:
        state = hasher.update_sketch(state, rows)
    all_rows = np.vstack(batches).astype(np.float64)
    centred, sketch = all_rows - all_rows.mean(axis=0), state["sketch"]
    errors = np.linalg.eigvalsh(centred.T @ centred - sketch.T @ sketch)
    tail_energy = np.linalg.eigvalsh(centred.T @ centred)[:-6].sum()
    assert sketch.shape == (10, 32)
    assert -0.01 < errors.min() <= errors.max() < tail_energy / (10 - 6)
    np.testing.assert_allclose(state["running_mean"], all_rows.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize("metric", ["l2", "cosine", "centred"])
def test_archive_updates_the_sketch_per_source_and_keeps_codes_consistent(tmp_path, random, metric):
    archive = Archive.create(tmp_path, encoder=None, metric=metric)
    index, indexed_rows = make_index("osh", metric, bits=8), [make_batch(random, 100, range(8))]
    archive.add_features("first", indexed_rows[0])
    archive.index("osh", bits=8)
    refits = []
    for source_index, count in enumerate([10, 10, 10, 20, 900, 5]):
        before = load_stored_state(archive)
        indexed_rows.append(make_batch(random, count, range(20, 28)))
        archive.add_features(f"later-{source_index}", indexed_rows[-1])
        state, rows = load_stored_state(archive), np.vstack(indexed_rows)
        assert state["seen"] == [len(rows)]
        refits.append(not np.array_equal(state["projection"], before["projection"]))

        bits = np.unpackbits(index.encode(state, rows), axis=1)
        result = archive.search_features(rows[::25], len(rows), index="osh")
        expected = np.take_along_axis(cdist(bits[::25], bits, "cityblock"), result.ids, axis=1)
        np.testing.assert_array_equal(result.distances, expected)
    assert refits == [False, False, True, False, True, False]
    assert np.square(state["projection"][20:28]).sum() > 0.95 * 8
    assert archive.check().ok


def test_interrupted_recoding_keeps_the_previous_functions_and_codes(tmp_path, random, monkeypatch):
    archive = Archive.create(tmp_path, encoder=None)
    first, second = make_batch(random, 50, range(8)), make_batch(random, 50, range(20, 28))
    archive.add_features("first", first)
    archive.index("osh", bits=8)
    before, project = load_stored_state(archive), OnlineSketchHashing.project

    def interrupt_recoding(self, state, rows):
        if state["renewed_at"] == [100] and rows[:, 20].std() > rows[:, 0].std():
            raise KeyboardInterrupt
        return project(self, state, rows)

    monkeypatch.setattr(OnlineSketchHashing, "project", interrupt_recoding)
    with pytest.raises(KeyboardInterrupt):
        archive.add_features("second", second)
    np.testing.assert_equal(load_stored_state(archive), before)
    result = archive.search_features(np.vstack([first, second]), 1, index="osh")
    assert not result.distances.any()
    assert archive.check().ok
