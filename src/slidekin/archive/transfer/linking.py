"""Finding the slide that a feature file was extracted from."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from slidekin.core.errors import ReadError, SlidekinError
from slidekin.core.types import StrPath
from slidekin.exchange.feature_files import FeatureFile
from slidekin.readers.discovery import Candidate, discover_images
from slidekin.readers.slide import Slide
from slidekin.readers.table import normalize_text
from slidekin.reports.images import encode_jpeg

_THUMBNAIL_PX = 512


@dataclass(frozen=True, slots=True)
class LinkedSlide:
    """``width`` and ``height`` are in pixels, and ``mpp`` is the value that the file records."""

    path: Path
    width: int
    height: int
    mpp: float | None


class SlideLookup:
    """The images under ``paths``, indexed by the names that toolkits give their feature files."""

    def __init__(self, paths: Iterable[StrPath]) -> None:
        discovery = discover_images(paths)
        if discovery.failures and not discovery.candidates:
            raise SlidekinError(discovery.failures[0].error)
        self._by_name: dict[str, list[Candidate]] = defaultdict(list)
        for candidate in discovery.candidates.values():
            name, stem = (
                normalize_text(candidate.discovered_path.name),
                normalize_text(candidate.discovered_path.stem),
            )
            for key in {name, stem, stem.removesuffix(".ome")}:
                self._by_name[key].append(candidate)

    def list_candidates(self, feature_path: Path) -> list[Candidate]:
        """Return the images whose name or stem equals the stem of ``feature_path``."""
        return self._by_name.get(normalize_text(feature_path.stem), [])

    def find_slide(self, file: FeatureFile, mpp: float | None) -> LinkedSlide | None:
        """Return the candidate that contains the tiles of ``file``, or None if there are none.

        Among several, choose the one whose parent directories best match those of ``file``.
        ``mpp`` applies to a slide that records no pixel size.
        """
        slides_by_depth, errors = defaultdict(list), []
        for candidate in self.list_candidates(file.path):
            try:
                slide = _validate_slide(file, candidate.path, mpp)
                slides_by_depth[_count_common_parents(file.path, candidate.discovered_path)].append(
                    slide
                )
            except ReadError as error:
                errors.append(error)
        if errors and not slides_by_depth:
            raise ReadError(file.path, f"its slide {errors[0].path}: {errors[0].cause}")
        best = slides_by_depth[max(slides_by_depth, default=0)]
        if len(best) > 1:
            raise ReadError(file.path, f"its slide could be {best[0].path} or {best[1].path}")
        return best[0] if best else None


def make_thumbnail(path: str) -> bytes | None:
    """Return a JPEG thumbnail of the slide, or None if it has a burned-in annotation."""
    with Slide.open(path) as slide:
        if slide.has_burned_in_annotation:
            return None
        return encode_jpeg(slide.read_thumbnail(slide.bounds, _THUMBNAIL_PX))


def _validate_slide(file: FeatureFile, path: Path, mpp: float | None) -> LinkedSlide:
    """Return the slide at ``path``, or raise if its size contradicts the contents of ``file``."""
    with Slide.open(path) as slide:
        linked = LinkedSlide(path, slide.width, slide.height, slide.mpp)
    size, max_corner = (linked.width, linked.height), file.corners.max(axis=0)
    if file.in_microns:
        # With no pixel size this check passes, and ``FeatureFile.compute_boxes`` raises later.
        max_corner = max_corner / (linked.mpp or mpp or float("inf"))
    if file.slide_size not in (None, size) or (max_corner > size).any():
        raise ReadError(path, f"it is {size[0]} x {size[1]} px, which does not fit these features")
    return linked


def _count_common_parents(first: Path, second: Path) -> int:
    """Return how many parent directories, from the innermost, have the same names."""
    pairs = zip(reversed(first.parent.parts), reversed(second.parent.parts), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
