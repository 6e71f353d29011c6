"""The pipeline of one feature set: an encoder, or a transformer over its parts' pipelines."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from slidekin.core.errors import SlidekinError
from slidekin.core.protocols import Encoder, FeatureTransformer
from slidekin.core.types import Arrays, Features
from slidekin.encoders.registry import describe_encoder, load_encoder, load_transformer

type EncoderOutputs = Mapping[str, Features]
"""The features of the same tiles from each of a pipeline's ``encoders``, by locator."""

MAX_SAMPLE_TILES = 1024
"""The maximum number of tiles that a transformer is fitted on."""


@dataclass(frozen=True)
class FeaturePipeline:
    """``state`` holds the transformers' fitted arrays. A part's keys start with its index."""

    locator: str
    step: Encoder | FeatureTransformer
    parts: tuple[FeaturePipeline, ...] = ()
    state: Arrays = field(default_factory=dict)

    @classmethod
    def load(cls, locator: str, device: str = "cpu") -> Self:
        """Load the unfitted pipeline of ``locator``, which is a feature set's ``encoder``."""
        if transformer := load_transformer(locator):
            parts = (
                cls.load(str(describe_encoder(part).encoder), device)
                for part in transformer.input_names
            )
            return cls(locator, transformer, tuple(parts))
        return cls(locator, load_encoder(locator, device))

    @property
    def encoders(self) -> dict[str, Encoder]:
        """The leaves of the pipeline, which take tiles, by locator."""
        if not isinstance(self.step, FeatureTransformer):
            return {self.locator: self.step}
        return dict(item for part in self.parts for item in part.encoders.items())

    @property
    def recipe(self) -> dict[str, Any]:
        recipe = dict(self.step.recipe)
        if self.parts:
            recipe["parts"] = [part.recipe for part in self.parts]
        if "widths" in self.state:
            recipe["hints"] = {"widths": self.state["widths"].tolist()}
        return recipe

    def fit(self, sample: EncoderOutputs) -> Self:
        """Return a copy whose ``state`` is fitted on ``sample``."""
        if not isinstance(self.step, FeatureTransformer):
            return self
        parts = [part.fit(sample) for part in self.parts]
        state = dict(self.step.fit([part.compute_features(sample) for part in parts]))
        for index, part in enumerate(parts):
            state |= {f"{index}.{name}": array for name, array in part.state.items()}
        return replace(self, state=state)

    def may_hold_copies(self) -> bool:
        """Return whether ``state`` may reveal a single vector of the sample it was fitted on."""
        return isinstance(self.step, FeatureTransformer) and (
            self.step.may_hold_copies(self.state)
            or any(part.may_hold_copies() for part in self._restore_parts())
        )

    def compute_features(self, encoded: EncoderOutputs) -> Features:
        """Return the feature set's vectors, from the outputs of its ``encoders``."""
        if not isinstance(self.step, FeatureTransformer):
            return encoded[self.locator]
        if not self.state:
            raise SlidekinError(f"{self.locator} is fitted on an archive's tiles; add images first")
        return self.step.transform(
            self.state, [part.compute_features(encoded) for part in self._restore_parts()]
        )

    def _restore_parts(self) -> Iterator[FeaturePipeline]:
        """Yield each part with its own arrays from ``state``."""
        for index, part in enumerate(self.parts):
            prefix = f"{index}."
            keys = (key for key in self.state if key.startswith(prefix))
            yield replace(part, state={key.removeprefix(prefix): self.state[key] for key in keys})
