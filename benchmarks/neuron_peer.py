"""NeuroM and navis on SWC files. neurons.py runs this script in their own environment.

The argument is a key of ``JOBS``. It reads a JSON list of paths from stdin, and prints JSON.
"""

import json
import sys
import time

import numpy as np

MICRONS_PER_UNIT = 0.04
"""The fly cells state no unit. This makes the medulla, 1,300 units deep, about 50 µm."""


def measure_with_neurom(path: str) -> dict[str, float]:
    import morphio
    import neurom

    morphio.set_maximum_warnings(0)
    cell = neurom.load_morphology(path)

    def get_feature(name: str, **options: str) -> np.ndarray:
        return np.asarray(neurom.get(name, cell, **options))

    orders = get_feature("section_branch_orders")
    return {
        "stems": get_feature("number_of_neurites"),
        "forks": get_feature("number_of_forking_points"),
        "tips": get_feature("number_of_leaves"),
        "length": get_feature("total_length"),
        "surface": get_feature("total_area"),
        "volume": get_feature("total_volume"),
        "max_path_distance": get_feature("terminal_path_lengths").max(),
        "max_branch_order": orders.max(),
        "mean_terminal_length": get_feature("section_term_lengths").mean(),
        "partition_asymmetry": get_feature("partition_asymmetry", method="uylings").mean(),
        "local_angle": np.degrees(get_feature("local_bifurcation_angles").mean()),
        "remote_angle": np.degrees(get_feature("remote_bifurcation_angles").mean()),
    }


def measure_with_navis(path: str) -> dict[str, float]:
    import navis

    cell = navis.read_swc(path)
    return {
        "tips": cell.n_leafs,
        "length": cell.cable_length,
        "surface": cell.surface_area,
        "volume": cell.volume,
        "max_path_distance": max(navis.graph.dist_to_root(cell, weight="weight").values()),
    }


def time_measurements(measure_cell, paths: list[str]) -> dict:
    measure_cell(paths[0])
    started = time.perf_counter()
    rows = [{name: float(value) for name, value in measure_cell(path).items()} for path in paths]
    return {"rows": rows, "seconds": time.perf_counter() - started}


def run_nblast(paths: list[str], centred: bool) -> dict:
    import navis

    navis.set_pbars(hide=True)
    started, clouds = time.perf_counter(), []
    for path in paths:
        cell = navis.read_swc(path)
        if centred:
            cell.nodes[["x", "y", "z"]] -= cell.nodes[["x", "y", "z"]].mean()
        clouds.append(navis.make_dotprops(cell * MICRONS_PER_UNIT, k=5, resample=1))
    scores = navis.nblast_allbyall(navis.NeuronList(clouds), n_cores=1, progress=False).to_numpy()
    return {"scores": ((scores + scores.T) / 2).tolist(), "seconds": time.perf_counter() - started}


JOBS = {
    "NeuroM": lambda paths: time_measurements(measure_with_neurom, paths),
    "navis": lambda paths: time_measurements(measure_with_navis, paths),
    "nblast": lambda paths: run_nblast(paths, centred=False),
    "nblast-centred": lambda paths: run_nblast(paths, centred=True),
}

if __name__ == "__main__":
    print(json.dumps(JOBS[sys.argv[1]](json.load(sys.stdin))))
