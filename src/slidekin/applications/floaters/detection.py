"""Detecting floaters: encoding a slide's components and classifying them against an archive."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from slidekin.applications.floaters.candidates import select_candidate_rows
from slidekin.applications.floaters.classification import THRESHOLD, classify_components
from slidekin.applications.floaters.components import Component, find_components
from slidekin.applications.floaters.fragments import Fragment, Fragments
from slidekin.archive import files
from slidekin.archive.archive import Archive
from slidekin.archive.encoding import list_encoder_warnings, load_stored_pipeline
from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search.hits import build_hits
from slidekin.archive.search.image_query import compute_query_tile_px
from slidekin.archive.search.query import Query, encode_boxes
from slidekin.archive.search.selection import find_query_sources, select_sources
from slidekin.core.errors import InputWarning, ReadError, SlidekinError
from slidekin.core.types import (
    Features,
    Int64Array,
    Progress,
    StrPath,
    ignore_progress,
    validate_mpp,
)
from slidekin.readers.slide import Slide
from slidekin.rerank.protocol import Ranking
from slidekin.store.records import SourceRecord


def find_floaters(
    archive: Archive,
    slide: StrPath,
    *,
    mpp: float | None = None,
    progress: Progress = ignore_progress,
) -> Fragments:
    """Return every tissue fragment on ``slide``, largest first, with the foreign ones flagged.

    ``slide`` is a file or the name of a stored source, with ``#N`` appended for scene N.
    ``mpp`` overrides its pixel size.
    """
    validate_mpp(mpp)
    reader = archive.get_reader()
    location = files.locate_image(reader.snapshot, slide)
    record, scene = location.record, location.scene
    # For a stored source whose file is unavailable, this call raises the cause.
    path = location.path or files.get_verified_path(reader.snapshot, cast(SourceRecord, record))
    feature_set = reader.get_feature_set(None)
    if feature_set.metric in ("hamming", "local"):
        raise SlidekinError(
            f"floaters cannot be detected with {feature_set.name}, the archive's first encoder; "
            "use an archive created with the default encoder"
        )
    pipeline = load_stored_pipeline(reader.snapshot, feature_set, archive.device)
    with Slide.open(path, scene) as image:
        warnings = files.list_scene_warnings(location, str(path), image.scene_count)
        warnings += [InputWarning(str(path), message) for message in image.warnings]
        if (kind := record.kind if record else image.stated_kind) not in (None, "slide"):
            raise ReadError(
                path, f"floaters are detected on slides, and this is of the kind {kind}"
            )
        mpp = mpp or (record.mpp if record else image.mpp)
        tile_px = compute_query_tile_px(reader, image, mpp)
        progress("finding fragments", 0)
        components, features = find_components(image, mpp, tile_px), []
        tile_counts = np.cumsum([len(component.boxes) for component in components])
        for index, component in enumerate(components):
            features.append(encode_boxes(pipeline, image, component.boxes, tile_px))
            fraction = 0.9 * tile_counts[index] / tile_counts[-1]
            progress(f"fragment {index + 1} of {len(components)}", fraction)
    # The slide's scenes, its copies and its earlier version would match a floater too.
    excluded = find_query_sources(reader, path, match_path=True)
    sources = select_sources(reader, None, excluded | {record.name} if record else excluded)
    sources = np.arange(reader.source_count) if sources is None else sources
    fragments = build_fragments(reader, sources, components, features)
    queries = [
        Query(
            feature_set.name, rows, c.boxes, path.name, region=c.region, subject=path, scene=scene
        )
        for c, rows in zip(components, features, strict=True)
    ]
    progress("done", 1)
    warnings += list_encoder_warnings({feature_set.name: pipeline})
    return Fragments(fragments, path, queries, reader, scene, warnings)


def build_fragments(
    reader: ArchiveReader,
    sources: Int64Array,
    components: Sequence[Component],
    features: Sequence[Features],
) -> list[Fragment]:
    """Classify ``components`` by comparing their ``features`` with each other and ``sources``."""
    if len(components) < 2:
        return [Fragment(*component.region, False, None, 0.0, None, []) for component in components]
    feature_set = reader.get_feature_set(None)
    candidates = select_candidate_rows(reader, feature_set.name, sources, features)
    slides = [reader.get_features(feature_set.name, rows) for rows in candidates]
    areas, fragments = np.array([component.area for component in components]), []
    results = classify_components(feature_set.metric, features, areas, slides)
    for component, result in zip(components, results, strict=True):
        matches, origin, name = [], None, None
        if result.nearest_slide is not None and result.matches:
            rows = candidates[result.nearest_slide][result.matches.rows]
            matches = build_hits(reader, Ranking(rows, result.matches.distances))
        if result.is_origin:
            origin, name = matches[0].path, matches[0].source
        score, region = result.score, component.region
        fragments.append(Fragment(*region, score > THRESHOLD, origin, score, name, matches))
    return fragments
