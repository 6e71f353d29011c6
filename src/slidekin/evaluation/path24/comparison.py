"""The study of section 4.1: 28 training sets, each searched with each network."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from slidekin.core.errors import SlidekinError
from slidekin.core.types import Progress, StrPath, ignore_progress
from slidekin.encoders.registry import load_encoder
from slidekin.evaluation.features import Patch, encode_patches
from slidekin.evaluation.path24 import report
from slidekin.evaluation.path24.extraction import CONFIGURATIONS, Configuration, Thumbnail
from slidekin.evaluation.path24.output_directory import check_empty_directory, stage_directory
from slidekin.evaluation.path24.results import Study
from slidekin.evaluation.path24.retrieval import (
    METHODS,
    NETWORKS,
    LabelledFeatures,
    Retriever,
    resolve_locators,
    scale_progress,
)
from slidekin.evaluation.path24.scans import Scan, read_scans
from slidekin.readers.slide import Slide


@dataclass(frozen=True, slots=True)
class StudyPlan:
    """The distinct patches of a study. ``masks`` selects each configuration's ``training`` set."""

    training: list[Patch]
    test: list[Patch]
    masks: dict[Configuration, NDArray[np.bool_]]
    segmentations: list[report.SegmentationFigure]


def plan_study(scans: Sequence[Scan], progress: Progress = ignore_progress) -> StudyPlan:
    """Segment each slide once per segmenter, and select the patches of every configuration."""
    training: list[Patch] = []
    masks: dict[Configuration, list[bool]] = {configuration: [] for configuration in CONFIGURATIONS}
    segmentations = []
    for scan_index, scan in enumerate(scans):
        progress(scan.path.name, scan_index / len(scans))
        with Slide.open(scan.path) as slide:
            thumbnail = Thumbnail(slide, scan)
        selections = [set(regions) for regions in thumbnail.select_regions(*CONFIGURATIONS)]
        union = sorted(set().union(*selections), key=lambda region: (region.y, region.x))
        training += map(scan.create_training_patch, union)
        for configuration, selection in zip(CONFIGURATIONS, selections, strict=True):
            masks[configuration] += [region in selection for region in union]
        if scan_index < report.MAX_SEGMENTATION_FIGURES:
            segmentations.append(report.draw_segmentation(scan, thumbnail))
    if not training:
        raise SlidekinError("no slide has a patch of at least 30% tissue outside the test boxes")
    test = [Patch(scan.path, region) for scan in scans for region in scan.tests]
    mask_arrays = {configuration: np.array(mask) for configuration, mask in masks.items()}
    return StudyPlan(training, test, mask_arrays, segmentations)


def study(
    table: StrPath,
    output: StrPath,
    *,
    networks: Sequence[str] = NETWORKS,
    input_size: str | int = "own",
    mpp: float | None = None,
    artefacts: StrPath | None = None,
    device: str = "cpu",
    progress: Progress = ignore_progress,
) -> Study:
    """Run the 28 configurations on the slides of ``table``, and write a report to ``output``.

    ``output`` must be a new or empty directory. ``input_size`` is ``"own"``, for each network's
    native size, or 1000. Features are cached, so an interrupted study resumes.
    """
    output_directory, locators = Path(output).expanduser(), resolve_locators(networks, input_size)
    check_empty_directory(output_directory)
    scans, stage_count = read_scans(table, mpp, artefacts), len(locators) + 1
    plan = plan_study(scans, scale_progress(progress, "segmenting", 0, stage_count))
    patches = plan.training + plan.test
    scan_indices = {scan.path: index for index, scan in enumerate(scans)}
    labels = np.array([scan_indices[patch.path] for patch in patches])
    accuracy, input_px = {}, {}
    examples: list[report.QueryExample] = []
    for stage_index, (network, locator) in enumerate(locators.items(), 1):
        encoder = load_encoder(locator, device)
        stage_progress = scale_progress(progress, network, stage_index, stage_count)
        features = encode_patches(patches, encoder, stage_progress)
        input_px[network] = encoder.size_px
        training, test = LabelledFeatures(features, labels).split_rows(len(plan.training))
        for method in METHODS:
            retriever = Retriever(method, training, test)
            for configuration, mask in plan.masks.items():
                accuracy[network, method, configuration] = retriever.measure_accuracy(mask)
            if stage_index == 1 and method == "features":
                mask = plan.masks[Configuration()]
                neighbours = retriever.find_neighbours(report.EXAMPLE_HIT_COUNT, mask)
                examples = report.draw_examples(plan.test, plan.training, neighbours)
    result = Study(
        report=output_directory / report.REPORT_NAME,
        slides=len(scans),
        queries=len(plan.test),
        resized=sum(scan.resized_count for scan in scans),
        distinct=len(plan.training),
        input_px=input_px,
        patches={configuration: int(mask.sum()) for configuration, mask in plan.masks.items()},
        accuracy=accuracy,
    )
    with stage_directory(output_directory) as staging_directory:
        report.write_report(staging_directory, result, plan.segmentations, examples)
    return result
