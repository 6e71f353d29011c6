"""Mass classification and segmentation on mias, with the query's patient excluded.

python benchmarks/mammograms.py [vote] [bright] [segmentation] [planted]
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from PIL import Image

import slidekin
from common import DATA_DIRECTORY, print_table, run_parts
from radiology import compute_pixel_features
from slidekin.applications.mammograms import add_regions, circle, classify, priors, regions, segment
from slidekin.applications.mammograms.breast import sample_breast_region
from slidekin.applications.mammograms.segmentation import project_outline, read_stored_mass
from slidekin.core.types import Region, Source
from slidekin.exchange.spreadsheet import write_csv
from slidekin.readers.table import read_table

MIAS = DATA_DIRECTORY / "mias"
MASSES = [f"abnormality={kind}" for kind in ("CIRC", "SPIC", "MISC", "NORM")]
ALL_BUT_CALCIFICATIONS = ["abnormality!=CALC"]
SAMPLE_COUNT = 5
METHODS = {
    "`convergence`": {"encoder": "convergence"},
    "`sift`, adaptive vocabulary tree": {"encoder": "sift", "weighting": "adaptive"},
    "`sift`, TF-IDF vocabulary tree": {"encoder": "sift"},
    "`densenet121`": {"encoder": "densenet121"},
    "`texture`": {"encoder": "texture"},
    "`hog`": {"encoder": "hog"},
}
type PatientScores = list[tuple[str, float]]
"""A patient and a score for each query."""


def format_interval(values: PatientScores, spec: str) -> str:
    """Format the mean, and its 95% interval from a bootstrap over patients."""
    patients = np.unique([patient for patient, _ in values], return_inverse=True)[1]
    sums, counts = np.bincount(patients, [value for _, value in values]), np.bincount(patients)
    resamples = np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))
    low, high = np.quantile(sums[resamples].sum(1) / counts[resamples].sum(1), [0.025, 0.975])
    return f"{sums.sum() / counts.sum():{spec}} ({low:{spec}} to {high:{spec}})"


@contextmanager
def create_archive(
    tables: Sequence[Path], where: Sequence[str], seed: int = 0
) -> Iterator[slidekin.Archive]:
    with TemporaryDirectory() as directory:
        assert not add_regions(directory, tables, where=where, seed=seed).failed
        yield slidekin.Archive.open(directory)


def get_location(source: Source) -> tuple[str, Region]:
    return source.metadata["film"], Region.from_values(source.metadata["region"].split(","))


def score_votes(archive: slidekin.Archive, methods: Mapping[str, dict]) -> dict[str, PatientScores]:
    """Score the weighted vote of ``classify``, and each other method's majority of five hits."""
    sources, table = archive.sources(), archive.path / "regions.csv"
    findings, patients = (
        [record.metadata[column] for record in sources] for column in ("finding", "group")
    )
    paths = [Path(str(source.path)) for source in sources]
    write_csv(table, ("path", "label", "group"), zip(paths, findings, patients, strict=True))
    scores = {
        name: slidekin.evaluate(table, leave_out="group", **options)
        for name, options in methods.items()
    }
    scores["Pixels (baseline)"] = slidekin.score_features(
        compute_pixel_features(paths), findings, groups=patients, metric="cosine"
    )
    verdicts = [classify(archive, *get_location(source), leave_out="group") for source in sources]
    is_correct = {
        "`mammograms classify`": np.array([item.finding for item in verdicts]) == findings
    }
    for name, method_scores in scores.items():
        labels = method_scores.task.labels
        is_correct[name] = (labels[method_scores.hits[:, :5]] == labels[:, None]).mean(axis=1) > 0.5
    return {name: list(zip(patients, item, strict=True)) for name, item in is_correct.items()}


def benchmark_vote() -> None:
    query_patients = {
        row["group"] for row in read_table(MIAS / "labels.csv").rows if row["split"] == "query"
    }
    columns = []
    for where in (MASSES, ALL_BUT_CALCIFICATIONS):
        pooled: dict[str, PatientScores] = defaultdict(list)
        for seed in range(SAMPLE_COUNT):
            with create_archive(
                [MIAS / "lesions.csv", MIAS / "labels.csv"], where, seed
            ) as archive:
                for name, values in score_votes(
                    archive, METHODS if where is MASSES else {}
                ).items():
                    pooled[name] += values
        columns.append(pooled)
    rows = [
        [
            name,
            format_interval(values, ".1%"),
            format_interval([value for value in values if value[0] in query_patients], ".1%"),
            format_interval(columns[1][name], ".1%") if name in columns[1] else "",
        ]
        for name, values in columns[0].items()
    ]
    print_table(["Method", "Masses", "Query patients alone", "With ARCH and ASYM"], rows)


