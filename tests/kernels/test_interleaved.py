import os
import subprocess
import sys

import numpy as np
import pytest

from slidekin.kernels import interleaved, tournament


def check_scores():
    rng = np.random.default_rng(0)
    for bits in (interleaved.BINARY, 1, 2, 4, 8):
        content = rng.integers(256, size=(16, 48), dtype=np.uint8)
        scale_and_bias = rng.normal(size=(16, 2)).astype(np.float32)
        query = rng.integers(-127, 128, 48 * 8 // (bits or 8), dtype=np.int8)
        if bits == interleaved.BINARY:
            rows = content.view(np.uint32)
            expected = np.bitwise_count(content ^ query.view(np.uint8)).sum(axis=1)
        else:
            rows = np.hstack([content.view(np.uint32), scale_and_bias.view(np.uint32)])
            fields = np.hstack([content >> shift & 2**bits - 1 for shift in range(0, 8, bits)])
            expected = (
                5
                + scale_and_bias[:, 1]
                + 2 * scale_and_bias[:, 0] * (fields.astype(int) @ query - 3)
            )
        table, out = interleaved.create_table(rows), np.zeros(16, np.float32)
        terms = tuple(np.float32([2, 3, 5]))
        interleaved.score_group(
            bits, table.ctypes.data, table.shape[1], query, terms, 0x7FFF, out, 0
        )
        np.testing.assert_allclose(out, [*expected[:15], np.inf], rtol=1e-5)


def test_group_scores_match_numpy():
    check_scores()


def test_group_scores_match_numpy_on_generic_cpu(tmp_path):
    generic_cpu_environment = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    subprocess.run([sys.executable, __file__], env=os.environ | generic_cpu_environment, check=True)


@pytest.mark.parametrize("group_count", [1, 2, 16, 17, 31, 32, 300])
def test_tournament_pops_each_finite_score_in_ascending_order(group_count):
    scores = (
        np.random.default_rng(group_count).integers(1000, size=16 * group_count).astype(np.float32)
    )
    scores[::7] = np.inf
    internal_node_count = tournament.count_internal_nodes(group_count)
    tree = np.concatenate([np.zeros(internal_node_count, np.int32), scores.view(np.int32)])
    tournament.build_tree(tree, group_count)
    finite = np.flatnonzero(np.isfinite(scores))
    indices, values = zip(
        *(tournament.pop_min(tree, internal_node_count) for _ in finite), strict=True
    )
    assert sorted(indices) == finite.tolist()
    assert list(values) == scores[list(indices)].tolist() == sorted(values)
    assert tournament.pop_min(tree, internal_node_count)[0] == -1


if __name__ == "__main__":
    check_scores()
