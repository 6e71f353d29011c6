"""Find similar tissue across an archive of whole-slide images."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from slidekin.applications.floaters import find_floaters as find_floaters
    from slidekin.archive.archive import Archive as Archive
    from slidekin.core.errors import BusyError as BusyError
    from slidekin.core.errors import ReadError as ReadError
    from slidekin.core.errors import SlidekinError as SlidekinError
    from slidekin.core.types import Hit as Hit
    from slidekin.core.types import Region as Region
    from slidekin.encoders.callables import CallableEncoder as CallableEncoder
    from slidekin.evaluation.scoring import score_features as score_features
    from slidekin.evaluation.tables import evaluate as evaluate
    from slidekin.readers.slide import Slide as Slide
    from slidekin.training.tables import train as train

__version__ = "0.1.0"

_MODULE_BY_NAME = {
    "Archive": "archive.archive",
    "BusyError": "core.errors",
    "CallableEncoder": "encoders.callables",
    "Hit": "core.types",
    "ReadError": "core.errors",
    "Region": "core.types",
    "Slide": "readers.slide",
    "SlidekinError": "core.errors",
    "evaluate": "evaluation.tables",
    "find_floaters": "applications.floaters",
    "score_features": "evaluation.scoring",
    "train": "training.tables",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> object:
    """Import a public name on first access, which keeps CLI start-up fast."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'slidekin' has no attribute {name!r}")
    return getattr(import_module(f"slidekin.{_MODULE_BY_NAME[name]}"), name)
