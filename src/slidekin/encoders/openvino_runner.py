"""Running an OpenVINO model on the CPU."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np

from slidekin.core.system import disable_telemetry, get_cpu_count
from slidekin.core.types import Features, Pixels

_INITIALISATION_LOCK = threading.Lock()


@cache
def load_openvino() -> tuple[Any, Any]:
    """Return the ``openvino`` module, imported with telemetry off, and this process's ``Core``."""
    disable_telemetry()
    import openvino

    return openvino, openvino.Core()


def get_fastest_precision() -> str:
    """Return "bf16" or "f16" if the processor supports it, and otherwise "f32"."""
    return load_openvino()[1].get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()


class OpenVinoEncoder:
    """Runs one tile on each core concurrently, which is faster on a CPU than batching.

    ``model`` is an ``openvino.Model`` or the path of an IR file. Its input is uint8
    (1, size_px, size_px, 3), with ``size_px`` from ``recipe``, and its output is (1, dimension).
    """

    backend = "openvino"
    warnings: tuple[str, ...] = ()

    def __init__(self, model: Any, precision: str, recipe: dict[str, Any]) -> None:
        self.recipe, self.size_px = recipe, recipe["size_px"]
        self.batch_tiles = 4 * get_cpu_count()
        settings = {
            "INFERENCE_PRECISION_HINT": precision,
            "INFERENCE_NUM_THREADS": get_cpu_count(),
            "NUM_STREAMS": str(get_cpu_count()),
            "ENABLE_CPU_PINNING": False,  # Readers share these cores.
        }
        self._compiled_model = load_openvino()[1].compile_model(model, "CPU", settings)
        self._thread_state = threading.local()
        # Two threads for each stream, so that a request is queued whenever a stream is idle.
        self._executor = ThreadPoolExecutor(
            2 * get_cpu_count(), thread_name_prefix="slidekin-encode"
        )
        # OpenVINO's bindings initialise on their first array, and deadlock if two threads pass
        # one concurrently.
        with _INITIALISATION_LOCK:
            self._encode_tile(np.zeros((1, self.size_px, self.size_px, 3), np.uint8))

    def encode(self, tiles: Pixels) -> Features:
        return np.concatenate(list(self._executor.map(self._encode_tile, tiles[:, None])))

    def _encode_tile(self, tile: Pixels) -> Features:
        if not hasattr(self._thread_state, "request"):
            self._thread_state.request = self._compiled_model.create_infer_request()
        request = self._thread_state.request
        request.start_async(tile)
        request.wait()
        return request.get_output_tensor().data.copy()


def select_precision(model: Any, recipe: dict[str, Any]) -> str:
    """Return the fastest precision if ``model`` then agrees with float32, and otherwise "f32"."""
    precision = get_fastest_precision()
    if precision == "f32":
        return precision
    from slidekin.encoders.validation import make_validation_tiles, matches_reference

    tiles = make_validation_tiles(recipe["size_px"])
    features, reference = (
        OpenVinoEncoder(model, candidate, recipe).encode(tiles) for candidate in (precision, "f32")
    )
    return precision if matches_reference(features, reference) else "f32"
