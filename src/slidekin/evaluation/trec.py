"""TREC files. A run line is ``qid Q0 docno rank score tag``, a qrels line ``qid 0 docno rel``."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

from slidekin.core.errors import ReadError
from slidekin.evaluation.ranking import Ranking
from slidekin.evaluation.relevance import Relevance
from slidekin.evaluation.task import Task

type Qrels = dict[tuple[str, str], int]
"""Grades keyed by (query id, item id)."""
type Run = dict[str, list[str]]
"""The item ids of each query id, in rank order."""

MAX_GRADE = 100


def escape_id(name: str) -> str:
    """Percent-encode the whitespace in ``name``, because whitespace separates fields."""
    return re.sub(r"\s", lambda match: quote(match[0]), name)


def read_qrels(path: Path) -> Qrels:
    """Read a qrels file. A negative grade is read as 0."""
    qrels: Qrels = {}
    for line, (query, _, item, text) in _read_fields(path, "QUERY 0 ITEM GRADE"):
        grade = max(0, _parse_number(path, line, text))
        if grade != int(grade) or grade > MAX_GRADE:
            raise ReadError(
                path, f"line {line}: a grade must be an integer up to {MAX_GRADE}, got {text}"
            )
        if qrels.setdefault((query, item), int(grade)) != grade:
            raise ReadError(
                path, f"line {line}: {item} has two grades for {query}; use one file per judge"
            )
    return qrels


def read_run(path: Path) -> Run:
    """Read a run file in trec_eval's order: by descending score, then by descending id."""
    scores_by_query: dict[str, dict[str, float]] = defaultdict(dict)
    for line, (query, _, item, _, text, _) in _read_fields(path, "QUERY Q0 ITEM RANK SCORE TAG"):
        if item in scores_by_query[query]:
            raise ReadError(path, f"line {line}: {item} is ranked twice for {query}")
        scores_by_query[query][item] = _parse_number(path, line, text)
    return {
        query: sorted(scores, key=lambda item: (scores[item], item), reverse=True)
        for query, scores in scores_by_query.items()
    }


def record_run(rankings: Iterable[Ranking], ids: Sequence[str], file: TextIO) -> Iterator[Ranking]:
    """Yield ``rankings`` unchanged, and write each to ``file`` in the run format.

    Scorers ignore the rank and would reorder equal distances, so the score is the negated rank.
    """
    for query, hits in rankings:
        file.writelines(
            f"{ids[query]} Q0 {ids[hit]} {rank} {-rank} slidekin\n"
            for rank, hit in enumerate(hits.tolist(), 1)
        )
        yield query, hits


def write_qrels(task: Task, relevance: Relevance, ids: Sequence[str], file: TextIO) -> None:
    for query in task.queries.tolist():
        rows, grades = (array.tolist() for array in relevance(query))
        # Scorers skip a query that has no line. One line of grade 0 makes it count as a miss.
        for row, grade in zip(rows or task.indexed[:1], grades or [0], strict=True):
            file.write(f"{ids[query]} 0 {ids[row]} {grade}\n")


def _read_fields(path: Path, layout: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and fields of each non-blank line. ``layout`` names the expected fields."""
    field_count, is_empty = len(layout.split()), True
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line, text in enumerate(file, 1):
                if len(fields := text.split()) == field_count:
                    is_empty = False
                    yield line, fields
                elif fields:
                    raise ReadError(path, f"line {line}: expected {layout}, separated by spaces")
    except UnicodeDecodeError:
        raise ReadError(path, "it is not UTF-8 text") from None
    except OSError as error:
        raise ReadError(path, error.strerror or str(error)) from error
    if is_empty:
        raise ReadError(path, "it is empty")


def _parse_number(path: Path, line: int, text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ReadError(path, f"line {line}: {text!r} is not a number")