def benchmark_bright_regions() -> None:
    """Use hard negatives: of 20 random normal regions, that of highest centre-surround contrast."""
    rng, radius = np.random.default_rng(0), regions.compute_radii(regions.CROP_PX)
    mammogram_rows = [
        row for row in read_table(MIAS / "labels.csv").rows if row["label"] == "normal"
    ]
    lesions = read_table(MIAS / "lesions.csv").rows
    sizes_px = [
        2 * lesion.parse_integer("radius")
        for lesion in lesions
        if f"abnormality={lesion['abnormality']}" in MASSES
    ]
    pooled: dict[str, PatientScores] = defaultdict(list)
    for _ in range(SAMPLE_COUNT):
        rows, order = [], iter(rng.permutation(len(mammogram_rows)))
        while len(rows) < len(sizes_px):
            row = mammogram_rows[next(order)]
            with regions.open_mammogram(MIAS / row["path"]) as mammogram:
                if all(
                    boxes := [
                        sample_breast_region(mammogram, sizes_px[len(rows)], rng) for _ in range(20)
                    ]
                ):
                    crops = np.array([regions.extract_crop(mammogram, box) for box in boxes])
                    contrasts = crops[:, radius < 0.7].mean(1) - crops[:, radius > 1].mean(1)
                    rows.append(
                        [mammogram.path, "normal", row["group"], *boxes[contrasts.argmax()]]
                    )
        with TemporaryDirectory() as directory:
            write_csv(
                table := Path(directory, "normal.csv"),
                ("path", "label", "group", *Region._fields),
                rows,
            )
            with create_archive([MIAS / "lesions.csv", table], MASSES) as archive:
                for name, values in score_votes(archive, {}).items():
                    pooled[name] += values
    rows = [[name, format_interval(values, ".1%")] for name, values in pooled.items()]
    print_table(["Method", "Against bright spots"], rows)


def report_dice(archive: slidekin.Archive, repeat_count: int) -> None:
    """Print Dice scores, with each region's centre and radius perturbed by up to a quarter."""
    rng, sources, dice = np.random.default_rng(0), archive.sources(), defaultdict(list)
    for source in sources * repeat_count:
        (path, true_region), patient = get_location(source), source.metadata["group"]
        radius = max(true_region[2:]) / 2
        centre = np.add(true_region[:2], np.divide(true_region[2:], 2)) + radius * rng.uniform(
            -0.25, 0.25, 2
        )
        perturbed_region = circle(*centre, radius * 1.25 ** rng.uniform(-1, 1))
        with regions.open_mammogram(path) as mammogram:
            crop = regions.extract_crop(mammogram, perturbed_region)
        others = [other.name for other in sources if other.metadata["group"] != patient]
        random_masses = [
            read_stored_mass(archive, name) for name in rng.choice(others, 10, replace=False)
        ]
        truth = project_outline(
            read_stored_mass(archive, source.name)[1], true_region, mammogram.bounds
        )
        masks = {
            "Graph cut with retrieved priors": segment(
                archive, path, perturbed_region, leave_out="group"
            ).mask,
            "The same cut with no priors": segment(archive, path, perturbed_region, 0).mask,
            "With priors from masses taken at random": project_outline(
                priors.compute_outline(crop, priors.learn_priors(crop, random_masses)),
                perturbed_region,
                mammogram.bounds,
            ),
            "The given circle, ignoring the image": project_outline(
                regions.create_ellipse_mask(perturbed_region), perturbed_region, mammogram.bounds
            ),
        }
        for name, mask in masks.items():
            dice[name].append((patient, 2 * (mask & truth).sum() / (mask.sum() + truth.sum())))
    reference_scores = next(iter(dice.values()))
    rows = []
    for name, values in dice.items():
        gains = [
            (patient_id, reference_score - score)
            for (patient_id, reference_score), (_, score) in zip(
                reference_scores, values, strict=True
            )
        ]
        rows.append(
            [
                name,
                format_interval(values, ".3f"),
                "" if values is reference_scores else format_interval(gains, "+.3f"),
            ]
        )
    print_table(["Method", "Dice", "First row minus this"], rows)


def benchmark_segmentation() -> None:
    with create_archive([MIAS / "lesions.csv"], MASSES) as archive:
        report_dice(archive, 3)


def insert_synthetic_mass(
    mammogram_path: Path, directory: Path, rng: np.random.Generator
) -> list[Path]:
    """Add a lobulated ellipsoid to a normal mammogram. Return the image and mask paths."""
    with regions.open_mammogram(mammogram_path) as mammogram:
        box = sample_breast_region(mammogram, round(rng.uniform(60, 160)), rng)
    assert box
    pixels = np.asarray(Image.open(mammogram_path), np.float32)
    y, x = np.indices(pixels.shape)
    position = (x - box.x + 1j * (y - box.y)) / (box.width / 2) - (1 + 1j)
    boundary_radius = 0.7 + sum(
        rng.uniform(0, 0.4 / harmonic) * np.cos(harmonic * np.angle(position) + rng.uniform(0, 7))
        for harmonic in range(2, 7)
    )
    thickness = np.sqrt((1 - np.abs(position / boundary_radius) ** 2).clip(0))
    composite = pixels + rng.uniform(15, 35) * cv2.GaussianBlur(thickness, (0, 0), 1.5)
    paths = [directory / f"{mammogram_path.stem}{suffix}.png" for suffix in ("", "-mask")]
    Image.fromarray(composite.clip(0, 255).astype(np.uint8)).save(paths[0], compress_level=1)
    Image.fromarray(thickness > 0).save(paths[1])
    return paths


def benchmark_synthetic_masses() -> None:
    """Segment synthetic masses, which have exact outlines, unlike those of mias."""
    rng, mammogram_rows = np.random.default_rng(0), read_table(MIAS / "labels.csv").rows
    normal = {
        row["group"]: MIAS / row["path"] for row in mammogram_rows if row["label"] == "normal"
    }
    with TemporaryDirectory() as directory:
        rows = [
            ["mass", patient_id, *insert_synthetic_mass(path, Path(directory), rng)]
            for patient_id, path in normal.items()
        ]
        write_csv(table := Path(directory, "planted.csv"), ("label", "group", "path", "mask"), rows)
        with create_archive([table], ()) as archive:
            report_dice(archive, 1)


if __name__ == "__main__":
    run_parts(
        vote=benchmark_vote,
        bright=benchmark_bright_regions,
        segmentation=benchmark_segmentation,
        planted=benchmark_synthetic_masses,
    )
