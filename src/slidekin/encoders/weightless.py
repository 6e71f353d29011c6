"""The built-in networks without torch: a shipped graph, filled with downloaded weights.

A graph is OpenVINO IR for any input size. Its first input is the tile. The others are ``mean``,
``std`` and one for each tensor of the safetensors file that it uses, under the tensor's key.
``scripts/generate_graphs.py`` writes the graphs from the torch definition.
"""

import json
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from slidekin.core.errors import SlidekinError
from slidekin.encoders.networks import Network
from slidekin.encoders.openvino_runner import load_openvino
from slidekin.encoders.weights import make_recipe

GRAPH_DIRECTORY = Path(__file__).with_name("graphs")
GRAPH_MEMBERS = "model.xml", "model.bin"


def get_graph_path(network: Network) -> Path:
    """Return the path that the graph of ``network`` would have. Only built-in networks have one."""
    return GRAPH_DIRECTORY / f"{Path(network.weights).name}-{network.pooling}.zip"


def is_built_in(network: Network) -> bool:
    return get_graph_path(network).is_file()


def fill_graph(graph_path: Path, network: Network, file: Path) -> tuple[Any, dict[str, Any]]:
    """Return the ``openvino.Model`` of ``network`` with the tensors of ``file``, and its recipe."""
    openvino, core = load_openvino()  # It turns telemetry off before OpenVINO is imported.
    from openvino.passes import ConstantFolding
    from safetensors import SafetensorError, safe_open

    with ZipFile(graph_path) as graph:
        model = core.read_model(*map(graph.read, GRAPH_MEMBERS))
    try:
        config = json.loads(file.with_name("config.json").read_bytes())
        config = {**config["pretrained_cfg"], "architecture": config["architecture"]}
        recipe = make_recipe(network, file, config)
        buffers = {
            key: 255 * np.float32(recipe[key]).reshape(1, 3, 1, 1) for key in ("mean", "std")
        }
        with safe_open(file, "numpy") as tensors:
            for parameter in model.get_parameters()[1:]:
                key = parameter.get_friendly_name()
                array = buffers[key] if key in buffers else tensors.get_tensor(key)
                constant = openvino.op.Constant(array.astype(np.float32, copy=False))
                parameter.output(0).replace(constant.output(0))
                model.remove_parameter(parameter)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise SlidekinError(
            f"{file.parent} does not hold valid weights for {network.weights}: {error!r}. "
            "Delete the directory and download them again"
        ) from error
    size_px = recipe["size_px"]
    try:
        model.reshape([1, size_px, size_px, 3])
    except RuntimeError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise SlidekinError(
            f"{network.weights} cannot run on tiles of {size_px} px with {file}: {cause}"
        ) from error
    ConstantFolding().run_on_model(model)
    return model, recipe
