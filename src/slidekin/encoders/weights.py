"""Finding a network's weights on this machine, or downloading them once."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slidekin.core.errors import SlidekinError
from slidekin.core.system import disable_telemetry
from slidekin.encoders.layouts import (
    CONFIG_FILE,
    PREPROCESSOR_FILE,
    check_layout,
    get_layout,
    read_config,
)
from slidekin.encoders.networks import CHECKPOINT_FILE, WEIGHT_FILES, Network


def fetch_weights(network: Network) -> Path:
    """Return the path of the weights, downloaded if necessary, beside a valid ``config.json``."""
    disable_telemetry()
    directory = network.find_local_directory() or _fetch_from_hub(network)
    files = [directory / name for name in WEIGHT_FILES if (directory / name).is_file()]
    if not files and (directory / CHECKPOINT_FILE).is_file():
        raise SlidekinError(f"{directory}: its training is unfinished; the same command resumes it")
    if not files or not (directory / CONFIG_FILE).is_file():
        raise SlidekinError(
            f"{directory}: a directory of weights must hold {CONFIG_FILE} and "
            f"{' or '.join(WEIGHT_FILES)}. If it has moved, set SLIDEKIN_WEIGHTS to its new parent"
        )
    check_layout(network, read_config(files[0]))
    return files[0]


def make_recipe(network: Network, file: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the recipe of ``network`` for ``file``. ``config`` is a timm ``pretrained_cfg``."""
    with file.open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256").hexdigest()
    mean, std = network.normalisation or (config["mean"], config["std"])
    return {
        "architecture": config["architecture"],
        "weights_sha256": digest,
        "pooling": network.pooling,
        "size_px": network.size_px or config["input_size"][-1],
        "mean": list(mean),
        "std": list(std),
    } | ({"crop_px": network.crop_px} if network.crop_px else {})


def _add_default_tag(repository: str) -> str:
    """Return ``repository`` with timm's default tag: resnet18 becomes resnet18.a1_in1k."""
    owner, _, name = repository.partition("/")
    if owner != "timm" or "." in name:
        return repository
    import timm

    config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    if config is None or not config.hf_hub_id:
        raise SlidekinError(f"timm has no pretrained model {name!r}; see timm.list_pretrained()")
    return config.hf_hub_id


def _fetch_from_hub(network: Network) -> Path:
    """Return the model's directory in the hub cache. Weights are downloaded after the checks."""
    from huggingface_hub import try_to_load_from_cache

    repository = _add_default_tag(network.weights)

    def find_cached(name: str) -> Path | None:
        path = try_to_load_from_cache(repository, name)
        return Path(path) if isinstance(path, str) else None

    config_path = find_cached(CONFIG_FILE) if any(map(find_cached, WEIGHT_FILES)) else None
    has_weights = config_path is not None
    config_path = config_path or _download_file(repository, CONFIG_FILE)
    config = read_config(config_path) if config_path else {}
    check_layout(network, config)
    assert config_path is not None
    if get_layout(config) == "transformers" and not network.normalisation:
        revision = config_path.parent.name if has_weights else None
        if not (
            find_cached(PREPROCESSOR_FILE)
            or _download_file(repository, PREPROCESSOR_FILE, revision)
        ):
            raise SlidekinError(
                f"{repository} has no {PREPROCESSOR_FILE} to give its normalisation"
            )
    if not has_weights and not any(_download_file(repository, name) for name in WEIGHT_FILES):
        raise SlidekinError(f"{repository} has no {' or '.join(WEIGHT_FILES)}")
    return config_path.parent


def _download_file(repository: str, name: str, revision: str | None = None) -> Path | None:
    """Return the downloaded path, or None if ``repository`` has no such file."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import GatedRepoError, RemoteEntryNotFoundError

    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except RemoteEntryNotFoundError:
        return None
    except GatedRepoError as error:
        raise SlidekinError(
            f"the weights {repository} are gated: request access at "
            f"https://huggingface.co/{repository}, and then run `hf auth login`"
        ) from error
    except Exception as error:  # The client's errors share no base class with its transport's.
        model = repository.partition("/")[2]
        raise SlidekinError(
            f"the weights {repository} are not on this machine and could not be downloaded "
            f"({type(error).__name__}). Connect once (after `hf auth login`, if they are gated), "
            f"or run `hf download {repository} --local-dir weights/{model}` on another machine, "
            "copy the directory here, and set SLIDEKIN_WEIGHTS=weights"
        ) from error
