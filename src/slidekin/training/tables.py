"""``train``: reads a table of images and writes a model directory."""

from dataclasses import asdict, dataclass
from pathlib import Path

from slidekin.archive.search.filters import Where
from slidekin.core.extras import require_extra
from slidekin.core.system import disable_telemetry
from slidekin.core.types import Progress, StrPath, ignore_progress
from slidekin.encoders.registry import describe_encoder, get_trainable_network
from slidekin.training.dataset import read_dataset
from slidekin.training.record import EpochRecord, TrainingRecord
from slidekin.training.settings import (
    DEFAULT_BASE_ENCODER,
    DEFAULT_TUNED_FRACTION,
    TrainingSettings,
    get_method,
)


@dataclass(frozen=True, slots=True)
class TrainingResult:
    """``folder`` is the model directory. ``history`` has each epoch's stage, number and metrics.

    ``epochs_run`` excludes epochs that were restored from a checkpoint.
    """

    folder: Path
    plot: Path
    settings: dict[str, object]
    classes: list[str]
    training_rows: int
    validation_rows: int
    validation_groups: list[str]
    history: list[EpochRecord]
    kept_epoch: int
    epochs_run: int
    notes: list[str]


def train(
    table: StrPath,
    folder: StrPath,
    method: str = "finetune",
    *,
    encoder: StrPath | None = None,
    tuned: float | None = None,
    target: str = "label",
    group: str | None = None,
    where: Where = None,
    validation: float = 0.15,
    epochs: int | None = None,
    size_px: int | None = None,
    upright: bool = False,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = ignore_progress,
) -> TrainingResult:
    """Train an encoder on the non-query rows of ``table`` and write it to ``folder``.

    Repeating the call resumes an interrupted run. The methods "finetune" and "cnn" predict the
    ``target`` column; "autoencoder" and "dbn" need no labels. "finetune" trains the last fraction
    ``tuned`` of the parameters of ``encoder``. About the fraction ``validation`` of the rows is
    held out, in complete groups of the ``group`` column. ``upright`` disables random rotations
    and flips, for images such as radiographs.
    """
    definition = get_method(method)
    if method == "finetune":
        encoder = describe_encoder(encoder or DEFAULT_BASE_ENCODER).encoder
        tuned = DEFAULT_TUNED_FRACTION if tuned is None else tuned
        get_trainable_network(str(encoder))
    settings = TrainingSettings(
        method,
        None if encoder is None else str(encoder),
        tuned,
        definition.default_size_px if size_px is None else size_px,
        definition.default_epochs if epochs is None else epochs,
        validation,
        upright,
        seed,
    )
    target_column = target if definition.is_supervised else None
    dataset = read_dataset(table, target_column, group, where, validation, seed)

    # These modules import torch, which would delay the validation errors above by seconds.
    require_extra("torch", "training", "matplotlib")
    disable_telemetry()
    from slidekin.encoders.device import resolve_device
    from slidekin.training.checkpoint import PLOT_FILE, OutputDirectory
    from slidekin.training.context import TrainingContext
    from slidekin.training.loop import run_training

    output = OutputDirectory(Path(folder).expanduser().absolute())
    context = TrainingContext(settings, dataset, resolve_device(device), output.path, progress)
    expected_settings = asdict(settings) | {"examples": dataset.compute_digest()}
    record = output.read_record(expected_settings) or TrainingRecord(
        settings=expected_settings,
        classes=dataset.classes,
        training_rows=len(dataset.training_rows),
        validation_rows=len(dataset.validation_rows),
        history=[],
    )
    restored_epoch_count = len(record["history"])
    if not output.is_finished:
        with output.acquire_lock():
            run_training(context, output, record)
    return TrainingResult(
        output.path,
        output.path / PLOT_FILE,
        validation_groups=dataset.validation_groups,
        epochs_run=len(record["history"]) - restored_epoch_count,
        notes=dataset.notes,
        **record,
    )
