"""What every registered encoder must do, whatever its method."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from golden import sample_inputs
from slidekin import Slide
from slidekin.archive.extraction import get_extractor
from slidekin.core.types import METRICS
from slidekin.encoders.feature_pipeline import FeaturePipeline
from slidekin.encoders.registry import ENCODERS, describe_encoder

TILE_COUNT = 3
INPUT_SUFFIXES = {"riesz3d": "nii", "glcm3d": "nii", "morphometry": "swc"}


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    for seed in range(TILE_COUNT):
        pixels = sample_inputs.generate_stained_pixels(128, 128, seed)
        sample_inputs.write_image(directory / f"{seed}.png", pixels)
        sample_inputs.write_volume(directory / f"{seed}.nii", seed)
        sample_inputs.write_neuron(directory / f"{seed}.swc", seed)
    return directory


@pytest.fixture(scope="module", params=[*ENCODERS, "lbp+colour_moments"])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def tiles(name, input_directory):
    """Read-only input batches, by the name of each encoder that the feature set needs."""
    batches = {}
    for locator, encoder in FeaturePipeline.load(name).encoders.items():
        arrays = []
        for path in sorted(input_directory.glob(f"*.{INPUT_SUFFIXES.get(name, 'png')}")):
            with Slide.open(path) as slide:
                region = slide.bounds._replace(height=slide.slice_height)
                arrays.append(get_extractor(encoder)(slide, region, slide.width))
        batches[locator] = np.stack(arrays)
        batches[locator].flags.writeable = False
    return batches


def encode_tiles(pipeline, tiles, rows=slice(None)):
    return {key: encoder.encode(tiles[key][rows]) for key, encoder in pipeline.encoders.items()}


def fit_pipeline(name, tiles):
    pipeline = FeaturePipeline.load(name)
    return pipeline.fit(encode_tiles(pipeline, tiles))


def compute_features(pipeline, tiles, rows=slice(None)):
    return pipeline.compute_features(encode_tiles(pipeline, tiles, rows))


@pytest.fixture(scope="module")
def pipeline(name, tiles):
    return fit_pipeline(name, tiles)


@pytest.fixture(scope="module")
def features(pipeline, tiles):
    return compute_features(pipeline, tiles)


def test_features_are_one_finite_distinct_row_per_tile(name, features):
    metric = describe_encoder(name).metric
    assert metric in METRICS
    assert features.dtype == (np.uint8 if metric == "local" else np.float32)
    assert features.ndim == 2
    assert len(features) == len(np.unique(features, axis=0)) == TILE_COUNT
    assert np.isfinite(features).all()


def test_new_instance_gives_identical_features(name, tiles, features):
    np.testing.assert_array_equal(compute_features(fit_pipeline(name, tiles), tiles), features)


def test_features_are_independent_of_batch_and_thread(pipeline, tiles, features):
    with ThreadPoolExecutor(TILE_COUNT) as pool:
        rows = pool.map(lambda row: compute_features(pipeline, tiles, [row]), range(TILE_COUNT))
    np.testing.assert_allclose(np.concatenate(list(rows)), features, rtol=1e-5, atol=1e-6)


def test_recipe_survives_json_round_trip(pipeline):
    assert pipeline.recipe
    assert json.loads(json.dumps(pipeline.recipe, allow_nan=False)) == pipeline.recipe


def test_encoders_report_backend_and_no_warning(pipeline):
    for encoder in pipeline.encoders.values():
        assert encoder.backend in ("openvino", "numpy")
        assert encoder.warnings == ()
