"""``evaluate``: score a table of items or TREC files, and write the requested outputs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import TextIO

from slidekin.archive.ingest.reader_pool import ReaderPool, sample_dominant_kind
from slidekin.archive.search.filters import Where
from slidekin.core.errors import SlidekinError
from slidekin.core.outputs import make_suffix_predicate, require_replaceable, write_atomically
from slidekin.core.types import Features, Int64Array, Progress, StrPath, ignore_progress
from slidekin.encoders.feature_pipeline import MAX_SAMPLE_TILES, FeaturePipeline
from slidekin.encoders.registry import DEFAULT_ENCODERS, EncoderSpec, describe_encoder
from slidekin.evaluation import trec
from slidekin.evaluation.dataset import EvaluationDataset
from slidekin.evaluation.features import encode_patches
from slidekin.evaluation.item_ids import ItemIds
from slidekin.evaluation.ranking import Ranker, Ranking
from slidekin.evaluation.relevance import (
    build_judged_relevance,
    build_label_relevance,
    compute_agreements,
)
from slidekin.evaluation.scoring import DEFAULT_KS, Scores, check_cutoffs, score_rankings
from slidekin.evaluation.task import Task, factorize_column
from slidekin.indexes.fitting import get_default_index
from slidekin.indexes.registry import INDEXES, make_index
from slidekin.reports.html import is_html_path, save_html
from slidekin.tiling.grid import sample_indices

_is_run_path, _is_qrels_path = (
    make_suffix_predicate(".run", ".txt"),
    make_suffix_predicate(".qrels", ".txt"),
)


def evaluate(
    table: StrPath | None = None,
    *,
    encoder: EncoderSpec | None = None,
    metric: str | None = None,
    index: str | None = None,
    target: str = "label",
    leave_out: str | None = None,
    where: Where = None,
    qrels: StrPath | Iterable[StrPath] = (),
    min_grade: int = 1,
    run: StrPath | None = None,
    ks: Sequence[int] = DEFAULT_KS,
    depth: int | None = None,
    report: StrPath | None = None,
    write_run: StrPath | None = None,
    write_qrels: StrPath | None = None,
    device: str = "cpu",
    progress: Progress = ignore_progress,
    **options: object,
) -> Scores:
    """Search the index rows of ``table`` for each of its query rows, and score the hits.

    A hit is relevant if it has the query's value in the ``target`` column or, with ``qrels`` (one
    file per judge), if its grade is at least ``min_grade``. With ``leave_out``, every row is a
    query against the rows that differ from it in that column. A TREC ``run`` is scored instead
    of a search, and with ``qrels`` it needs no table. ``options``, such as ``bits``, are passed
    to the index.
    """
    check_cutoffs(ks, depth)
    qrels_paths = list(map(Path, [qrels] if isinstance(qrels, str | PathLike) else qrels))
    if min_grade < 1:
        raise SlidekinError(f"min_grade must be 1 or more, got {min_grade}")
    if min_grade > 1 and not qrels_paths:
        raise SlidekinError(f"min_grade={min_grade} requires qrels, because labels have no grades")
    if table is None and not (run and qrels_paths and not leave_out and not where):
        raise SlidekinError("a table is required, unless only a run and its qrels are provided")
    _check_outputs([table, run, *qrels_paths], report, write_run, write_qrels)

    qrels_by_path = {path: trec.read_qrels(path) for path in qrels_paths}
    input_run = trec.read_run(Path(run)) if run else {}
    dataset = (
        None
        if table is None
        else EvaluationDataset(table, target, leave_out, where, bool(qrels_paths))
    )
    item_ids = (
        dataset.build_ids() if dataset else ItemIds.from_trec(input_run, qrels_by_path.values())
    )
    if dataset and (qrels_paths or run or write_run or write_qrels):
        dataset.check_unique_ids(item_ids.ids)
    grades = {
        str(path): item_ids.resolve_qrels(path, qrels_by_path[path]) for path in qrels_by_path
    }
    task = item_ids.select_judged_queries(grades.values()) if grades else item_ids.task
    relevance = build_judged_relevance(grades) if grades else build_label_relevance(task)
    patches = dataset.patches if dataset and report else []

    settings = (dataset.settings if dataset else {}) | {"qrels": list(grades), "depth": depth}
    rankings: Iterable[Ranking]
    if dataset and not run:
        rankings, search_settings = _build_ranker(
            dataset, task, encoder, metric, index, options, depth, device, progress
        )
        settings |= search_settings
    elif run:
        rankings = item_ids.resolve_run(Path(run), input_run, task.queries, depth)
        settings["run"] = str(run)

    with ExitStack() as stack:
        stream = rankings
        if write_qrels:
            file = stack.enter_context(_open_output(write_qrels, _is_qrels_path))
            trec.write_qrels(task, relevance, item_ids.ids, file)
        if write_run:
            file = stack.enter_context(_open_output(write_run, _is_run_path))
            stream = trec.record_run(rankings, item_ids.ids, file)
        scores = score_rankings(task, stream, relevance, ks, min_grade, progress)
    scores.cost = rankings.compute_cost() if isinstance(rankings, Ranker) else None
    scores.agreement = compute_agreements(grades)
    scores.settings = {name: value for name, value in settings.items() if value not in (None, [])}
    scores.notes += [*item_ids.notes, *(dataset.notes if dataset else ())]
    if report:
        from slidekin.evaluation.report import render_report

        save_html(Path(report), render_report(scores, item_ids.names, patches))
    return scores


def _build_ranker(
    dataset: EvaluationDataset,
    task: Task,
    encoder: EncoderSpec | None,
    metric: str | None,
    index: str | None,
    options: dict[str, object],
    depth: int | None,
    device: str,
    progress: Progress,
) -> tuple[Ranker, dict[str, object]]:
    """Encode the dataset, and return its ranker and the settings with defaults resolved."""
    patches = dataset.patches
    if encoder is None:
        with ReaderPool() as pool:
            encoder = DEFAULT_ENCODERS[
                sample_dominant_kind(pool, [patch.path for patch in patches])
            ]
    feature_set = describe_encoder(encoder, None if metric == "hamming" else metric)
    index = index or (
        "barcode" if metric == "hamming" else get_default_index(feature_set.metric, 0)
    )
    _check_hamming_index(metric, index)
    make_index(index, feature_set.metric, **options)  # Validates the options before encoding.
    pipeline = FeaturePipeline.load(str(feature_set.encoder), device)
    base_features = {
        name: encode_patches(patches, base_encoder, progress)
        for name, base_encoder in pipeline.encoders.items()
    }

    def fit_pipeline(rows: Int64Array) -> FeaturePipeline:
        sample = rows[sample_indices(len(rows), MAX_SAMPLE_TILES)]
        return pipeline.fit({name: matrix[sample] for name, matrix in base_features.items()})

    def fit_transform(rows: Int64Array) -> Features:
        return fit_pipeline(rows).compute_features(base_features)

    hints = fit_pipeline(task.indexed[:1]).recipe.get("hints")
    method = make_index(index, feature_set.metric, hints, **options)
    settings = {"encoder": feature_set.name, "metric": metric or feature_set.metric, "index": index}
    fit_labels = task.labels
    if method.uses_source_labels:
        settings["slides_by"], slides = dataset.infer_slides()
        fit_labels = factorize_column("slides", slides, len(fit_labels))
    features = fit_transform if pipeline.parts else pipeline.compute_features(base_features)
    return Ranker(task, features, method, fit_labels, depth), settings | options


def _check_hamming_index(metric: str | None, index: str) -> None:
    """Reject the Hamming metric unless ``index`` has binary codes; no encoder's features are."""
    if metric == "hamming" and getattr(INDEXES.load(index), "code_metric", None) != "hamming":
        raise SlidekinError(
            f"the metric hamming requires an index of binary codes, such as barcode, got {index!r}"
        )


def _check_outputs(
    input_paths: Iterable[StrPath | None],
    report: StrPath | None,
    run: StrPath | None,
    qrels: StrPath | None,
) -> None:
    """Raise an error if an output would replace an input, another output or an unrelated file."""
    used_paths = {Path(path).resolve() for path in input_paths if path}
    for output, is_replaceable in (
        (report, is_html_path),
        (run, _is_run_path),
        (qrels, _is_qrels_path),
    ):
        if output:
            if (path := Path(output).resolve()) in used_paths:
                raise SlidekinError(f"{output}: this file would be overwritten; use another path")
            require_replaceable(Path(output), is_replaceable)
            used_paths.add(path)


@contextmanager
def _open_output(path: StrPath, is_replaceable: Callable[[Path], bool]) -> Iterator[TextIO]:
    """Write a text file atomically, because a truncated run could be scored without an error."""
    with (
        write_atomically(path, is_replaceable) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        yield file
