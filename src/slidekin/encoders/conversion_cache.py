"""Networks on OpenVINO, each converted at its first use. A failed conversion is never cached."""

import hashlib
import json
import pickle
import shutil
import subprocess
from pathlib import Path

from slidekin.core.errors import SlidekinError
from slidekin.core.extras import require_extra
from slidekin.core.system import get_cache_directory, make_python_command
from slidekin.encoders import convert, weightless
from slidekin.encoders.networks import ConversionError, Network
from slidekin.encoders.openvino_runner import OpenVinoEncoder, get_fastest_precision, load_openvino

_SOURCE_FILES = (
    "architectures.py",
    "export.py",
    "pooling.py",
    "torch_runner.py",
    "transformers_model.py",
    "weightless.py",
)


def compute_cache_key(network: Network) -> str:
    """Changes whenever ``network``, its local weights, its graph or the code that builds it do."""
    directory = network.find_local_directory()
    files = sorted(directory.glob("*.*")) if directory else []
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    digest = hashlib.sha256(repr((network, stamps)).encode())
    for name in _SOURCE_FILES:
        digest.update(Path(__file__).with_name(name).read_bytes())
    if weightless.is_built_in(network):
        digest.update(weightless.get_graph_path(network).read_bytes())
    return digest.hexdigest()[:16]


def load_openvino_encoder(network: Network) -> OpenVinoEncoder:
    """Raises ``ConversionError`` if OpenVINO cannot reproduce the features of torch."""
    version = load_openvino()[0].__version__.partition("-")[0]
    name = f"{compute_cache_key(network)}-{version}-{get_fastest_precision()}"
    directory = get_cache_directory("networks") / name
    if directory.exists():
        try:
            return _load_entry(directory)
        except OSError, ValueError, RuntimeError:  # A file is missing or truncated.
            shutil.rmtree(directory)
    _create_entry(network, directory)
    return _load_entry(directory)


def _load_entry(directory: Path) -> OpenVinoEncoder:
    record = json.loads((directory / convert.RECORD_FILE).read_bytes())
    return OpenVinoEncoder(directory / convert.MODEL_FILE, record["precision"], record["recipe"])


def _create_entry(network: Network, directory: Path) -> None:
    if network.int8:
        require_extra("int8", "@int8")
    if convert.needs_torch(network):
        require_extra("torch", network.weights)
    elif not network.int8:
        convert.convert_network(network, directory)
        return
    process = subprocess.run(
        make_python_command(convert.__name__),
        input=pickle.dumps((network, directory)),
        capture_output=True,
        check=False,
    )
    if process.returncode < 0:
        raise SlidekinError(
            f"the conversion of {network.weights} was killed by signal {-process.returncode}; "
            "the machine may have run out of memory"
        )
    if process.returncode:
        message = process.stderr.decode(errors="replace").strip().rpartition("\n")[2].strip()
        is_unconvertible = process.returncode == convert.CONVERSION_ERROR_STATUS
        raise (ConversionError if is_unconvertible else SlidekinError)(message)
