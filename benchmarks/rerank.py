"""The accuracy and the cost of each reranker.

tissue  Kather's tissue classes, without ``empty``. Each tile is a query, its slide excluded.
text    vqa-rad and chest-xray-notes, each image as one tile of densenet121. Patients are split
        into five folds, and each fold searches an archive of the others, so that neither BM25 nor
        the Boltzmann machine is fitted on the query. Source names are numbers.
time    The top 100 with each reranker, against the top 100 without one.
scale   Text searches among 100,000 sources.

The settings of ``graph`` were chosen on Kather's ``index`` rows, and those of ``dbm`` on vqa-rad's.
Those of ``text_fused`` were chosen on every other patient; the other half is also scored alone.
"""

import argparse
import json
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle

import numpy as np

from common import DATA_DIRECTORY, WORK_DIRECTORY, measure_seconds, print_table
from slidekin import Archive
from slidekin.archive import maintenance
from slidekin.archive.search.query import Query
from slidekin.encoders.registry import load_encoder
from slidekin.evaluation.dataset import parse_patches
from slidekin.evaluation.features import encode_patches
from slidekin.readers.table import Row, read_table
from slidekin.rerank.registry import RERANKERS
from slidekin.store.records import BOXES, SourceRecord, get_feature_array_name
from slidekin.store.writer import open_writer

KATHER = DATA_DIRECTORY / "kather2016"
HANDCRAFTED_ENCODERS = ("lbp", "colour_histogram", "gabor", "glcm")
ENCODER_COMBINATIONS = (
    ("texture",),
    ("texture", *HANDCRAFTED_ENCODERS),
    ("texture", "densenet121"),
    ("densenet121", "colour_histogram"),
)
FULL_TILE_REGION = 0, 0, 150, 150
FOLD_COUNT = 5
TEXT_RERANKERS = ("text_first", "text_fused", "rrf", "dbm")
LABEL_WORD_PATTERNS = {
    "vqa-rad": r"chest|thora\w*|abdom\w*|head|brain",
    "chest-xray-notes": r"covid\S*|n?cov\b\S*|coronavirus|sars\S*|ards|strepto\w*|pneumocystis|pcp",
}
"""Regular expressions for the words that state a label."""


def create_kather_archive(encoders: Sequence[str]) -> Archive:
    """Return a cached archive with one source per tile, and its table row as metadata."""
    archive = Archive.create(
        WORK_DIRECTORY / f"rerank-{'-'.join(encoders)}", encoders, exist_ok=True
    )
    if not archive.sources():
        directories = [path for path in KATHER.glob("0*") if "EMPTY" not in path.name]
        archive.add(directories, metadata=KATHER / "labels.csv")
    return archive


def populate_archive(
    archive: Archive, feature_arrays: Sequence[np.ndarray], metadata: Sequence[dict]
) -> Archive:
    """Add one source per row to the empty ``archive``, in a single commit."""
    arrays = {
        get_feature_array_name(feature_set.name): rows
        for feature_set, rows in zip(archive.feature_sets, feature_arrays, strict=True)
    }
    arrays[BOXES] = np.zeros((len(metadata), 4), np.int32)
    records = [
        (SourceRecord(name=f"s{index}", tile_count=1, metadata=json.dumps(values)), None)
        for index, values in enumerate(metadata)
    ]
    with open_writer(archive.path, 0) as writer:
        maintenance.initialize_archive(writer, writer.get_layout().settings)
        maintenance.commit_segment(writer, writer.save_arrays([arrays]), records)
    return archive


