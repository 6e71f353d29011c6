"""Load feature pipelines, and check that features are compatible with the stored ones."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from slidekin.core.errors import InputWarning, SlidekinError
from slidekin.core.protocols import Encoder
from slidekin.core.types import Arrays, Features, FeatureSet
from slidekin.encoders.callables import matches_fingerprint
from slidekin.encoders.feature_pipeline import EncoderOutputs, FeaturePipeline
from slidekin.encoders.registry import get_expected_tile_um
from slidekin.store.arrays import StoredArray
from slidekin.store.records import Settings, get_feature_array_name
from slidekin.store.snapshot import Layout

MAX_COLUMNS = 32_768
"""Beyond this, sums over 8-bit codes could overflow 32 bits."""
QUERY_ENCODER_KEY = "query_encoder"
"""In the recipe of imported features, the locator and recipe of the encoder that matches them."""
_MAX_MAGNITUDE = 1e15
_BACKENDS = "numpy", "openvino", "torch"


def load_stored_pipeline(layout: Layout, feature_set: FeatureSet, device: str) -> FeaturePipeline:
    """Load the pipeline of ``feature_set`` with the fitted state that ``layout`` stores."""
    state = {name: array.load() for name, array in layout.states.get(feature_set.name, {}).items()}
    return load_matching_pipeline(feature_set, state, device)


def check_has_encoder(feature_set: FeatureSet) -> None:
    """Raise ``SlidekinError`` if ``feature_set`` is precomputed, and so has no encoder."""
    if feature_set.encoder is None:
        raise SlidekinError(
            f"the features {feature_set.name!r} were made elsewhere, so no image can be encoded "
            "to match them; use a stored source or a vector, or for an image as the query, "
            "give `import` their --encoder"
        )


def load_matching_pipeline(feature_set: FeatureSet, state: Arrays, device: str) -> FeaturePipeline:
    """Load the pipeline of ``feature_set`` on ``device``, with the fitted ``state``.

    Raise ``SlidekinError`` if its recipe differs from the stored recipe.
    """
    if entry := (feature_set.recipe or {}).get(QUERY_ENCODER_KEY):
        feature_set = replace(feature_set, encoder=entry["locator"], recipe=entry["recipe"])
    check_has_encoder(feature_set)
    pipeline = replace(FeaturePipeline.load(str(feature_set.encoder), device), state=state)
    stored, recipe = json.loads(json.dumps([feature_set.recipe or {}, pipeline.recipe]))
    if keys := _list_differing_keys(stored, recipe):
        raise SlidekinError(
            f"the encoder {feature_set.encoder} differs in {', '.join(keys)} from the one that "
            "encoded this archive; restore those weights, or create a new archive"
        )
    return pipeline


def _list_differing_keys(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Return the keys of the recipe ``stored`` that have another value in ``current``."""

    def matches(key: str) -> bool:
        if key == "fingerprint" and key in current:
            return matches_fingerprint(stored[key], current[key])
        if key == "parts" and len(stored[key]) == len(current.get(key, ())):
            return not any(map(_list_differing_keys, stored[key], current[key], strict=True))
        return bool(stored[key] == current.get(key))

    return [key for key in stored if not matches(key)]


def collect_encoders(pipelines: Mapping[str, FeaturePipeline]) -> dict[str, Encoder]:
    """Return the distinct encoders of ``pipelines``, by locator."""
    return {
        name: encoder
        for pipeline in pipelines.values()
        for name, encoder in pipeline.encoders.items()
    }


def get_backends(pipelines: Mapping[str, FeaturePipeline]) -> dict[str, str]:
    """Return each feature set's backend. Of several, it is the last in ``_BACKENDS``."""
    return {
        name: max((encoder.backend for encoder in pipeline.encoders.values()), key=_BACKENDS.index)
        for name, pipeline in pipelines.items()
    }


def list_encoder_warnings(pipelines: Mapping[str, FeaturePipeline]) -> list[InputWarning]:
    """Return the encoders' warnings, each with the encoder's locator as its ``path``."""
    return [
        InputWarning(locator, message)
        for locator, encoder in collect_encoders(pipelines).items()
        for message in encoder.warnings
    ]


def list_tile_size_warnings(settings: Settings) -> list[InputWarning]:
    """Return a warning for each preset that expects another tile size than the archive's."""
    tiling = settings.tiling
    size = f"{tiling.tile_um:g} µm" if tiling.tile_um else f"{tiling.tile_px} px"
    return [
        InputWarning(
            feature_set.encoder,
            f"it expects tiles of {expected_um:g} µm, and this archive's are {size}",
        )
        for feature_set in settings.feature_sets
        if feature_set.encoder and (expected_um := get_expected_tile_um(feature_set.encoder))
        if expected_um != tiling.tile_um
    ]


def fit_pipelines(
    pipelines: Mapping[str, FeaturePipeline], batches: Sequence[EncoderOutputs]
) -> dict[str, FeaturePipeline]:
    """Return ``pipelines`` fitted on the concatenation of ``batches``."""
    sample = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    return {name: pipeline.fit(sample) for name, pipeline in pipelines.items()}


def finalize_feature_sets(
    feature_sets: Sequence[FeatureSet],
    pipelines: Mapping[str, FeaturePipeline],
    arrays: Mapping[str, StoredArray],
) -> tuple[FeatureSet, ...]:
    """Return the sets with ``columns`` from ``arrays`` and ``recipe`` from ``pipelines``."""
    return tuple(
        replace(
            feature_set,
            columns=arrays[get_feature_array_name(feature_set.name)].shape[1],
            recipe=pipelines[feature_set.name].recipe,
        )
        for feature_set in feature_sets
    )


def validate_features(feature_set: FeatureSet, values: ArrayLike) -> Features:
    """Return ``values`` as an (n, d) matrix, checked against the metric and width of the set.

    A vector becomes one row. The dtype is uint8 under the Hamming metric, and otherwise float32.
    """
    try:
        features = np.atleast_2d(values)
    except ValueError:
        raise SlidekinError("every row of features must have as many values as the first") from None
    if features.ndim != 2 or not 0 < features.shape[1] <= MAX_COLUMNS:
        raise SlidekinError(
            f"features must be shaped (rows, 1 to {MAX_COLUMNS} values), not {features.shape}"
        )
    if feature_set.columns not in (None, features.shape[1]):
        raise SlidekinError(
            f"this archive's features have {feature_set.columns} values, not {features.shape[1]}"
        )
    if feature_set.metric == "hamming":
        if features.dtype != np.uint8:
            raise SlidekinError(
                f"Hamming codes must be uint8, as from numpy.packbits, not {features.dtype}"
            )
        return features
    if features.dtype.kind not in "fiub":
        raise SlidekinError(f"features must be numbers, not {features.dtype}")
    if (
        features.size
        and not -_MAX_MAGNITUDE < float(features.min()) <= float(features.max()) < _MAX_MAGNITUDE
    ):
        raise SlidekinError(f"features must be finite, and smaller than {_MAX_MAGNITUDE:g}")
    return features.astype(np.float32, copy=False)
