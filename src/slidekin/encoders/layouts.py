"""Recognising a model's layout from its ``config.json``, before any weights are read."""

import json
import os
from pathlib import Path
from typing import Any, Literal

from slidekin.core.errors import SlidekinError
from slidekin.core.extras import require_extra
from slidekin.encoders.networks import Network

CONFIG_FILE, PREPROCESSOR_FILE = "config.json", "preprocessor_config.json"
_TRUST_VARIABLE = "SLIDEKIN_TRUST_REMOTE_CODE"

type Layout = Literal["slidekin", "timm", "transformers"]
_LAYOUT_BY_KEY: dict[str, Layout] = {
    "slidekin_format": "slidekin",
    "architecture": "timm",
    "model_type": "transformers",
}


def read_config(file: Path) -> dict[str, Any]:
    """Return the content of the ``config.json`` in the directory of ``file``."""
    path = file.with_name(CONFIG_FILE)
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise SlidekinError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(config, dict):
        raise SlidekinError(f"{path} does not hold a JSON object")
    return config


def get_layout(config: dict[str, Any]) -> Layout | None:
    return next((layout for key, layout in _LAYOUT_BY_KEY.items() if key in config), None)


def check_layout(network: Network, config: dict[str, Any]) -> None:
    """Raise unless ``config`` is that of an image model that may be loaded."""
    layout = get_layout(config)
    if layout is None:
        raise SlidekinError(
            f"{network.weights} is in neither timm's layout nor that of transformers: it needs a "
            f"{CONFIG_FILE} with the key architecture or model_type. In Python, any model can be "
            "passed as a callable"
        )
    if layout != "transformers":
        return
    require_extra("torch", network.weights, "transformers")
    if not uses_remote_code(network, config):
        from slidekin.encoders.transformers_model import check_model_type

        check_model_type(network, config)
    elif not _is_trusted(network):
        raise SlidekinError(
            f"{network.weights} is defined by Python code of its own, which slidekin runs only on "
            f"request. Review that code, and then set {_TRUST_VARIABLE}={network.weights}"
        )


def uses_remote_code(network: Network, config: dict[str, Any]) -> bool:
    """A ``model_type`` that transformers knows is no substitute: the code may differ from it."""
    return "auto_map" in config and "model_type" not in dict(network.model_args)


def _is_trusted(network: Network) -> bool:
    """Consent comes from the environment, so that opening another's archive cannot give it."""
    names = [name.strip() for name in os.environ.get(_TRUST_VARIABLE, "").split(",") if name]
    return any(network.weights in (name, str(Path(name).expanduser().resolve())) for name in names)
