"""Encoders by name."""

import re
from functools import reduce
from pathlib import Path

from slidekin.core.errors import NotFoundError, SlidekinError
from slidekin.core.protocols import Encoder, FeatureTransformer
from slidekin.core.registry import Registry, RegistryEntry
from slidekin.core.types import FeatureSet, StrPath
from slidekin.encoders import callables, handcrafted, neurons, volumes, words
from slidekin.encoders.networks import OPTION_PATTERN, POOLING_BY_OPTION, Network
from slidekin.encoders.presets import PRESETS, find_preset_name

DEFAULT_ENCODERS = {"slide": "texture", "radiology": "densenet121", "neuron": "morphometry"}
"""By the ``kind`` of a new archive's sources."""
DEFAULT_ENCODER = DEFAULT_ENCODERS["slide"]
_NETWORKS_MODULE = "slidekin.encoders.networks"

ENCODERS = Registry(
    "encoder",
    RegistryEntry(
        "texture",
        "Statistics of DenseNet-121's early layers; the default, and the fastest network",
        f"{_NETWORKS_MODULE}:TEXTURE",
    ),
    RegistryEntry(
        "densenet121", "ImageNet DenseNet-121, 1024 values", f"{_NETWORKS_MODULE}:DENSENET121"
    ),
    RegistryEntry(
        "inception_v3", "ImageNet Inception V3, 2048 values", f"{_NETWORKS_MODULE}:INCEPTION_V3"
    ),
    RegistryEntry("vgg16", "ImageNet VGG16, 512 values", f"{_NETWORKS_MODULE}:VGG16"),
    *handcrafted.METHODS,
    *words.METHODS,
    *volumes.METHODS,
    *neurons.METHODS,
)
NAME_PATTERNS = {
    **{name: preset.summary for name, preset in PRESETS.items()},
    "timm:NAME": "Any timm model, or timm:hf-hub:OWNER/NAME, with its own normalisation",
    "hf:OWNER/NAME": "An image model on the Hugging Face hub, for transformers or for timm",
    "FOLDER": "A directory made by `train`, or that of a timm or transformers model",
    "NAME@SIZE": "A network at another input size, in pixels",
    "NAME@POOLING": f"A network with another pooling: {', '.join(POOLING_BY_OPTION)}",
    "NAME@int8": "A network in 8-bit integers on the CPU: faster, and slightly less accurate",
    "NAME+NAME": "The features of several encoders, scaled and concatenated",
}
_METRIC_BY_POOLING = {"texture": "centred", "average": "l1"}

type EncoderSpec = StrPath | callables.TileFunction


def describe_encoder(encoder: EncoderSpec, metric: str | None = None) -> FeatureSet:
    """Return the feature set of ``encoder`` without loading it. A callable is registered."""
    name = locator = callables.register_callable(encoder) if callable(encoder) else str(encoder)
    if parts := _describe_parts(name):
        from slidekin.encoders.joined import FeatureConcatenator

        joined = FeatureConcatenator(parts)
        name = "+".join(part.name for part in parts)
        return FeatureSet(name, "+".join(joined.input_names), metric or joined.metric)
    if _has_encoder_class(name):
        native_metric = ENCODERS.load(name).metric
        if "local" in (native_metric, metric) and metric not in (native_metric, None):
            raise SlidekinError(f"the features of {name} cannot be compared by the metric {metric}")
        return FeatureSet(name, locator, metric or native_metric)
    if name.startswith(callables.LOCATOR_PREFIX):
        return FeatureSet(name.removeprefix(callables.LOCATOR_PREFIX), locator, metric or "cosine")
    if _is_directory_name(name):
        path, options = _split_options(name)
        directory = Path(path).expanduser().resolve()
        if not directory.is_dir():
            raise NotFoundError.from_unknown_name("encoder", name, [*ENCODERS, *NAME_PATTERNS])
        name, locator = ("@".join([base, *options]) for base in (directory.name, str(directory)))
    native_metric = _METRIC_BY_POOLING.get(parse_network(locator).pooling, "cosine")
    return FeatureSet(name, locator, metric or native_metric)


