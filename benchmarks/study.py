"""The run time of the 28-configuration study, against only encoding its distinct patches.

Both runs start with an empty feature cache and loaded networks. The study's time includes reading
the table, segmentation, 56 searches per network, and the report.
"""

import argparse
import os
import shutil
import tempfile
import time
from dataclasses import astuple
from pathlib import Path

from common import DATA_DIRECTORY, WORK_DIRECTORY, print_table
from slidekin.core.system import get_cache_directory
from slidekin.encoders.registry import load_encoder
from slidekin.evaluation.features import encode_patches
from slidekin.evaluation.path24 import Configuration, study
from slidekin.evaluation.path24.comparison import plan_study
from slidekin.evaluation.path24.retrieval import NETWORKS
from slidekin.evaluation.path24.scans import read_scans


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path, default=DATA_DIRECTORY / "atlas-slides/patches.csv")
    parser.add_argument("--mpp", type=float, default=0.5)
    parser.add_argument("--networks", nargs="+", default=NETWORKS)
    options = parser.parse_args()
    encoders = [load_encoder(network) for network in options.networks]

    shutil.rmtree(WORK_DIRECTORY / "study", ignore_errors=True)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["SLIDEKIN_CACHE"] = str(Path(directory, "study"))
        started = time.perf_counter()
        result = study(
            options.table, WORK_DIRECTORY / "study", networks=options.networks, mpp=options.mpp
        )
        study_s = time.perf_counter() - started

        plan = plan_study(read_scans(options.table, options.mpp))
        os.environ["SLIDEKIN_CACHE"] = str(Path(directory, "encoding"))
        assert not any(get_cache_directory("features").iterdir())
        started = time.perf_counter()
        for encoder in encoders:
            encode_patches(plan.training + plan.test, encoder)
        encoding_s = time.perf_counter() - started

    header = "networks", "patches in 28 sets", "distinct", "test", "study", "encoding", "ratio"
    sizes = sum(result.patches.values()), result.distinct, result.queries
    times = f"{study_s:.1f} s", f"{encoding_s:.1f} s", f"{study_s / encoding_s:.2f}"
    print_table(header, [(", ".join(options.networks), *sizes, *times)])
    print()
    rows = [
        (network, method, *(f"{100 * value:.1f}" for value in astuple(accuracy)))
        for (network, method, configuration), accuracy in result.accuracy.items()
        if configuration == Configuration()
    ]
    print_table(("network", "method", "η_p", "η_w", "η_total"), rows)


if __name__ == "__main__":
    main()
