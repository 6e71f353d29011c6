"""The result of a study."""

from dataclasses import asdict, dataclass
from pathlib import Path

from slidekin.evaluation.accuracy import Accuracy
from slidekin.evaluation.path24.extraction import Configuration


@dataclass(frozen=True, slots=True)
class Study:
    """The result of ``study``.

    ``patches`` is the size of each training set, and ``distinct`` is the size of their union.
    ``accuracy`` is keyed by (network, method, configuration), where the method is "features" or
    "barcodes". ``resized`` counts the test boxes not of the patch size.
    """

    report: Path
    slides: int
    queries: int
    resized: int
    distinct: int
    input_px: dict[str, int]
    patches: dict[Configuration, int]
    accuracy: dict[tuple[str, str, Configuration], Accuracy]

    def to_dict(self) -> dict[str, object]:
        results = [
            {"network": network, "method": method, **asdict(configuration), **asdict(accuracy)}
            for (network, method, configuration), accuracy in self.accuracy.items()
        ]
        return {
            "report": str(self.report),
            "slides": self.slides,
            "queries": self.queries,
            "resized": self.resized,
            "distinct": self.distinct,
            "input_px": self.input_px,
            "patches": [
                asdict(configuration) | {"patches": count}
                for configuration, count in self.patches.items()
            ],
            "accuracy": results,
        }
