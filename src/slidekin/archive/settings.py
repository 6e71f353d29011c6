"""Requested archive settings, and how they are compared and merged with the stored ones."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from slidekin.core.errors import NotFoundError, SlidekinError
from slidekin.core.types import METRICS, FeatureSet, Tiling
from slidekin.encoders.registry import (
    DEFAULT_ENCODER,
    EncoderSpec,
    describe_encoder,
    get_expected_tile_um,
)
from slidekin.store import catalogue
from slidekin.store.records import Settings
from slidekin.store.snapshot import Snapshot
from slidekin.store.writer import Writer, discard_if_unused
from slidekin.tiling.masks import MASKS

type Encoders = EncoderSpec | Sequence[EncoderSpec] | None
DEFAULT_ENCODERS: Encoders = ()
"""The archive's stored encoders or, for a new archive, ``DEFAULT_ENCODER``."""
_PRESET_MPP = 0.5
"""The pixel size that is assumed, in an archive of a preset, for an image of unknown scale."""


@dataclass(frozen=True, slots=True)
class RequestedSettings:
    """The settings that a caller specifies. A field at its default retains the stored value.

    ``encoder=None`` requests precomputed features.
    """

    encoder: Encoders = DEFAULT_ENCODERS
    metric: str | None = None
    tile_um: float | None = None
    tile_px: int | None = None
    overlap: float | None = None
    mask: str | None = None
    kind: str | None = None

    def create_settings(self) -> Settings:
        """Return the settings of a new archive: the requested values, and defaults otherwise."""
        return self._merge_settings(
            Settings(Tiling(), (describe_encoder(DEFAULT_ENCODER),), provisional=True)
        )

    def list_differences(self, settings: Settings) -> list[str]:
        """Describe each value in ``settings`` that differs from the requested one."""
        requested, tiling = self._merge_settings(settings), settings.tiling
        differences = []
        if requested.tiling != tiling:
            size = f"{tiling.tile_um:g} µm" if tiling.tile_um else f"{tiling.tile_px} px"
            differences.append(f"tiles of {size}, overlap {tiling.overlap:g}, mask {tiling.mask}")
        if requested.tiling.kind != tiling.kind:
            differences.append(f"image kind {tiling.kind or 'detected automatically'}")
        stored = {(s.name, s.metric, not s.encoder) for s in settings.feature_sets}
        if not {(s.name, s.metric, not s.encoder) for s in requested.feature_sets} <= stored:
            differences += [f"features {name} by {metric}" for name, metric, _ in sorted(stored)]
        if settings.provisional and not requested.provisional:
            differences.append("no encoder yet")
        return differences

    def list_new_feature_sets(self, settings: Settings) -> list[FeatureSet]:
        """Return the requested sets that ``settings`` lacks, or none if another value differs."""
        requested = self._merge_settings(settings)
        stored = {feature_set.name for feature_set in settings.feature_sets}
        new_sets = [s for s in requested.feature_sets if s.encoder and s.name not in stored]
        extended = replace(settings, feature_sets=(*settings.feature_sets, *new_sets))
        return [] if self.list_differences(extended) else new_sets

    def apply(self, writer: Writer, snapshot: Snapshot) -> None:
        """Store the requested settings. Raise ``SlidekinError`` if ``snapshot`` has sources."""
        if snapshot.sources:
            differences = "; ".join(self.list_differences(snapshot.settings))
            raise SlidekinError(
                f"{snapshot.root}: this archive has {differences}. "
                "Omit those options, or create a new archive"
            )
        with writer.open_transaction() as transaction:
            transaction.set_settings(self._merge_settings(snapshot.settings))
            transaction.remove_indexes()
            transaction.remove_states()

    def merge_tiling(self, base: Tiling) -> Tiling:
        """Return ``base`` with each requested tiling field replaced."""
        if self.tile_um is not None and self.tile_px is not None:
            raise SlidekinError(
                f"specify tile_um ({self.tile_um}) or tile_px ({self.tile_px}), not both"
            )
        provided: dict[str, Any] = {
            name: value
            for name in ("tile_um", "tile_px", "overlap", "mask", "kind")
            if (value := getattr(self, name)) is not None
        }
        tiling = replace(
            base, **{"tile_um": None, **provided} if "tile_px" in provided else provided
        )
        return replace(tiling, mask=MASKS[tiling.mask].name)

    def _merge_settings(self, base: Settings) -> Settings:
        """Return ``base`` with each requested value replaced, and validate the combination."""
        if self.metric not in (None, *METRICS):
            raise NotFoundError.from_unknown_name("metric", str(self.metric), METRICS)
        encoders = self.encoder
        if isinstance(encoders, str | PathLike) or callable(encoders):
            encoders = [encoders]
        metrics = {s.name: s.metric for s in base.feature_sets if s.columns}
        if encoders is None:
            feature_sets = [FeatureSet("features", None, "l2")]
        else:
            feature_sets = [describe_encoder(name) for name in dict.fromkeys(encoders)] or [
                *base.feature_sets
            ]
        if self.metric and any(
            (self.metric == "local") != (s.metric == "local") for s in feature_sets
        ):
            raise SlidekinError(
                f"metric {self.metric} does not fit the encoder: "
                "local descriptors, and nothing else, have the metric local"
            )
        feature_sets = [
            replace(s, metric=self.metric or metrics.get(s.name, s.metric)) for s in feature_sets
        ]
        if any(s.encoder and s.metric == "hamming" for s in feature_sets):
            raise SlidekinError(
                "metric hamming needs binary codes, and an encoder's features are not bits; "
                "use the barcode index instead"
            )
        if len({s.name for s in feature_sets}) < len(feature_sets):
            raise SlidekinError("two of the encoders have the same name; rename one directory")
        provisional = base.provisional and encoders == DEFAULT_ENCODERS and not self.metric
        tiling = base.tiling
        is_size_unset = not metrics and self.tile_um is None and self.tile_px is None
        if encoders and is_size_unset and tiling.tile_um == Tiling().tile_um:
            tiling = _apply_preset_size(tiling, feature_sets)
        return Settings(self.merge_tiling(tiling), tuple(feature_sets), provisional)


def _apply_preset_size(tiling: Tiling, feature_sets: Sequence[FeatureSet]) -> Tiling:
    """Return ``tiling`` with the tile size of the first preset in ``feature_sets``, if any."""
    for feature_set in feature_sets:
        if tile_um := get_expected_tile_um(str(feature_set.encoder)):
            return replace(tiling, tile_um=tile_um, tile_px=round(tile_um / _PRESET_MPP))
    return tiling


@contextmanager
def discard_new_archive_on_error(path: Path) -> Iterator[None]:
    """On ``SlidekinError``, delete an archive that the block created at ``path`` and left empty.

    Otherwise a mistyped encoder would persist in the archive's settings.
    """
    root = path.expanduser().resolve()
    had_directory, had_archive = root.exists(), catalogue.exists(root)
    try:
        yield
    except SlidekinError:
        if not had_archive and catalogue.exists(root):
            with suppress(SlidekinError, OSError):
                discard_if_unused(root)
                if not had_directory:
                    root.rmdir()
        raise
