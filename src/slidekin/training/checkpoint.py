"""The output directory of a training run. Its checkpoint and result are written atomically."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from slidekin.core.errors import BusyError, SlidekinError
from slidekin.core.outputs import write_atomically
from slidekin.encoders.architectures import TrainedModel
from slidekin.encoders.networks import CHECKPOINT_FILE, WEIGHT_FILES
from slidekin.training.record import TrainingRecord

PLOT_FILE = "loss.png"
_RECORD_FILE, _LOCK_FILE = "training.json", ".lock"
_ADVICE = "choose a new output directory"


class OutputDirectory:
    """Holds a checkpoint while training is unfinished, and the model and record afterwards."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def is_finished(self) -> bool:
        return (self.path / _RECORD_FILE).exists()

    def read_record(self, expected_settings: Mapping[str, object]) -> TrainingRecord | None:
        """Return the stored record, or None if the directory is absent or empty.

        Raise if the directory holds unrelated files, or a run whose settings differ from
        ``expected_settings``.
        """
        if not self.is_finished and not (self.path / CHECKPOINT_FILE).exists():
            if self.path.is_file() or any(self.path.glob("[!.]*")):
                raise SlidekinError(f"{self.path}: this path holds other files; {_ADVICE}")
            return None
        try:
            if self.is_finished:
                record = json.loads((self.path / _RECORD_FILE).read_bytes())
            else:
                with safe_open(self.path / CHECKPOINT_FILE, "pt") as file:
                    record = json.loads(file.metadata()["record"])
            differing_keys = [
                key for key, value in expected_settings.items() if record["settings"][key] != value
            ]
        except (SafetensorError, ValueError, KeyError, TypeError) as error:
            raise SlidekinError(
                f"{self.path}: the training record is damaged ({error!r}); {_ADVICE}"
            ) from error
        if differing_keys:
            raise SlidekinError(
                f"{self.path}: the stored training run differs in {', '.join(differing_keys)}; "
                f"{_ADVICE}"
            )
        return record

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create and lock the directory. Raise ``BusyError`` if another run holds the lock."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.path / _LOCK_FILE, timeout=0):
                yield
        except Timeout:
            raise BusyError(f"{self.path}: another process is training in this directory") from None

    def load_checkpoint(self) -> dict[str, Tensor]:
        return load_file(self.path / CHECKPOINT_FILE)

    def save_checkpoint(
        self, record: TrainingRecord, state: Mapping[str, Tensor], plot_png: bytes
    ) -> None:
        self._write_file(CHECKPOINT_FILE, _serialize_state(state, {"record": json.dumps(record)}))
        self._write_file(PLOT_FILE, plot_png)

    def save_result(self, record: TrainingRecord, model: TrainedModel, plot_png: bytes) -> None:
        self._write_file(PLOT_FILE, plot_png)
        self._write_file("config.json", json.dumps(model.config, indent=2).encode())
        self._write_file(WEIGHT_FILES[0], _serialize_state(model.state_dict()))
        self._write_file(_RECORD_FILE, json.dumps(record, indent=2).encode())
        (self.path / CHECKPOINT_FILE).unlink()

    def _write_file(self, name: str, content: bytes) -> None:
        with write_atomically(self.path / name, lambda _: True) as temporary_path:
            temporary_path.write_bytes(content)


def _serialize_state(state: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    # safetensors rejects tensors that share memory, so each is cloned.
    return save({key: tensor.cpu().contiguous().clone() for key, tensor in state.items()}, metadata)
