"""The result of floater detection, with its report and its QuPath export."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from slidekin.archive.reader import ArchiveReader
from slidekin.archive.search.hit_cards import CARD_IMAGE_PX, build_hit_cards
from slidekin.archive.search.query import Query
from slidekin.core.errors import InputWarning
from slidekin.core.types import Hit, Region, StrPath
from slidekin.exchange.qupath import Annotation, write_annotations
from slidekin.readers.slide import Slide
from slidekin.reports.html import Card, SourceLocation, render_template, save_html
from slidekin.reports.images import encode_jpeg

_OVERVIEW_PX = 1200
_MAX_REPORTED_SUSPECTS = 50


@dataclass(frozen=True, slots=True)
class Fragment:
    """A connected component of tissue. It is a ``suspect`` if its ``score``, 0 to 1, exceeds 0.5.

    ``origin`` and ``origin_source`` are the path and name of a suspect's likely origin, or None if
    no stored slide matches. A suspect's ``matches`` are the most similar tiles of the nearest
    stored slide, whether or not that is near enough to be its origin.
    """

    x: int
    y: int
    width: int
    height: int
    suspect: bool
    origin: str | None
    score: float
    origin_source: str | None
    matches: list[Hit]

    @property
    def region(self) -> Region:
        return Region(self.x, self.y, self.width, self.height)

    @property
    def verdict(self) -> str:
        if not self.suspect:
            return "own tissue"
        if self.origin_source is None:
            return "foreign, origin not in this archive"
        return f"foreign, likely from {self.origin_source}"


class Fragments(list[Fragment]):
    """The fragments of the file ``slide``, largest first. Reports number them from 1.

    ``queries`` has the encoded tiles of each, ready for ``Archive.search``.
    """

    def __init__(
        self,
        fragments: Iterable[Fragment],
        slide: Path,
        queries: Sequence[Query],
        reader: ArchiveReader,
        scene: int = 0,
        warnings: Sequence[InputWarning] = (),
    ) -> None:
        super().__init__(fragments)
        self.slide, self.queries, self.reader = slide, queries, reader
        self.scene, self.warnings = scene, warnings

    def build_annotations(self) -> list[Annotation]:
        """Return each fragment's box as a QuPath annotation, with its verdict and score."""
        return [
            Annotation(
                fragment.region,
                f"{ordinal}: {fragment.verdict}",
                "Suspect" if fragment.suspect else "Own tissue",
                {"score": fragment.score},
            )
            for ordinal, fragment in enumerate(self, 1)
        ]

    def to_geojson(self, path: StrPath) -> None:
        """Write the fragments as QuPath annotations."""
        write_annotations(path, self.build_annotations(), self.slide, self.scene)

    def report(self, path: StrPath) -> None:
        """Write one self-contained HTML page: the slide, and each suspect beside its matches."""
        save_html(Path(path), self.to_html())

    def to_html(self) -> str:
        suspects = [index for index, fragment in enumerate(self) if fragment.suspect]
        displayed = sorted(suspects, key=lambda index: -self[index].score)[:_MAX_REPORTED_SUSPECTS]
        with Slide.open(self.slide, self.scene) as slide:
            thumbnail = encode_jpeg(slide.read_thumbnail(slide.bounds, _OVERVIEW_PX))
            overview = SourceLocation(thumbnail, slide.width, slide.height, slide.bounds)
            rows = [
                (index + 1, self[index], self._build_cards(slide, index)) for index in displayed
            ]
        return render_template(
            "floaters.html",
            name=self.slide.name + (f"#{self.scene}" if self.scene else ""),
            overview=overview,
            fragments=self,
            suspects=len(suspects),
            rows=rows,
        )

    def _build_cards(self, slide: Slide, index: int) -> list[Card]:
        """Return cards for the fragment at ``index``, one of its tiles, and its matches."""
        fragment, query = self[index], self.queries[index]
        regions = {
            "The fragment": fragment.region,
            "One of its tiles": Region.from_values(query.boxes[0]),
        }
        return [
            Card(title, region, encode_jpeg(slide.read_thumbnail(region, CARD_IMAGE_PX)))
            for title, region in regions.items()
        ] + build_hit_cards(self.reader.snapshot, fragment.matches)
