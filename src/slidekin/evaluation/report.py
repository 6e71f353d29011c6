"""The HTML report of an evaluation."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slidekin.core.errors import ReadError
from slidekin.evaluation.features import Patch
from slidekin.evaluation.metrics import RECALL_LEVELS
from slidekin.evaluation.scoring import Scores
from slidekin.evaluation.task import group_rows
from slidekin.readers.slide import Slide
from slidekin.reports.html import render_template
from slidekin.reports.images import encode_jpeg

_MAX_MISSES = 40
_MAX_MATRIX_LABELS = 40
_MAX_CONFUSIONS = 20
_THUMBNAIL_PX = 192


class _GalleryItem(NamedTuple):
    name: str
    label: str
    jpeg: bytes | None


def render_report(scores: Scores, names: Sequence[str], patches: Sequence[Patch]) -> str:
    """Return the report as HTML.

    ``names`` and ``patches`` have one entry per row. If ``patches`` is empty, the gallery of
    misses has no images.
    """
    task, document = scores.task, scores.to_dict()
    miss_indices = _select_misses(scores)
    gallery_rows = [
        [task.queries[index], *scores.hits[index][scores.hits[index] >= 0]]
        for index in miss_indices
    ]
    gallery_items = {
        row: _GalleryItem(
            names[row],
            task.get_label_name(task.labels[row]),
            _read_thumbnail(patches[row]) if patches else None,
        )
        for row in sorted({row for rows in gallery_rows for row in rows})
    }
    confusion = document["confusion"]
    labels = sorted(set(confusion).union(*confusion.values()))
    confusions = Counter(
        {
            (expected, predicted): count
            for expected, counts in confusion.items()
            for predicted, count in counts.items()
            if predicted != expected
        }
    )
    return render_template(
        "evaluation.html",
        scores=document,
        curve=list(zip(RECALL_LEVELS, scores.precision_curve, strict=True)),
        ks=[name.rpartition("_")[2] for name in scores.measures if name.startswith("ndcg_at_")],
        labels=labels if len(labels) <= _MAX_MATRIX_LABELS else [],
        confusions=[(*pair, count) for pair, count in confusions.most_common(_MAX_CONFUSIONS)],
        miss_count=int((scores.first_relevant != 1).sum()),
        misses=[
            (int(scores.first_relevant[index]), [gallery_items[row] for row in rows])
            for index, rows in zip(miss_indices, gallery_rows, strict=True)
        ],
    )


def _select_misses(scores: Scores) -> list[int]:
    """Return indices into ``task.queries``: each label's worst miss, its next worst, and so on."""
    misses = np.flatnonzero(scores.first_relevant != 1)
    misses = misses[np.argsort(-scores.first_relevant[misses], kind="stable")]
    misses_by_label = group_rows(scores.task.labels[scores.task.queries[misses]], misses)
    ranked = [pair for indices in misses_by_label.values() for pair in enumerate(indices.tolist())]
    return [index for _, index in sorted(ranked)[:_MAX_MISSES]]


def _read_thumbnail(patch: Patch) -> bytes | None:
    """Return a JPEG of ``patch``, or None if its file cannot be read."""
    try:
        with Slide.open(patch.path) as slide:
            return encode_jpeg(
                slide.read_thumbnail(slide.resolve_region(patch.region), _THUMBNAIL_PX)
            )
    except ReadError:
        return None
