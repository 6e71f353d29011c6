"""The images of a query and its hits, as cards for an HTML report."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from slidekin.archive import files
from slidekin.archive.search.query import Query, open_image
from slidekin.core.errors import ReadError
from slidekin.core.types import Hit, Region
from slidekin.readers.slide import Slide
from slidekin.reports.html import Card, SourceLocation
from slidekin.reports.images import encode_jpeg
from slidekin.store.snapshot import Snapshot

CARD_IMAGE_PX = 384


def build_hit_cards(snapshot: Snapshot, hits: Sequence[Hit]) -> list[Card]:
    """Return a card for each hit. If its slide is unreadable, the card has the cause instead."""
    cards: dict[int, Card] = {}
    get_source = attrgetter("source")
    for name, group in groupby(sorted(hits, key=get_source), get_source):
        record, source_hits, note, is_annotated = snapshot.find_record(name), list(group), "", False
        try:
            with files.open_source(snapshot, record) as slide:
                is_annotated = slide.has_burned_in_annotation
                for hit in source_hits:
                    cards[hit.rank] = _build_card(name, slide, hit.region, slide.slices > 1)
        except ReadError as error:
            note = error.cause
        thumbnail = None if is_annotated else snapshot.load_thumbnail(record)
        for hit in source_hits:
            box = Region(hit.x, hit.y, hit.width, hit.height)
            region = None if box[2:] == (record.width, record.height) else box
            title = _format_title(name, hit.slice)
            card = cards.get(hit.rank) or Card(title, region, None, None, note)
            if thumbnail and hit.slice is None and region:
                card = replace(
                    card, location=SourceLocation(thumbnail, record.width, record.height, box)
                )
            cards[hit.rank] = card
    return [cards[hit.rank] for hit in hits]


def build_query_card(query: Query) -> Card:
    if not len(query.features):
        return Card(query.name, None, None, None, "searched by text alone")
    if query.subject is None:
        return Card(query.name, query.region, None, None, "searched by its stored features")
    with open_image(query.subject, query.scene) as slide:
        if query.region is None and slide.slices > 1 and not slide.has_burned_in_annotation:
            image = _render_region(slide, slide.get_slice_bounds(slide.slices // 2))
            return Card(f"{query.name}, all {slide.slices} slices", None, image)
        return _build_card(query.name, slide, query.region or slide.bounds, with_overview=True)


def _build_card(name: str, slide: Slide, region: Region, with_overview: bool) -> Card:
    """Return a card for ``region``, with coordinates relative to its slice."""
    slice_index, top = divmod(max(region.y, 0), slide.slice_height)
    bounds, overview = slide.get_slice_bounds(slice_index), None
    box = None if region == bounds else region._replace(y=top)
    title = _format_title(name, slice_index if slide.slices > 1 else None)
    if slide.has_burned_in_annotation:
        return Card(title, box, None, None, "not shown: it may have patient details burned in")
    if with_overview and box:
        overview = SourceLocation(_render_region(slide, bounds), bounds.width, bounds.height, box)
    return Card(title, box, _render_region(slide, region), overview)


def _format_title(name: str, slice_index: int | None) -> str:
    return name if slice_index is None else f"{name}, slice {slice_index}"


def _render_region(slide: Slide, region: Region) -> bytes:
    """Return a JPEG of ``region``, or of the whole slide for a tile stored with no coordinates."""
    region = slide.clip_region(region) if region.width else slide.bounds
    return encode_jpeg(slide.read_thumbnail(region, CARD_IMAGE_PX))