def get_expected_tile_um(locator: str) -> float | None:
    """Return the tile size of the first preset in ``locator``, or None if it has none."""
    for part in locator.split("+"):
        if name := _get_preset_name(part.partition("@")[0]):
            return PRESETS[name].tile_um
    return None


def load_encoder(locator: str, device: str = "cpu") -> Encoder:
    """Load the encoder of ``locator``, which is a feature set's ``encoder``, on ``device``."""
    if load_transformer(locator):
        raise SlidekinError(
            f"{locator} must be fitted on an archive's tiles, so it cannot be used here"
        )
    if _has_encoder_class(locator):
        return ENCODERS.load(locator)()
    if locator.startswith(callables.LOCATOR_PREFIX):
        return callables.get_callable(locator)
    from slidekin.encoders.backends import load_network

    return load_network(parse_network(locator), device)


def load_transformer(locator: str) -> FeatureTransformer | None:
    """Return the transformer that ``locator`` names, or None if it names an encoder."""
    if parts := _describe_parts(locator):
        from slidekin.encoders.joined import FeatureConcatenator

        return FeatureConcatenator(parts)
    if _has_encoder_class(locator) and hasattr(method := ENCODERS.load(locator), "transform"):
        return method()
    return None


def get_trainable_network(encoder: StrPath) -> Network:
    """Return the network of ``encoder``, or raise if it cannot be fine-tuned."""
    locator = str(describe_encoder(encoder).encoder)
    if (
        _describe_parts(locator)
        or _has_encoder_class(locator)
        or locator.startswith(callables.LOCATOR_PREFIX)
    ):
        raise SlidekinError(f"{encoder} is not a network")
    network = parse_network(locator)
    if network.normalisation or locator.startswith("hf:"):
        raise SlidekinError(f"{encoder} cannot be fine-tuned; choose a built-in or timm: network")
    return network


def parse_network(locator: str) -> Network:
    """Return the network of a name or an absolute path, with each "@" option applied."""
    if _is_directory_name(locator):
        path, options = _split_options(locator)
        return reduce(Network.apply_option, options, Network(path))
    name, *options = locator.split("@")
    if name in ENCODERS:
        network: Network = ENCODERS.load(name)
    elif preset_name := _get_preset_name(name):
        network = PRESETS[preset_name].network
    else:
        model = re.sub("^(timm:(hf[-_]hub:)?|hf:)", "", name)
        repository = model if "/" in model or name.startswith("hf:") else f"timm/{model}"
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository):
            raise SlidekinError(f"{name}: a model on the hub is named like hf:OWNER/NAME")
        network = Network(repository)
    return reduce(Network.apply_option, options, network)


def _get_preset_name(name: str) -> str | None:
    """Return the preset that ``name`` selects, directly or as ``hf:`` and its repository."""
    if name.startswith("hf:"):
        return find_preset_name(Network(name.removeprefix("hf:")))
    return name if name in PRESETS else None


def _split_options(locator: str) -> tuple[str, list[str]]:
    """Return a directory's path, which may itself contain "@", and the options after it."""
    match = re.search(f"(@({OPTION_PATTERN}))+$", locator)
    if match is None or Path(locator).expanduser().is_dir():
        return locator, []
    return locator[: match.start()], match[0].split("@")[1:]


def _describe_parts(name: str) -> list[FeatureSet]:
    """Return the parts of a name such as "a+b", or an empty list for any other."""
    if "+" not in name.strip("+") or Path(name).expanduser().is_dir():
        return []
    return [describe_encoder(part) for part in name.split("+") if part]


def _has_encoder_class(name: str) -> bool:
    """Return whether ``name`` is registered with a class, and not with a ``Network``."""
    if (base := name.partition("@")[0]) not in ENCODERS or _NETWORKS_MODULE in ENCODERS[
        base
    ].target:
        return False
    if base != name:
        raise SlidekinError(f"{name}: only a network takes options after @")
    return True


def _is_directory_name(name: str) -> bool:
    base = name.partition("@")[0]
    return base not in ENCODERS and base not in PRESETS and not name.startswith(("timm:", "hf:"))
