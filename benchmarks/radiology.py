"""Body part retrieval on vqa-rad, candidate radiology encoders, and speed on volumes.

python benchmarks/radiology.py [choice] [accuracy] [speed]
"""

import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel
import numpy as np
import pydicom
from PIL import Image
from scipy.stats import binomtest

import slidekin
from common import DATA_DIRECTORY, WORK_DIRECTORY, measure_seconds, print_table, run_parts
from slidekin.encoders.registry import DEFAULT_ENCODERS
from slidekin.evaluation.scoring import Scores
from slidekin.readers.table import read_table

VQA, CHEST = DATA_DIRECTORY / "vqa-rad/labels.csv", DATA_DIRECTORY / "chest-xray-notes/labels.csv"
CANDIDATES = "densenet121", "texture", "gist", "hog"
SERIES_SLICES = 200


def compute_pixel_features(paths: Sequence[Path]) -> np.ndarray:
    """Return the baseline: mean-centred 16×16 thumbnails, whose cosine is their correlation."""
    thumbnails = [
        Image.open(path).convert("L").resize((16, 16), Image.Resampling.BOX) for path in paths
    ]
    rows = np.array(thumbnails, np.float32).reshape(len(paths), -1)
    return rows - rows.mean(axis=1, keepdims=True)


def format_top_1(scores: Scores) -> str:
    """Format top-1 with Wilson's interval, which unlike a bootstrap is not degenerate at 100%."""
    correct_count, query_count = int((scores.first_relevant == 1).sum()), len(scores.first_relevant)
    low, high = binomtest(correct_count, query_count).proportion_ci(method="wilson")
    return f"{correct_count / query_count:.1%} of {query_count} ({low:.1%} to {high:.1%})"


def benchmark_candidates() -> None:
    """Score ``CANDIDATES`` on rows that are not vqa-rad's queries."""
    rows = []
    for encoder in CANDIDATES:
        body_part = slidekin.evaluate(VQA, encoder=encoder, leave_out="group", where="split=index")
        view = slidekin.evaluate(CHEST, encoder=encoder, leave_out="group", target="view")
        rows.append(
            [
                encoder,
                *(
                    f"{scores[metric]:.1%}"
                    for scores in (body_part, view)
                    for metric in ("eta_p", "map")
                ),
            ]
        )
    print_table(["Encoder", "Body part, top-1", "mAP", "Chest view, top-1", "mAP"], rows)


def benchmark_accuracy() -> None:
    table = read_table(VQA).rows
    pixels = compute_pixel_features([VQA.parent / row["path"] for row in table])
    labels, split, groups = ([row[name] for row in table] for name in ("label", "split", "group"))
    baseline_scores = [
        slidekin.score_features(pixels, labels, metric="cosine", **protocol)
        for protocol in ({"split": split}, {"groups": groups})
    ]
    default_scores = [slidekin.evaluate(VQA, leave_out=column) for column in (None, "group")]
    rows = [
        [DEFAULT_ENCODERS["radiology"], *map(format_top_1, default_scores)],
        ["Pixels", *map(format_top_1, baseline_scores)],
    ]
    print_table(["Method", "The given split", "Each image left out"], rows)


def create_long_series() -> Path:
    """Write real CT slices, repeated at 1 mm spacing, as a DICOM series and as a NIfTI file."""
    directory = WORK_DIRECTORY / "ct" / "series"
    if not (nifti_path := directory.parent / "ct.nii.gz").exists():
        directory.mkdir(parents=True, exist_ok=True)
        slices = list(
            map(pydicom.dcmread, sorted(DATA_DIRECTORY.glob("radiology-files/ct-head-series/*")))
        )
        files = [slices[index % len(slices)] for index in range(SERIES_SLICES)]
        for index, file in enumerate(files):
            file.ImagePositionPatient = [0, 0, index]
            file.save_as(directory / f"{index}.dcm")
        voxels = np.array([file.pixel_array for file in files]).T
        nibabel.save(nibabel.Nifti1Image(voxels, np.diag([-0.49, -0.49, 1, 1])), nifti_path)
    return directory


def benchmark_speed() -> None:
    directory = create_long_series()

    def build_row(path: Path, encoder: str) -> list[object]:
        with TemporaryDirectory() as archive_directory:
            archive = slidekin.Archive.create(archive_directory, encoder)
            started = time.perf_counter()
            tile_count = archive.add(path).tiles
            rate = tile_count / (time.perf_counter() - started)
            search_s = measure_seconds(
                lambda: archive.search(path, (128, 128, 256, 256), slice=100), 3
            )
        return [path.name, encoder, f"{rate:.0f}", f"{1000 * search_s:.0f}"]

    default = DEFAULT_ENCODERS["radiology"]
    jobs = [(directory, default), (directory.parent / "ct.nii.gz", default)]
    jobs += [(directory, "riesz3d"), (directory, "glcm3d")]
    header = ["Input", "Encoder", "Slices added a second", "A region searched, ms"]
    print_table(header, [build_row(*job) for job in jobs])


if __name__ == "__main__":
    run_parts(choice=benchmark_candidates, accuracy=benchmark_accuracy, speed=benchmark_speed)
