"""Write the weightless OpenVINO graphs of the built-in networks, from their torch definition.

    python scripts/generate_graphs.py [OUTPUT_DIRECTORY]

Run it after changing `pooling.py` or `torch_runner.py`. It needs the torch extra.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import torch

from slidekin.encoders.networks import DENSENET121, INCEPTION_V3, TEXTURE, VGG16, Network
from slidekin.encoders.openvino_runner import load_openvino
from slidekin.encoders.torch_runner import TileNetwork
from slidekin.encoders.weightless import GRAPH_DIRECTORY, GRAPH_MEMBERS, get_graph_path


def export_graph(network: Network):
    """An ``openvino.Model`` whose inputs are a tile of any size and the tensors that it uses."""
    openvino, _ = load_openvino()
    module = TileNetwork(network)
    state = {key: value for key, value in module.state_dict().items() if value.is_floating_point()}

    class FunctionalNetwork(torch.nn.Module):
        def forward(self, tiles, tensors):
            return torch.func.functional_call(module, dict(zip(state, tensors, strict=True)), tiles)

    tile = torch.zeros((1, module.size_px, module.size_px, 3), dtype=torch.uint8)
    dynamic_shapes = dict.fromkeys((1, 2), torch.export.Dim.AUTO), [None] * len(state)
    with torch.no_grad():
        program = torch.export.export(
            FunctionalNetwork(), (tile, list(state.values())), dynamic_shapes=dynamic_shapes
        )
    model = openvino.convert_model(program)
    for parameter, key in zip(model.get_parameters()[1:], state, strict=True):
        parameter.set_friendly_name(key.removeprefix("model."))
        if not parameter.output(0).get_target_inputs():
            model.remove_parameter(parameter)
    return model


def write_graph(model, output_path: Path) -> None:
    with TemporaryDirectory() as directory, ZipFile(output_path, "w") as graph:
        load_openvino()[0].save_model(
            model, Path(directory, GRAPH_MEMBERS[0]), compress_to_fp16=False
        )
        for name in GRAPH_MEMBERS:
            graph.writestr(ZipInfo(name), Path(directory, name).read_bytes(), ZIP_DEFLATED, 9)


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]) if sys.argv[1:] else GRAPH_DIRECTORY
    for network in (TEXTURE, DENSENET121, INCEPTION_V3, VGG16):
        write_graph(export_graph(network), output_directory / get_graph_path(network).name)
