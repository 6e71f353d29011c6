"""The precision gain from one round of feedback, with marks simulated from Kather's labels.

The archive holds the ``index`` rows. Each ``query`` row is searched for with its own slide
excluded, and the top 20 hits are marked by their labels. Precision is computed over the first 10
unmarked hits, with and without feedback. The class ``empty`` is excluded.

The method's settings were chosen with the ``index`` rows as queries, which ``--split index`` runs.
"""

import argparse
import tempfile
from collections import defaultdict

import numpy as np

from common import DATA_DIRECTORY, print_table
from slidekin import Archive
from slidekin.archive.search.query import Query
from slidekin.encoders.registry import DEFAULT_ENCODER, describe_encoder, load_encoder
from slidekin.evaluation.dataset import parse_patches
from slidekin.evaluation.features import encode_patches
from slidekin.readers.table import read_table

MARKED_COUNT, DEPTH = 20, 10
JUDGES = {"all marks": (0, 2), "relevant marks only": (2,), "negative marks only": (0,)}


def compute_precisions(
    archive: Archive, query: Query, slide: str, is_relevant: np.ndarray
) -> list[float]:
    """Return the precision without feedback, and then with the marks of each of ``JUDGES``."""

    def search_ids(**options: str) -> list[int]:
        hits = archive.search(query, k=MARKED_COUNT + DEPTH, where=f"slide!={slide}", **options)
        return [hit.id for hit in hits]

    rankings = [search_ids()]
    marked_ids = rankings[0][:MARKED_COUNT]
    for judge, grades in JUDGES.items():
        for tile in marked_ids:
            if (grade := 2 * int(is_relevant[tile])) in grades:
                archive.mark(query, tile, grade, judge)
        rankings.append(search_ids(rerank="feedback", judge=judge))
    return [
        is_relevant[[tile for tile in ids if tile not in marked_ids][:DEPTH]].mean()
        for ids in rankings
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=("query", "index"), default="query")
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    options = parser.parse_args()

    table = read_table(DATA_DIRECTORY / "kather2016/labels.csv")
    rows = [row for row in table.rows if row["label"] != "empty"]
    features = encode_patches(parse_patches(table, rows), load_encoder(options.encoder, "cpu"))
    labels, slides, splits = (
        np.array([record[column] for record in rows]) for column in ("label", "group", "split")
    )
    by_label = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        archive, stored_rows = (
            Archive.create(directory, None, describe_encoder(options.encoder).metric),
            [],
        )
        for slide in np.unique(slides):
            slide_rows = np.flatnonzero((slides == slide) & (splits == "index"))
            archive.add_features(slide, features[slide_rows], metadata={"slide": slide})
            stored_rows += slide_rows.tolist()
        for row in np.flatnonzero(splits == options.split):
            query = Query("features", features[[row]], np.zeros((1, 4), np.int32), "patch")
            is_relevant = labels[stored_rows] == labels[row]
            by_label[labels[row]].append(
                compute_precisions(archive, query, slides[row], is_relevant)
            )

    groups = {**dict(sorted(by_label.items())), "all": np.concatenate(list(by_label.values()))}
    print_table(
        ["Queries", "Count", "No feedback", *(judge.capitalize() for judge in JUDGES)],
        [
            [name, len(scores), *(f"{mean:.3f}" for mean in np.mean(scores, axis=0))]
            for name, scores in groups.items()
        ],
    )


if __name__ == "__main__":
    main()
