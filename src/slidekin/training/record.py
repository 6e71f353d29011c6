"""The schema of training.json, which a checkpoint also stores in its metadata."""

from typing import NotRequired, TypedDict


class EpochRecord(TypedDict):
    """``epoch`` counts from 1 within ``stage``. Validation metrics need validation rows."""

    stage: str
    epoch: int
    loss: float
    validation_loss: NotRequired[float]
    validation_accuracy: NotRequired[float]


class TrainingRecord(TypedDict):
    """``training_rows`` and ``validation_rows`` are counts. ``kept_epoch`` is of the last stage."""

    settings: dict[str, object]
    classes: list[str]
    training_rows: int
    validation_rows: int
    history: list[EpochRecord]
    kept_epoch: NotRequired[int]
