"""Converting a torch network to an OpenVINO model, through ``torch.export``."""

from typing import Any

import torch

from slidekin.encoders.networks import ConversionError, Network
from slidekin.encoders.openvino_runner import OpenVinoEncoder, load_openvino
from slidekin.encoders.torch_runner import TileNetwork
from slidekin.encoders.validation import MIN_COSINE, make_validation_tiles, matches_reference


def export_network(network: Network) -> tuple[Any, dict[str, Any]]:
    """Return the ``openvino.Model`` of ``network``, validated against torch, and its recipe."""
    openvino, _ = load_openvino()
    module = TileNetwork(network)
    tiles = make_validation_tiles(module.size_px)
    batches = torch.from_numpy(tiles).split(1)
    with torch.no_grad():
        reference = torch.cat([module(batch) for batch in batches]).numpy()
    try:
        with torch.no_grad():
            program = torch.export.export(module, (batches[0],))
        model = openvino.convert_model(program, input=[(list(batches[0].shape), openvino.Type.u8)])
        features = OpenVinoEncoder(model, "f32", module.recipe).encode(tiles)
    except Exception as error:  # The errors of torch.export and OpenVINO share no base class.
        raise ConversionError(_summarise_error(error)) from error
    if not matches_reference(features, reference):
        raise ConversionError(f"its features' cosine with those of torch is below {MIN_COSINE}")
    return model, module.recipe


def _summarise_error(error: Exception) -> str:
    """OpenVINO ends its report with a summary of the operations that it lacks."""
    message = str(error).rpartition("Summary:")[2].strip().partition("\n\n")[0]
    return f"{type(error).__name__}: {' '.join(message.split())[:300]}"
