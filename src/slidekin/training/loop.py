"""The training loop, which starts at the first epoch or resumes from a checkpoint."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pkgutil import resolve_name
from typing import cast

import numpy as np
import torch
from torch import Tensor

from slidekin.core.errors import SlidekinError
from slidekin.core.system import get_cpu_count
from slidekin.training.checkpoint import OutputDirectory
from slidekin.training.context import TrainingContext
from slidekin.training.plot import plot_loss
from slidekin.training.record import EpochRecord, TrainingRecord
from slidekin.training.settings import METHODS
from slidekin.training.trainer import Trainer

_BEST_PREFIX = "best."


def run_training(context: TrainingContext, output: OutputDirectory, record: TrainingRecord) -> None:
    """Run the remaining epochs, update ``record`` and save the model to ``output``.

    The saved model is from the epoch of the last stage with the lowest validation loss.
    """
    settings, history = context.settings, record["history"]
    with _isolate_torch_state(context.device):
        _seed_torch(settings.seed)
        trainer_class = resolve_name(f"{__package__}.{METHODS[settings.method].trainer}")
        trainer: Trainer = trainer_class(context, settings.size_px)
        best_state: dict[str, Tensor] = {}
        if history:
            state = output.load_checkpoint()
            best_state = {
                key: state.pop(key) for key in list(state) if key.startswith(_BEST_PREFIX)
            }
            trainer.load_state(state)
        render_plot = partial(plot_loss, history, trainer.stages, trainer.loss_name)
        for history_index in range(len(history), len(trainer.stages) * settings.epochs):
            history.append(latest := _run_epoch(trainer, history_index))
            candidates = [epoch for epoch in history if epoch["stage"] == trainer.stages[-1]]
            if latest is min(reversed(candidates), key=_get_validation_loss, default=None):
                record["kept_epoch"] = latest["epoch"]
                state = trainer.model.state_dict(prefix=_BEST_PREFIX)
                best_state = {key: tensor.clone() for key, tensor in state.items()}
            output.save_checkpoint(record, trainer.get_state() | best_state, render_plot())
        trainer.model.eval().load_state_dict(
            {key.removeprefix(_BEST_PREFIX): tensor for key, tensor in best_state.items()}
        )
        trainer.finalize_model()
        output.save_result(record, trainer.model, render_plot())


def _run_epoch(trainer: Trainer, history_index: int) -> EpochRecord:
    """Train and validate one epoch. ``history_index`` counts epochs from 0 across all stages."""
    context, epoch_count = trainer.context, trainer.context.settings.epochs
    stage, epoch = divmod(history_index, epoch_count)
    description = f"{trainer.stages[stage]}, epoch {epoch + 1} of {epoch_count}"

    def report_progress(fraction: float) -> None:
        total_epoch_count = len(trainer.stages) * epoch_count
        context.progress(description, (history_index + fraction) / total_epoch_count)

    _seed_torch(context.settings.seed, history_index + 1)
    metrics = {"loss": trainer.train_epoch(stage, epoch, report_progress)}
    if len(context.dataset.validation_rows):
        means = trainer.validate_model(stage)
        metrics |= {f"validation_{name}": mean for name, mean in means.items()}
    if not all(map(math.isfinite, metrics.values())):
        raise SlidekinError(f"training diverged ({description}); change seed or size_px")
    return cast(EpochRecord, {"stage": trainer.stages[stage], "epoch": epoch + 1, **metrics})


def _get_validation_loss(epoch: EpochRecord) -> float:
    return epoch.get("validation_loss", 0)


def _seed_torch(*entropy: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


@contextmanager
def _isolate_torch_state(device: torch.device) -> Iterator[None]:
    """Use all cores with gradients disabled; restore the thread count and RNG state on exit."""
    thread_count, devices = torch.get_num_threads(), [device] if device.type == "cuda" else []
    torch.set_num_threads(get_cpu_count())
    try:
        with torch.random.fork_rng(devices), torch.no_grad():
            yield
    finally:
        torch.set_num_threads(thread_count)
