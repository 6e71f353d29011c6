"""The mapping between the rows of a task and the ids that TREC files use."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from slidekin.core.errors import ReadError
from slidekin.core.types import Int64Array
from slidekin.evaluation.ranking import Ranking
from slidekin.evaluation.relevance import Grades
from slidekin.evaluation.task import Task
from slidekin.evaluation.trec import Qrels, Run, escape_id


class ItemIds:
    """A task with a name for each row. ``excluded_names`` are the rows that a filter removed.

    An unknown id is an error. A (query, item) pair that the task excludes is skipped, and
    counted in ``notes``.
    """

    def __init__(
        self, task: Task, names: Sequence[str], excluded_names: Iterable[str] = ()
    ) -> None:
        self.task, self.names, self.ids = task, names, [escape_id(name) for name in names]
        self._known_ids = {*self.ids, *map(escape_id, excluded_names)}
        self._query_rows = {self.ids[row]: row for row in task.queries.tolist()}
        self._item_rows = {self.ids[row]: row for row in task.indexed.tolist()}
        self.notes: list[str] = []

    @classmethod
    def from_trec(cls, run: Run, all_qrels: Iterable[Qrels]) -> Self:
        """Build an unlabelled task from the ids in TREC files, for use without a table."""
        pairs = [pair for qrels in all_qrels for pair in qrels]
        queries = sorted({*run, *(query for query, _ in pairs)})
        items = sorted({item for _, item in pairs}.union(*run.values()))
        split = ["query"] * len(queries) + ["index"] * len(items)
        return cls(Task.from_labels([""] * len(split), split), queries + items)

    def select_judged_queries(self, all_grades: Iterable[Grades]) -> Task:
        """Return the task without the queries that have no judgment, which trec_eval omits."""
        queries = np.unique([query for grades in all_grades for query, _ in grades])
        if unjudged_count := len(self.task.queries) - len(queries):
            self.notes.append(f"Queries with no judgment: {unjudged_count:,}. They were excluded.")
        return replace(self.task, queries=queries)

    def resolve_qrels(self, path: Path, qrels: Qrels) -> Grades:
        """Return the grades of ``qrels``, which was read from ``path``, keyed by rows."""
        pairs = ((self._resolve_pair(path, *ids), grade) for ids, grade in qrels.items())
        grades = {pair: grade for pair, grade in pairs if pair}
        self._report_skipped_lines(path, len(qrels), len(grades))
        return grades

    def resolve_run(
        self, path: Path, run: Run, queries: Int64Array, depth: int | None
    ) -> list[Ranking]:
        """Return a ranking of up to ``depth`` rows per query; it is empty if ``run`` has none."""
        hits: dict[int, list[int]] = {}
        for query_id, item_ids in run.items():
            pairs = (self._resolve_pair(path, query_id, item_id) for item_id in item_ids)
            for query, hit in filter(None, pairs):
                hits.setdefault(query, []).append(hit)
        self._report_skipped_lines(path, sum(map(len, run.values())), sum(map(len, hits.values())))
        if missing_count := sum(query not in hits for query in queries.tolist()):
            self.notes.append(
                f"Queries missing from the run: {missing_count:,}. They are included, and score 0."
            )
        return [(row, np.array(hits.get(row, [])[:depth], np.int64)) for row in queries.tolist()]

    def _resolve_pair(self, path: Path, query_id: str, item_id: str) -> tuple[int, int] | None:
        """Return the rows of the query and the item, or None if the task excludes the pair."""
        for name in (query_id, item_id):
            if name not in self._known_ids:
                raise ReadError(path, f"the table has no id {name}; its first id is {self.ids[0]}")
        query, item = self._query_rows.get(query_id), self._item_rows.get(item_id)
        if query is None or item is None or not self.task.is_retrievable(query, np.array(item)):
            return None
        return query, item

    def _report_skipped_lines(self, path: Path, line_count: int, used_count: int) -> None:
        if not used_count:
            raise ReadError(path, "no line pairs a query with an item that it can retrieve")
        if used_count < line_count:
            self.notes.append(
                f"Lines of {path.name} that the split, filter or leave-out excludes: "
                f"{line_count - used_count:,}. They were skipped."
            )