def benchmark_tissue() -> None:
    labels = read_table(KATHER / "labels.csv")
    rows = [row for row in labels.rows if row["label"] != "empty"]
    classes = np.array([record["label"] for record in rows])
    is_query = [record["split"] == "query" for record in rows]
    table, scored_encoders = [], set()
    for encoders in ENCODER_COMBINATIONS:
        archive = Archive.create(
            WORK_DIRECTORY / f"tissue-{'-'.join(encoders)}", encoders, exist_ok=True
        )
        if not archive.sources():
            feature_arrays = [
                encode_patches(parse_patches(labels, rows), load_encoder(encoder_name))
                for encoder_name in encoders
            ]
            populate_archive(archive, feature_arrays, [{"slide": row["group"]} for row in rows])
        configurations = {
            f"`{name}` alone": (name, None) for name in encoders if name not in scored_encoders
        }
        scored_encoders.update(encoders)
        for rerank in ("graph", "rrf" if len(encoders) > 1 else "diverse"):
            configurations[f"`{rerank}` over {', '.join(encoders)}"] = None, rerank
        for title, (encoder, rerank) in configurations.items():
            queries = [archive.query_tile(row, encoder=encoder) for row in range(len(rows))]
            search = partial(archive.search, leave_out="slide", rerank=rerank)
            search(queries[0])
            started = time.perf_counter()
            ids = [[hit.id for hit in search(query)] for query in queries]
            query_s = (time.perf_counter() - started) / len(rows)
            is_correct = classes[ids] == classes[:, None]
            scores = (
                f"{100 * outcomes.mean():.1f}"
                for outcomes in (is_correct[:, 0], is_correct, is_correct[is_query, 0])
            )
            table.append([title, *scores, f"{1000 * query_s:.1f}"])
    print_table(["Ranking", "Top-1 %", "P@10 %", "Top-1 %, `query` rows", "ms, top 10"], table)


def compute_average_precisions(
    rows: Sequence[Row], features: np.ndarray, texts: Sequence[str]
) -> Iterator[tuple[str, int, float]]:
    """Yield (method, patient, average precision) for each query whose label is in the archive."""
    labels = np.array([row["label"] for row in rows])
    patients = np.unique([row["group"] for row in rows], return_inverse=True)[1]
    folds = patients % FOLD_COUNT
    for fold in range(FOLD_COUNT):
        stored = np.flatnonzero(folds != fold)
        with tempfile.TemporaryDirectory() as directory:
            notes = [{"text": texts[row]} for row in stored]
            archive = populate_archive(
                Archive.create(directory, None, "l1"), [features[stored]], notes
            )
            for row in np.flatnonzero((folds == fold) & np.isin(labels, labels[stored])):
                image = Query("features", features[[row]], np.zeros((1, 4), np.int32), "image")
                arguments = {"query": image, "text": texts[row]}
                relevant = labels[stored] == labels[row]
                configurations = {
                    "image alone": {"query": image},
                    "text alone": {"text": texts[row]},
                }
                configurations |= {
                    f"`{name}`": arguments | {"rerank": name} for name in TEXT_RERANKERS
                }
                for title, options in configurations.items():
                    ids = [hit.id for hit in archive.search(k=len(stored), **options)]
                    # Text search returns only matches. The other sources follow in random order.
                    unranked_ids = np.setdiff1d(np.arange(len(stored)), ids)
                    ids += np.random.default_rng(row).permutation(unranked_ids).tolist()
                    ranks = np.flatnonzero(relevant[ids]) + 1
                    yield title, patients[row], (np.arange(1, len(ranks) + 1) / ranks).mean()


def benchmark_text() -> None:
    header, table = ["MAP"], defaultdict(list)
    for name, pattern in LABEL_WORD_PATTERNS.items():
        labels = read_table(DATA_DIRECTORY / name / "labels.csv")
        features = encode_patches(parse_patches(labels, labels.rows), load_encoder("densenet121"))
        original_texts = [row["text"] for row in labels.rows]
        masked_texts = [re.sub(rf"(?i)\b(?:{pattern})(?!\w)", "", text) for text in original_texts]
        labelled_count = sum(map(str.__ne__, original_texts, masked_texts, strict=False))
        print(f"{name}: {labelled_count} of {len(original_texts)} texts name a label.")
        for title, texts in (
            (name, original_texts),
            (f"{name}, label words removed", masked_texts),
        ):
            scores = defaultdict(list)
            for method, *pair in compute_average_precisions(labels.rows, features, texts):
                scores[method].append(pair)
            header.append(title)
            for method, pairs in scores.items():
                patients, values = np.transpose(pairs)
                table[method].append(
                    f"{values.mean():.3f} ({values[patients % 2 == 1].mean():.3f})"
                )
    print_table(header, [[method, *values] for method, values in table.items()])


