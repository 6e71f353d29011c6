"""Deleting the rows of removed sources, and all learned state that may hold a copy of them.

What must be refitted follows from tile ids alone, so it is also found in an archive that an
earlier release has already compacted.
"""

from dataclasses import replace

from slidekin.archive import maintenance, staleness
from slidekin.archive.reader import create_index
from slidekin.core.errors import DamagedError, SlidekinError
from slidekin.core.types import FeatureSet, Progress
from slidekin.store import checkpoints
from slidekin.store.records import IndexRecord
from slidekin.store.snapshot import Snapshot
from slidekin.store.writer import Writer


def compact_archive(writer: Writer, device: str, progress: Progress) -> list[str]:
    """Return a warning for each index that was deleted and each feature set left unpurged."""
    checkpoints.discard(writer.root)  # They may hold features of removed sources.
    maintenance.merge_segments(writer)
    warnings = []
    if writer.get_layout().segments:
        for feature_set in writer.get_layout().settings.feature_sets:
            warnings += _purge_feature_set(writer, feature_set, device, progress)
        for record in writer.get_layout().indexes:
            warnings += _purge_index(writer, record)
    else:
        _remove_learned_state(writer)
    checkpoints.discard(writer.root)  # Those of a feature set that was encoded again.
    with (
        writer.create_staging_directory()
    ):  # Entering deletes the files of an interrupted cluster ``add``.
        writer.vacuum()
    return warnings


def _purge_index(writer: Writer, record: IndexRecord) -> list[str]:
    index = create_index(
        writer.get_layout().settings, record.feature_set, record.name, record.options
    )
    if not staleness.is_fitted_on_removed_tiles(writer, record, index):
        return []
    try:
        maintenance.store_index(writer, record.feature_set, record.name, record.options)
    except DamagedError:
        raise
    except SlidekinError as error:
        with writer.open_transaction() as transaction:
            transaction.remove_index((record.feature_set, record.name))
        return [_describe_deletion(record, error)]
    return []


def _purge_feature_set(
    writer: Writer, feature_set: FeatureSet, device: str, progress: Progress
) -> list[str]:
    """Refit a derived feature set whose state may hold copies. That needs every slide's pixels."""
    if not writer.get_layout().states.get(feature_set.name):
        return []
    snapshot = Snapshot.load(writer.root)
    if snapshot.next_tile == sum(source.tile_count for source in snapshot.sources):
        return []
    from slidekin.archive.encoding import load_stored_pipeline  # Imports the imaging libraries.

    try:
        if not load_stored_pipeline(snapshot, feature_set, device).may_hold_copies():
            return []
        return _reencode_feature_set(writer, snapshot, feature_set, device, progress)
    except DamagedError:
        raise
    except SlidekinError as error:
        return [
            f"the fitted state of the feature set {feature_set.name} may hold vectors of removed "
            f"sources, and it could not be refitted: {error}. Fix that and run `compact` again"
        ]


def _reencode_feature_set(
    writer: Writer, snapshot: Snapshot, feature_set: FeatureSet, device: str, progress: Progress
) -> list[str]:
    """Replace a feature set's state, features and indexes in one transaction."""
    from slidekin.archive.ingest.backfill import encode_feature_sets

    (refitted,), states, arrays = encode_feature_sets(
        writer, snapshot, [feature_set], device, progress
    )
    feature_sets = (refitted if s == feature_set else s for s in snapshot.settings.feature_sets)
    segments = {
        segment_id: replace(segment, arrays=segment.arrays | arrays[segment_id])
        for segment_id, segment in snapshot.segments.items()
    }
    settings = replace(snapshot.settings, feature_sets=tuple(feature_sets))
    updated = replace(snapshot, settings=settings, segments=segments, indexes=[])
    records = [record for record in snapshot.indexes if record.feature_set == feature_set.name]
    rebuilt, warnings = {}, []
    for record in records:
        try:
            rebuilt[record.id] = maintenance.write_index(
                writer, updated, feature_set.name, record.name, record.options
            )
        except SlidekinError as error:
            warnings.append(_describe_deletion(record, error))
    with writer.open_transaction() as transaction:
        transaction.set_settings(settings)
        transaction.remove_states()
        transaction.put_states(snapshot.states | states)
        for segment_id, segment in segments.items():
            transaction.put_segment(segment_id, segment)
        for record in records:
            key = feature_set.name, record.name
            transaction.remove_index(key)
            if record.id in rebuilt:
                transaction.put_index(
                    key, record.options, snapshot.content_version, *rebuilt[record.id]
                )
    return warnings


def _remove_learned_state(writer: Writer) -> None:
    """Delete the indexes and states of an archive with no sources. The next ``add`` refits them."""
    settings = writer.get_layout().settings
    feature_sets = tuple(
        replace(s, recipe=None) if s.name in writer.get_layout().states else s
        for s in settings.feature_sets
    )
    with writer.open_transaction() as transaction:
        transaction.set_settings(replace(settings, feature_sets=feature_sets))
        transaction.remove_indexes()
        transaction.remove_states()


def _describe_deletion(record: IndexRecord, error: SlidekinError) -> str:
    return (
        f"the {record.name} index of {record.feature_set} was deleted, as it was fitted on removed "
        f"sources and could not be refitted: {error}"
    )
