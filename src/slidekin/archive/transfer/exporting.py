"""Exporting an archive's features as files that CLAM, TRIDENT and STAMP read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search.engine import load_stored_tiles
from slidekin.core.errors import NotFoundError, SlidekinError
from slidekin.core.outputs import make_file_stems, require_replaceable
from slidekin.core.types import Failure, FeatureSet, Progress, StrPath
from slidekin.exchange.feature_layouts import (
    LAYOUTS,
    SourceFeatures,
    is_exported_file,
    write_feature_file,
)
from slidekin.store.records import SourceRecord


@dataclass
class ExportResult:
    """The paths of the ``written`` files, and the sources that ``failed``."""

    written: list[str] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)


def export_features(
    reader: ArchiveReader,
    output_directory: StrPath,
    layout: str,
    sources: Sequence[StrPath],
    encoder: str | None,
    progress: Progress,
) -> ExportResult:
    """Write one HDF5 file for each of ``sources``, or for every source if that is empty."""
    if layout not in LAYOUTS:
        raise NotFoundError.from_unknown_name("layout", layout, LAYOUTS)
    snapshot, result = reader.snapshot, ExportResult()
    feature_set = snapshot.settings.get_feature_set(encoder)
    if feature_set.metric == "hamming":
        raise SlidekinError(f"the {layout} layout cannot store binary codes (metric hamming)")
    stems = _choose_file_stems(snapshot.sources)
    output_paths = {
        record: Path(output_directory).expanduser() / f"{stems[record.name]}.h5"
        for record in [snapshot.find_record(str(source)) for source in sources] or snapshot.sources
    }
    for path in output_paths.values():
        require_replaceable(path, is_exported_file)
    for index, (record, path) in enumerate(output_paths.items()):
        progress(record.name, index / len(output_paths))
        try:
            write_feature_file(path, layout, _load_source_features(reader, feature_set, record))
            result.written.append(str(path))
        except SlidekinError as error:
            result.failed.append(Failure(record.name, str(error)))
    return result


def _choose_file_stems(records: Sequence[SourceRecord]) -> dict[str, str]:
    """Return a file stem by source name: the slide's, by which toolkits pair them, if unique."""
    stems = {
        r.name: Path(r.path).stem + (f"#{r.scene}" if r.scene else "") if r.path else r.name
        for r in records
    }
    counts = Counter(stem.casefold() for stem in stems.values())
    return make_file_stems(
        {name: stem if counts[stem.casefold()] == 1 else name for name, stem in stems.items()}
    )


def _load_source_features(
    reader: ArchiveReader, feature_set: FeatureSet, record: SourceRecord
) -> SourceFeatures:
    if not record.tile_px:
        raise SlidekinError(f"{record.name}: its features were stored with no coordinates")
    tiles, recipe = (
        load_stored_tiles(reader, record.name, feature_set.name),
        feature_set.recipe or {},
    )
    if feature_set.encoder is None:
        extractor, scale = recipe.get("extractor"), recipe.get("scale", {})
    else:
        extractor = f"slidekin-{feature_set.name}"
        scale = {"input_px": recipe["size_px"]} if "size_px" in recipe else {}
        if record.mpp and (tile_um := reader.snapshot.settings.tiling.tile_um):
            scale["tile_um"] = tile_um
    return SourceFeatures(
        reader.snapshot.make_source(record), tiles.boxes, tiles.features, extractor, scale
    )
