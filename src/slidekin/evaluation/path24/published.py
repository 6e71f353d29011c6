"""Scoring of the published datasets, for comparison with the paper's results."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from slidekin.core.errors import ReadError, SlidekinError
from slidekin.core.types import Progress, StrPath, ignore_progress
from slidekin.encoders.registry import load_encoder
from slidekin.evaluation.accuracy import Accuracy
from slidekin.evaluation.features import Patch, encode_patches
from slidekin.evaluation.path24.retrieval import (
    METHODS,
    NETWORKS,
    LabelledFeatures,
    Retriever,
    resolve_locators,
    scale_progress,
)
from slidekin.readers.discovery import discover_images

PAPER = {
    ("densenet121", "features"): Accuracy(0.9592, 0.9551, 0.9162),
    ("densenet121", "barcodes"): Accuracy(0.9343, 0.9237, 0.8630),
    ("inception_v3", "features"): Accuracy(0.9245, 0.9140, 0.8450),
    ("inception_v3", "barcodes"): Accuracy(0.9117, 0.8975, 0.8183),
    ("vgg16", "features"): Accuracy(0.9200, 0.9086, 0.8359),
    ("vgg16", "barcodes"): Accuracy(0.8657, 0.8521, 0.7376),
}
"""Table 3 of Shafiei et al. (2021), on Path24C."""
_PAPER_TRAINING_COUNT, _PAPER_TEST_COUNT = 22_591, 1_325


@dataclass(frozen=True, slots=True)
class MethodScore:
    """The measured accuracy, ``ours``, and the paper's on Path24C if it reports this network."""

    network: str
    method: str
    ours: Accuracy
    paper: Accuracy | None


@dataclass(frozen=True, slots=True)
class Path24Scores:
    """The result of ``score``.

    ``training`` and ``queries`` are patch counts. ``notes`` describe how the data differs from
    the paper's.
    """

    training: int
    queries: int
    scores: list[MethodScore]
    notes: list[str]


def score(
    data: StrPath,
    test: StrPath | None = None,
    *,
    networks: Sequence[str] = NETWORKS,
    input_size: str | int = "own",
    device: str = "cpu",
    progress: Progress = ignore_progress,
) -> Path24Scores:
    """Score a dataset in the layout of Path24C, or the HDF5 file of the greyscale Path24.

    ``data`` is the HDF5 file, or the training directory if ``test`` is provided, or a directory
    that contains one training and one test directory.
    """
    path, locators = Path(data).expanduser(), resolve_locators(networks, input_size)
    if not path.exists():
        raise ReadError(path, "there is no such file or directory")
    is_greyscale = test is None and path.is_file()
    if is_greyscale:
        from slidekin.evaluation.path24.hdf5 import encode_hdf5

        encoders = {name: load_encoder(locator, device) for name, locator in locators.items()}
        encoded = iter(encode_hdf5(path, encoders, progress).items())
    else:
        directories = (path, Path(test).expanduser()) if test else _find_split_directories(path)
        encoded = _encode_directories(*directories, locators, device, progress)
    scores = []
    for network, (training, queries) in encoded:
        for method in METHODS:
            accuracy = Retriever(method, training, queries).measure_accuracy()
            scores.append(MethodScore(network, method, accuracy, PAPER.get((network, method))))
    notes = list(_describe_differences(training, queries, is_greyscale))
    return Path24Scores(len(training.labels), len(queries.labels), scores, notes)


def find_labelled_images(directory: Path) -> dict[Path, int]:
    """Return each image under ``directory`` with the N of its nearest parent named ``sN``."""
    if not directory.is_dir():
        raise ReadError(directory, "it is not a directory")
    discovery, root = discover_images([directory]), directory.resolve()
    if discovery.failures:
        raise SlidekinError(discovery.failures[0].error)
    labels_by_path = {}
    for path, candidate in discovery.candidates.items():
        parents = (
            parent for parent in candidate.discovered_path.parents if parent not in root.parents
        )
        names = [parent.name for parent in parents if re.fullmatch(r"[sS]\d{1,9}", parent.name)]
        if not names:
            raise ReadError(path, "it is not in a directory named for its slide, such as s0")
        labels_by_path[path] = int(names[0][1:])
    if not labels_by_path:
        raise ReadError(directory, "it contains no images; extract any zip files first")
    return labels_by_path


def _find_split_directories(directory: Path) -> tuple[Path, Path]:
    """Return the training and test subdirectories of ``directory``."""
    children = [child for child in directory.glob("[!.]*") if child.is_dir()]
    training, test = (
        [child for child in children if word in child.name.lower()] for word in ("train", "test")
    )
    if len(training) != 1 or len(test) != 1:
        raise ReadError(
            directory,
            f"expected one training and one test directory, found {len(training)} and "
            f"{len(test)}; pass the two paths separately",
        )
    return training[0], test[0]


def _encode_directories(
    training_directory: Path,
    test_directory: Path,
    locators: Mapping[str, str],
    device: str,
    progress: Progress,
) -> Iterator[tuple[str, tuple[LabelledFeatures, LabelledFeatures]]]:
    """Yield each network's name with its training and test features."""
    training, test = find_labelled_images(training_directory), find_labelled_images(test_directory)
    if shared_paths := training.keys() & test.keys():
        raise ReadError(min(shared_paths), "it is both a training and a test patch")
    patches = [Patch(path) for path in (*training, *test)]
    labels = np.array([*training.values(), *test.values()])
    for stage_index, (network, locator) in enumerate(locators.items()):
        stage_progress = scale_progress(progress, network, stage_index, len(locators))
        features = encode_patches(patches, load_encoder(locator, device), stage_progress)
        yield network, LabelledFeatures(features, labels).split_rows(len(training))


def _describe_differences(
    training: LabelledFeatures, test: LabelledFeatures, is_greyscale: bool
) -> Iterator[str]:
    if is_greyscale:
        yield (
            "The paper's results are for colour. On the greyscale data it quotes eta_p of 66.11% "
            "for local binary patterns, and 74.87% for a fine-tuned Inception V3."
        )
    if (len(training.labels), len(test.labels)) != (_PAPER_TRAINING_COUNT, _PAPER_TEST_COUNT):
        yield (
            f"The paper's results are for {_PAPER_TRAINING_COUNT:,} training and "
            f"{_PAPER_TEST_COUNT:,} test patches, so they do not apply to this dataset."
        )
    if missing_labels := np.setdiff1d(test.labels, training.labels).tolist():
        names = ", ".join(f"s{label}" for label in missing_labels)
        yield f"No training patch is from {names}, whose test patches all count as misses."
