"""Choosing the backend of a network: OpenVINO on the CPU, and torch on any other device."""

from collections.abc import Iterator
from functools import lru_cache

from slidekin.core.errors import SlidekinError
from slidekin.core.extras import require_extra
from slidekin.core.protocols import Encoder
from slidekin.encoders.conversion_cache import compute_cache_key, load_openvino_encoder
from slidekin.encoders.layouts import CONFIG_FILE, PREPROCESSOR_FILE, get_layout, read_config
from slidekin.encoders.networks import ConversionError, Network
from slidekin.encoders.presets import find_preset_name
from slidekin.encoders.weightless import is_built_in


def load_network(network: Network, device: str) -> Encoder:
    """If OpenVINO cannot run a network that is not built in, torch does, with a warning."""
    return _load_network(network, device, compute_cache_key(network))


@lru_cache(maxsize=4)
def _load_network(network: Network, device: str, _cache_key: str) -> Encoder:
    warnings = tuple(_list_assumptions(network))
    if device == "cpu":
        try:
            openvino_encoder = load_openvino_encoder(network)
            openvino_encoder.warnings = warnings
            return openvino_encoder
        except ConversionError as error:
            message = f"{network.weights} cannot be converted for OpenVINO ({error})"
            if is_built_in(network) or network.int8:
                raise SlidekinError(message) from error
            warnings += (f"{message}, so it runs in torch, which is slower",)
    if network.int8:
        raise SlidekinError(f"{network.weights} cannot run in int8 on the device {device}")
    require_extra("torch", f"the device {device!r}")
    from slidekin.encoders.device import TorchEncoder

    encoder = TorchEncoder(network, device)
    encoder.warnings += warnings
    return encoder


def _list_assumptions(network: Network) -> Iterator[str]:
    """Yield warnings if the normalisation or pooling may differ from the published one."""
    if network.normalisation:
        return
    if name := find_preset_name(network):
        yield (
            f"{network.weights} runs as its {CONFIG_FILE} states, which may not be its published "
            f"normalisation, pooling and tile size; the encoder {name} has those"
        )
    directory = network.find_local_directory()
    if (
        directory
        and (directory / CONFIG_FILE).is_file()
        and get_layout(read_config(directory / CONFIG_FILE)) == "transformers"
        and not (directory / PREPROCESSOR_FILE).is_file()
    ):
        yield f"{directory} has no {PREPROCESSOR_FILE}, so ImageNet's normalisation is assumed"
