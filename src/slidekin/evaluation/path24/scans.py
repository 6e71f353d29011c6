"""The slides of a study and their test patches, read from a table."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from slidekin.core.errors import ReadError, SlidekinError
from slidekin.core.types import Region, StrPath, validate_mpp
from slidekin.evaluation.dataset import BOX_COLUMNS, parse_patches, parse_split
from slidekin.evaluation.features import Patch
from slidekin.readers.slide import Slide
from slidekin.readers.table import Row, normalize_text, read_table

PATCH_PX = 1000
PATCH_UM = 500
"""The patch size in microns: 1000 px at 20x."""
WINDOW_PX = 50
"""The patch size at 1x."""
MAX_THUMBNAIL_PIXELS = 2**27
_SIZE_TOLERANCE = 0.02


@dataclass(frozen=True, slots=True)
class Scan:
    """A slide on which a patch is ``patch_px`` full-resolution pixels wide.

    ``tests`` are its test patches, which are centred on the table's ``boxes``. ``artefact_path``
    is a PNG mask of the areas to exclude.
    """

    path: Path
    patch_px: int
    tests: tuple[Region, ...] = ()
    boxes: tuple[Region, ...] = ()
    artefact_path: Path | None = None

    @property
    def whitened_regions(self) -> tuple[Region, ...]:
        return tuple(sorted({*self.tests, *self.boxes}))

    @property
    def resized_count(self) -> int:
        """The number of ``boxes`` whose size differs from the patch size."""
        return sum(
            any(abs(length / self.patch_px - 1) > _SIZE_TOLERANCE for length in box[2:])
            for box in self.boxes
        )

    def create_training_patch(self, region: Region) -> Patch:
        # A pixel of a downsampled level can cross the patch edge, so nearby boxes are whitened too.
        margin = self.patch_px // 16
        nearby_boxes = (
            box
            for box in self.whitened_regions
            if -box.width - margin < box.x - region.x < region.width + margin
            and -box.height - margin < box.y - region.y < region.height + margin
        )
        return Patch(self.path, region, tuple(nearby_boxes))


def read_scans(
    table_path: StrPath, mpp: float | None = None, artefacts: StrPath | None = None
) -> list[Scan]:
    """Return the slides of a table, in order of first occurrence. Only their headers are read.

    ``mpp`` applies to slides with no pixel size. ``artefacts`` is a directory of PNG masks.
    """
    validate_mpp(mpp)
    table = read_table(table_path, ("path", *BOX_COLUMNS))
    table.require_columns("path", *BOX_COLUMNS)
    rows: dict[Path, list[Row]] = defaultdict(list)
    boxes: dict[Path, list[tuple[Row, Region]]] = defaultdict(list)
    for row, patch in zip(table.rows, parse_patches(table, table.rows), strict=True):
        rows[patch.path].append(row)
        if "split" not in table.columns or parse_split(row) == "query":
            if patch.region is None:
                raise row.make_error("a test box needs x, y, width and height")
            boxes[patch.path].append((row, patch.region))
    if not boxes:
        raise ReadError(table.path, "it has no test box: a row with a box, whose split is query")
    masks = _match_artefact_masks(Path(artefacts).expanduser(), list(rows)) if artefacts else {}
    return [
        _read_scan(path, _parse_mpp(rows[path]), mpp, boxes[path], masks.get(path)) for path in rows
    ]


def _parse_mpp(rows: list[Row]) -> float | None:
    """Return the ``mpp`` on which the ``rows`` of one slide agree, or None if none has one."""
    mpp = None
    for row in (row for row in rows if row["mpp"]):
        if row.parse_float("mpp") <= 0:
            raise row.make_error(f"mpp must be above 0, got {row['mpp']}")
        if mpp not in (None, row.parse_float("mpp")):
            raise row.make_error(f"mpp is {row['mpp']}, but an earlier row of this slide has {mpp}")
        mpp = row.parse_float("mpp")
    return mpp


def _read_scan(
    path: Path,
    table_mpp: float | None,
    default_mpp: float | None,
    boxes: list[tuple[Row, Region]],
    artefact_path: Path | None,
) -> Scan:
    with Slide.open(path) as slide:
        patch_px = _compute_patch_size(slide, table_mpp or slide.mpp or default_mpp)
        tests = tuple(_compute_test_region(slide, row, box, patch_px) for row, box in boxes)
    return Scan(path, patch_px, tests, tuple(box for _, box in boxes), artefact_path)


def _compute_patch_size(slide: Slide, mpp: float | None) -> int:
    """Return the patch size in full-resolution pixels, and validate it against the slide's size."""
    if mpp is None:
        raise ReadError(
            slide.path, "it records no pixel size; pass --mpp (0.5 at 20x) or add a column mpp"
        )
    patch_px, size = round(PATCH_UM / mpp), f"{slide.width} x {slide.height} px at {mpp:g} µm/px"
    if patch_px > min(slide.width, slide.height):
        raise ReadError(slide.path, f"{size} is smaller than one patch of {PATCH_UM} µm")
    if patch_px < WINDOW_PX:
        raise ReadError(slide.path, f"{size} is coarser than 1x; check the pixel size")
    if slide.width * slide.height * (WINDOW_PX / patch_px) ** 2 > MAX_THUMBNAIL_PIXELS:
        raise ReadError(
            slide.path,
            f"{size} exceeds the limit of {MAX_THUMBNAIL_PIXELS:,} px at 1x; check the pixel size",
        )
    return patch_px


def _compute_test_region(slide: Slide, row: Row, box: Region, patch_px: int) -> Region:
    """Return the patch centred on ``box``, so that test and training patches have one scale."""
    try:
        x, y, width, height = slide.clip_region(box)
    except SlidekinError as error:
        raise row.make_error(str(error)) from error
    left = min(max(x + (width - patch_px) // 2, 0), slide.width - patch_px)
    top = min(max(y + (height - patch_px) // 2, 0), slide.height - patch_px)
    return Region(left, top, patch_px, patch_px)


def _match_artefact_masks(directory: Path, slide_paths: list[Path]) -> dict[Path, Path]:
    """Return the PNGs of ``directory``, keyed by the path of the slide that each is named after."""
    mask_paths = sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() == ".png")
    if not mask_paths:
        raise ReadError(directory, "expected a directory that contains .png masks of artefacts")
    masks: dict[Path, Path] = {}
    for mask_path in mask_paths:
        name = normalize_text(mask_path.stem)
        matches = [
            path for path in slide_paths if name in map(normalize_text, (path.stem, path.name))
        ]
        if len(matches) != 1:
            raise ReadError(
                mask_path, f"its name matches {len(matches)} of the table's slides; expected 1"
            )
        if (first_path := masks.setdefault(matches[0], mask_path)) != mask_path:
            raise ReadError(mask_path, f"{first_path.name} is a mask for the same slide")
    return masks
