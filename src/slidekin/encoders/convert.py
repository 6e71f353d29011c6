"""Writing one entry of the conversion cache: a network's OpenVINO model, precision and recipe.

Run as a program, it keeps torch and NNCF out of the calling process. It reads a pickled
``(Network, Path)`` from standard input, and writes its error as the last line of standard error.
"""

import json
import pickle
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from slidekin.core.errors import SlidekinError
from slidekin.encoders import weightless
from slidekin.encoders.networks import ConversionError, Network
from slidekin.encoders.openvino_runner import (
    OpenVinoEncoder,
    get_fastest_precision,
    load_openvino,
    select_precision,
)
from slidekin.encoders.weights import fetch_weights

MODEL_FILE, RECORD_FILE = "model.xml", "record.json"
CONVERSION_ERROR_STATUS = 3


def needs_torch(network: Network) -> bool:
    """Return whether no shipped graph applies. It downloads a built-in network's weights."""
    return not weightless.is_built_in(network) or fetch_weights(network).suffix != ".safetensors"


def convert_network(network: Network, output_directory: Path) -> None:
    """``output_directory`` appears atomically, and only if the conversion succeeds."""
    if needs_torch(network):
        from slidekin.encoders.export import export_network

        model, recipe = export_network(network)
    else:
        graph_path = weightless.get_graph_path(network)
        model, recipe = weightless.fill_graph(graph_path, network, fetch_weights(network))
    if network.int8:
        recipe = recipe | {"int8": True}
        model, precision = _convert_to_int8(network, model, recipe)
    else:
        precision = select_precision(model, recipe)
    with TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
        entry = Path(temporary_directory) / "entry"
        entry.mkdir()
        load_openvino()[0].save_model(model, entry / MODEL_FILE, compress_to_fp16=False)
        (entry / RECORD_FILE).write_text(json.dumps({"recipe": recipe, "precision": precision}))
        try:
            entry.rename(output_directory)
        except OSError:
            if not (output_directory / RECORD_FILE).exists():  # Else another process was first.
                raise


def _convert_to_int8(network: Network, model: Any, recipe: dict[str, Any]) -> tuple[Any, str]:
    """Return the quantised model, and the precision of its floating-point operations."""
    from slidekin.encoders import quantise
    from slidekin.encoders.validation import make_validation_tiles, matches_reference

    tiles = make_validation_tiles(recipe["size_px"])
    reference = OpenVinoEncoder(model, "f32", recipe).encode(tiles)
    quantised_model = quantise.quantise_model(model, recipe["size_px"])
    for precision in dict.fromkeys((get_fastest_precision(), "f32")):
        features = OpenVinoEncoder(quantised_model, precision, recipe).encode(tiles)
        if matches_reference(features, reference, quantise.MIN_COSINE):
            return quantised_model, precision
    raise SlidekinError(
        f"{network.weights} in int8 has a cosine below {quantise.MIN_COSINE} with float32; "
        "omit @int8"
    )


if __name__ == "__main__":
    try:
        convert_network(*pickle.load(sys.stdin.buffer))
    except SlidekinError as error:
        print("\n", *str(error).split(), file=sys.stderr)
        sys.exit(CONVERSION_ERROR_STATUS if isinstance(error, ConversionError) else 1)
