"""Classification of a file's images into scans and associated images.

Associated images (label, macro, overview, thumbnail) can show a patient's name, so an image that
is not the main one counts as a scan only if its metadata gives evidence for that.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from slidekin.core.types import MICROSCOPE_MPP_RANGE

ASSOCIATED_WORDS = frozenset(
    ("label", "macro", "overview", "thumbnail", "thumb", "preview", "barcode")
)
_FILLER_WORDS = frozenset(("image", "img", "slide", "photo", "x"))
_SCENE_NAME = re.compile(r"(scan|scene|region|roi|position|pos|field)[ _#:-]*\d+$", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_MAX_SCAN_MPP = 4.0
_OVERVIEW_MPP_RATIO = 8
"""An image past ``_MAX_SCAN_MPP`` that is this much coarser than another is an overview."""
_MACRO_ASPECTS = 2.3, 3.3
_MAX_PHOTO_PX = 5000
"""Label and macro cameras produce no longer side."""
_MAX_MEASURED_IMAGES = 4


@dataclass(frozen=True, slots=True)
class ImageInfo:
    """The metadata of one image in a file. ``mpp`` is None if the file states no pixel size."""

    name: str
    width: int
    height: int
    mpp: float | None
    is_pyramidal: bool
    is_tiled: bool = False

    @property
    def area(self) -> int:
        return self.width * self.height


def is_associated_name(name: str) -> bool:
    """Return whether ``name`` only names an associated image, as "a.czi - macro image" does."""
    words = _split_words(name.rpartition(" - ")[2]) - _FILLER_WORDS
    return bool(words) and words <= ASSOCIATED_WORDS


def select_scans(
    images: Sequence[ImageInfo], measure_texture: Callable[[int], float] | None = None
) -> list[int]:
    """Return the indices of the scans in ``images``: the largest first, then in file order.

    ``measure_texture`` returns the textured area of the image at an index. It is called only if
    the metadata does not identify a scan.
    """
    candidates = {i: image for i, image in enumerate(images) if not is_associated_name(image.name)}
    # "case 7 label" is a label beside "case 7", but "double label" may be the name of every scan.
    candidates = {
        i: image
        for i, image in candidates.items()
        if not _split_words(image.name) & ASSOCIATED_WORDS
    } or candidates
    candidates = {
        i: image for i, image in candidates.items() if (image.mpp or 0) <= MICROSCOPE_MPP_RANGE[1]
    } or candidates
    shaped_as_scans = {i: image for i, image in candidates.items() if not _has_macro_shape(image)}
    # Without a scale, a small square image beside an elongated one may well be the label.
    if any(_has_scan_mpp(image) or image.is_pyramidal for image in shaped_as_scans.values()):
        candidates = shaped_as_scans
    if not candidates:
        return []
    main_image = _select_main_image(candidates, measure_texture)
    finest_mpp = min((image.mpp for image in candidates.values() if image.mpp), default=0)
    scans = [
        i
        for i, image in candidates.items()
        if image is main_image or _is_scan(image, main_image, finest_mpp)
    ]
    largest = max(scans, key=lambda i: images[i].area)
    return [largest, *(i for i in scans if i != largest)]


def _select_main_image(
    candidates: dict[int, ImageInfo], measure_texture: Callable[[int], float] | None
) -> ImageInfo:
    """Return the image that is most certainly a scan.

    A macro image shows the scan's tissue in fewer pixels, and a label shows none, so the scan has
    the largest textured area even if it is not the largest image.
    """
    image = max(
        candidates.values(),
        key=lambda image: (_has_scan_mpp(image), image.is_pyramidal, image.area),
    )
    index_by_area = {other.area: index for index, other in reversed(candidates.items())}
    is_identified = _has_scan_mpp(image) or image.is_pyramidal or not _has_photo_size(image)
    if is_identified or measure_texture is None or len(index_by_area) == 1:
        return image
    areas = sorted(index_by_area, reverse=True)[:_MAX_MEASURED_IMAGES]
    return candidates[max((index_by_area[area] for area in areas), key=measure_texture)]


def _is_scan(image: ImageInfo, main_image: ImageInfo, finest_mpp: float) -> bool:
    # Some writers repeat the scan's resolution tags on the label, which they store in strips.
    if main_image.is_tiled and not (image.is_tiled or image.name) and _has_photo_size(image):
        return False
    if image.mpp and main_image.mpp:
        return _has_scan_mpp(image) or image.mpp < _OVERVIEW_MPP_RATIO * finest_mpp
    return (
        not _has_photo_size(image)
        or _SCENE_NAME.search(image.name) is not None
        or (image.width, image.height) == (main_image.width, main_image.height)
        or (image.is_pyramidal and (not main_image.mpp or image.area > main_image.area))
    )


def _has_macro_shape(image: ImageInfo) -> bool:
    """Return whether the image could be a photo of a whole 75 x 25 mm glass slide."""
    short_px, long_px = sorted((image.width, image.height))
    return (
        _MACRO_ASPECTS[0] * short_px <= long_px <= min(_MACRO_ASPECTS[1] * short_px, _MAX_PHOTO_PX)
        and not image.is_pyramidal
        and not _SCENE_NAME.search(image.name)
    )


def _has_photo_size(image: ImageInfo) -> bool:
    return max(image.width, image.height) <= _MAX_PHOTO_PX


def _has_scan_mpp(image: ImageInfo) -> bool:
    return image.mpp is not None and image.mpp <= _MAX_SCAN_MPP


def _split_words(name: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(name)}