def benchmark_time() -> None:
    table = []
    configurations = [(ENCODER_COMBINATIONS[0], name) for name in RERANKERS if name != "rrf"]
    for encoders, rerank in [
        *configurations,
        (ENCODER_COMBINATIONS[1], "rrf"),
        (ENCODER_COMBINATIONS[1], "graph"),
    ]:
        archive = create_kather_archive(encoders)
        sources = archive.sources()[::100]
        uses_text = rerank.startswith(("text", "dbm"))
        texts = [source.metadata["label"] if uses_text else None for source in sources]
        # A region forces the file to be read and encoded.
        files = [(source.path, FULL_TILE_REGION) for source in sources]
        queries = [(archive.query(*file, rerank=rerank),) for file in files]
        for (query,) in queries if rerank == "feedback" else ():
            for hit in archive.search(query, k=4):
                archive.mark(query, hit.id, 2 * (hit.rank % 2), "judge")
        cells = []
        for search_inputs in (queries, files):
            baseline_s = _time_search(archive, search_inputs, [None] * len(texts), None)
            rerank_s = _time_search(archive, search_inputs, texts, rerank)
            cells.append(
                f"{1000 * rerank_s:.1f} / {1000 * baseline_s:.1f} ms = {rerank_s / baseline_s:.1f}"
            )
        table.append([f"`{rerank}`", len(encoders), *cells])
    print_table(["Reranker", "Feature sets", "Encoded query", "With reading and encoding"], table)


def _time_search(archive: Archive, search_inputs: list, texts: list, rerank: str | None) -> float:
    """Return the median search time. Each text is unique, which defeats the cache."""
    cases = enumerate(cycle(zip(search_inputs, texts, strict=True)))

    def run_search() -> None:
        repetition, (search_input, text) = next(cases)
        archive.search(*search_input, k=100, rerank=rerank, text=text and text + "." * repetition)

    return measure_seconds(run_search, 2 * len(search_inputs))


def create_large_archive(source_count: int) -> Archive:
    """Return sources of one random tile, each with three sentences from the notes of vqa-rad."""
    archive = Archive.create(WORK_DIRECTORY / f"rerank-{source_count}", None, "l2", exist_ok=True)
    if archive.get_reader().snapshot.sources:
        return archive
    rng, rows = np.random.default_rng(0), read_table(DATA_DIRECTORY / "vqa-rad/labels.csv").rows
    sentences = [sentence for row in rows for sentence in row["text"].split(". ")]
    sentence_indices = rng.integers(len(sentences), size=(source_count, 3))
    notes = [
        {"note": " ".join(sentences[index] for index in indices)} for indices in sentence_indices
    ]
    features = np.float32(rng.normal(size=(source_count, 16)) @ rng.normal(size=(16, 256)))
    return populate_archive(archive, [features], notes)


def benchmark_scale() -> None:
    archive = create_large_archive(100_000)
    query, table = archive.query_tile(0), []
    texts = {"A rare word": "pneumoperitoneum", "A common word": "lung", "A word in most": "is"}
    texts["A whole report"] = " ".join(
        record["text"] for record in read_table(DATA_DIRECTORY / "vqa-rad/labels.csv").rows[::10]
    )
    print(f"With no text: {1000 * measure_seconds(partial(archive.search, query)):.1f} ms")
    for title, text in texts.items():
        unique_texts = (f"{text} {'.' * index}" for index in range(100))  # Defeat the cache.
        durations = [
            measure_seconds(
                lambda image=image, unique_texts=unique_texts: archive.search(
                    image, text=next(unique_texts)
                ),
                3,
            )
            for image in (None, query)
        ]
        durations.append(measure_seconds(partial(archive.search, query, text=text)))
        table.append([title, *(f"{1000 * duration:.1f} ms" for duration in durations)])
    print_table(["Text", "Alone", "Fused with an image", "The same again"], table)


def main() -> None:
    parts = {
        "tissue": benchmark_tissue,
        "text": benchmark_text,
        "time": benchmark_time,
        "scale": benchmark_scale,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()


if __name__ == "__main__":
    main()
