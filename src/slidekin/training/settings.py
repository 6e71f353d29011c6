"""The registry of training methods, and the settings that determine a trained model."""

from dataclasses import dataclass
from typing import NamedTuple

from slidekin.core.errors import NotFoundError, SlidekinError

DEFAULT_BASE_ENCODER = "densenet121@128"
DEFAULT_TUNED_FRACTION = 0.25


class TrainingMethod(NamedTuple):
    """``trainer`` is a ``module:class`` path relative to this package."""

    trainer: str
    is_supervised: bool
    default_epochs: int
    default_size_px: int | None
    max_size_px: int


METHODS = {
    "finetune": TrainingMethod("supervised:FineTuningTrainer", True, 6, None, 1024),
    "cnn": TrainingMethod("supervised:CnnTrainer", True, 20, 64, 512),
    "autoencoder": TrainingMethod("autoencoder:AutoencoderTrainer", False, 4, 64, 512),
    "dbn": TrainingMethod("deep_belief:DeepBeliefTrainer", False, 15, 32, 128),
}
_MIN_SIZE_PX, _SIZE_STEP_PX = 16, 8


@dataclass(frozen=True, slots=True)
class TrainingSettings:
    """Validated arguments of ``train``, with defaults applied. Field names are stored as JSON."""

    method: str
    encoder: str | None
    tuned: float | None
    size_px: int | None
    epochs: int
    validation: float
    upright: bool
    seed: int

    def __post_init__(self) -> None:
        if self.method != "finetune" and (self.encoder, self.tuned) != (None, None):
            raise SlidekinError(f"encoder and tuned require method 'finetune', got {self.method!r}")
        if not 1 <= self.epochs <= 10_000:
            raise SlidekinError(f"epochs must be from 1 to 10,000, got {self.epochs}")
        if not 0 <= self.validation <= 0.5:
            raise SlidekinError(f"validation must be from 0 to 0.5, got {self.validation}")
        if not 0 <= (self.tuned or 0) <= 1:
            raise SlidekinError(f"tuned must be from 0 to 1, got {self.tuned}")
        if not 0 <= self.seed < 2**32:
            raise SlidekinError(f"seed must be from 0 to {2**32 - 1}, got {self.seed}")
        sizes = range(_MIN_SIZE_PX, METHODS[self.method].max_size_px + 1, _SIZE_STEP_PX)
        if self.size_px is not None and self.size_px not in sizes:
            raise SlidekinError(
                f"size_px for {self.method} must be a multiple of {sizes.step} from {sizes[0]} to "
                f"{sizes[-1]} px, got {self.size_px}"
            )


def get_method(name: str) -> TrainingMethod:
    if name not in METHODS:
        raise NotFoundError.from_unknown_name("training method", name, METHODS)
    return METHODS[name]
