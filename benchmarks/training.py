"""Trained encoders on kather2016's tissue classes, each trained without the query's slide.

Usage: training.py [finetune | cnn | autoencoder | dbn]...   Trained models are cached.
"""

import csv
import sys
from pathlib import Path

import numpy as np

from accuracy import EXCLUDE_BACKGROUND
from common import DATA_DIRECTORY, WORK_DIRECTORY, create_stitched_slide, print_table
from slidekin import evaluate, train
from slidekin.training.settings import DEFAULT_BASE_ENCODER, METHODS
from words import time_add

TABLE = DATA_DIRECTORY / "kather2016/labels.csv"


def write_folds() -> dict[str, Path]:
    """Write one table per slide, in which that slide's tiles are the queries."""
    with TABLE.open(newline="") as file:
        rows = list(csv.DictReader(file))
    tables = {row["group"]: WORK_DIRECTORY / "training" / f"{row['group']}.csv" for row in rows}
    for slide, path in tables.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["path", "label", "group", "split"])
            for row in rows:
                split = "query" if row["group"] == slide else "index"
                writer.writerow([TABLE.parent / row["path"], row["label"], row["group"], split])
    return dict(sorted(tables.items()))


def build_row(
    name: str, tables: list[Path], encoders: list[object], metric: str | None
) -> list[str]:
    scores = [
        evaluate(table, encoder=encoder, metric=metric, where=EXCLUDE_BACKGROUND)
        for table, encoder in zip(tables, encoders, strict=True)
    ]
    query_counts = [len(fold.task.queries) for fold in scores]
    means = (
        np.average([fold[key] for fold in scores], weights=query_counts) for key in ("eta_p", "map")
    )
    percentages = (
        f"{100 * value:.1f}"
        for value in (*means, *(fold_scores["eta_p"] for fold_scores in scores))
    )
    return [
        name,
        f"{1 / time_add(str(encoders[0]), create_stitched_slide(16_384)):,.0f}",
        *percentages,
    ]


def main(methods: list[str]) -> None:
    tables, rows = write_folds(), []
    paths = list(tables.values())
    if "finetune" in methods:
        for base, metric in (
            (DEFAULT_BASE_ENCODER, "l1"),
            (DEFAULT_BASE_ENCODER, "centred"),
            ("densenet121", "l1"),
        ):
            rows.append(build_row(f"`{base}` frozen, {metric}", paths, [base] * len(paths), metric))
    for method in methods:
        directories = [
            train(
                table, table.with_name(f"{method}-{slide}"), method, where=EXCLUDE_BACKGROUND
            ).folder
            for slide, table in tables.items()
        ]
        rows.append(build_row(f"`--method {method}`", paths, directories, None))
        if method == "finetune":
            rows.append(build_row("`texture`", paths, ["texture"] * len(paths), None))
            joined = [f"texture+{directory}" for directory in directories]
            rows.append(build_row("`texture` joined to the fine-tuned", paths, joined, None))
    slides = (f"Slide {slide[-2:]}" for slide in tables)
    print_table(["Encoder", "Tiles/s", "Top-1 %", "MAP %", *slides], rows)


if __name__ == "__main__":
    main(sys.argv[1:] or list(METHODS))
