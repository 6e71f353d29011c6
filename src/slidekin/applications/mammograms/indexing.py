"""Adding each region of interest to an ordinary archive as a source."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

import numpy as np
from PIL import Image

from slidekin.applications.mammograms import regions
from slidekin.applications.mammograms.breast import sample_breast_region
from slidekin.applications.mammograms.findings import CALCIFICATION, MASS, NORMAL
from slidekin.applications.mammograms.tables import MammogramEntry, read_entries
from slidekin.archive.archive import Archive
from slidekin.archive.crops import CROPS_DIRECTORY, MAMMOGRAM_COLUMN, MASKS_DIRECTORY, delete_crop
from slidekin.archive.search.filters import Where
from slidekin.archive.settings import discard_new_archive_on_error
from slidekin.core.errors import InputWarning, ReadError, SlidekinError
from slidekin.core.outputs import make_file_stems, write_atomically
from slidekin.core.types import Failure, Progress, Region, StrPath, ignore_progress
from slidekin.readers.fingerprint import hash_files
from slidekin.readers.table import Row, Table
from slidekin.store import catalogue

DEFAULT_ENCODER = "convergence"
FINDING, MAMMOGRAM_HASH, REGION, OUTLINE = "finding", "film_hash", "region", "outline"
"""With ``MAMMOGRAM_COLUMN``, the metadata columns that every region is given."""


@dataclass
class IndexingResult:
    """``masses``, ``normal`` and ``calcifications`` count all that the archive now holds.

    ``drawn`` counts the new normal regions that were sampled at random. ``unplaced`` lists
    abnormal mammograms for which no table gives a region.
    """

    added: int = 0
    drawn: int = 0
    masses: int = 0
    normal: int = 0
    unplaced: list[str] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)
    calcifications: int = 0
    warnings: list[InputWarning] = field(default_factory=list)


def add_regions(
    archive: StrPath,
    tables: StrPath | Iterable[StrPath],
    *,
    encoder: Sequence[str] | str = (),
    where: Where = None,
    seed: int = 0,
    device: str = "cpu",
    progress: Progress = ignore_progress,
) -> IndexingResult:
    """Index the regions in ``tables``, creating ``archive`` if it does not exist.

    From normal mammograms with no region, regions of the masses' sizes are sampled inside the
    breast until the two findings have equal counts. Local descriptors get an adaptively weighted
    vocabulary tree.
    """
    entries = read_entries([tables] if isinstance(tables, str | PathLike) else tables, where)
    root = Path(archive).expanduser().resolve()
    region_entries = [entry for entry in entries if entry.region or entry.mask]
    image_entries = [entry for entry in entries if not (entry.region or entry.mask)]
    has_sources = catalogue.exists(root) and bool(Archive.open(root).sources())
    if not region_entries and not has_sources:
        raise SlidekinError(
            "no row gives a region; add the columns x, y and radius, or x, y, width and height, "
            "or mask"
        )
    with discard_new_archive_on_error(root):
        encoders = encoder or (() if has_sources else DEFAULT_ENCODER)
        target = Archive.create(root, encoders, kind="radiology", exist_ok=True, device=device)
    batch = _RegionBatch(target)
    for index, entry in enumerate(region_entries):
        progress(entry.path.name, index / len(region_entries))
        batch.add_entry(entry)
    batch.sample_normal_regions([entry for entry in image_entries if entry.finding == NORMAL], seed)
    result = batch.commit(progress)
    paths_with_regions = {entry.path for entry in region_entries}
    result.unplaced = [
        str(e.path)
        for e in image_entries
        if e.finding != NORMAL and e.path not in paths_with_regions
    ]
    return result


class _RegionBatch:
    """Regions whose crops have been written, and which wait to be encoded."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self._result = archive, IndexingResult()
        self._stored = {source.name: source.metadata for source in archive.sources()}
        if any(FINDING not in metadata for metadata in self._stored.values()):
            raise SlidekinError(f"{archive.path}: this archive holds other images; make a new one")
        self._rows: dict[str, dict[str, str]] = {}
        self._warnings: dict[InputWarning, None] = {}

    def add_entry(self, entry: MammogramEntry) -> None:
        try:
            with regions.open_mammogram(entry.path) as mammogram:
                regions.check_storable(mammogram)
                if entry.mask:
                    region, mask = regions.read_mask(entry.mask, mammogram, entry.region)
                else:
                    assert entry.region
                    region, mask = entry.region, regions.create_ellipse_mask(entry.region)
                crop = regions.extract_crop(mammogram, region)
        except ReadError as error:
            self._result.failed.append(Failure(error.path, str(error)))
            return
        for message in (*entry.warnings, *mammogram.warnings):
            self._warnings[InputWarning(str(entry.path), message)] = None
        # Named by content, so that a region is the same source if its mammogram is moved.
        digest = hashlib.sha256(crop.tobytes()).hexdigest()[:6]
        name = f"{make_file_stems({'': entry.path.stem})['']}-{region.x}-{region.y}-{digest}.png"
        if not (self._archive.path / CROPS_DIRECTORY / name).exists():
            self._save_image(Image.fromarray(crop), CROPS_DIRECTORY, name)
        if entry.finding == MASS:
            self._save_image(Image.fromarray(mask), MASKS_DIRECTORY, name)
        shape = "mask" if entry.mask else "ellipse"
        self._rows[name] = entry.metadata | {
            FINDING: entry.finding,
            MAMMOGRAM_COLUMN: str(entry.path),
            MAMMOGRAM_HASH: hash_files([entry.path]),
            REGION: ",".join(map(str, region)),
            OUTLINE: shape if entry.finding == MASS else "",
        }

    def sample_normal_regions(self, entries: list[MammogramEntry], seed: int) -> None:
        """Sample ``entries`` round-robin, so that normal tissue comes from the most patients."""
        sizes: dict[str, Counter[int]] = {MASS: Counter(), NORMAL: Counter()}
        for row in (self._stored | self._rows).values():
            sizes.get(row[FINDING], Counter())[
                max(Region.from_values(row[REGION].split(","))[2:])
            ] += 1
        missing_count = max(0, sizes[MASS].total() - sizes[NORMAL].total())
        rng = np.random.default_rng([seed, len(self._stored)])
        queue = [entries[index] for index in rng.permutation(len(entries))]
        for size_px in list((sizes[MASS] - sizes[NORMAL]).elements())[:missing_count]:
            for entry in list(queue):
                queue.remove(entry)
                try:
                    with regions.open_mammogram(entry.path) as mammogram:
                        regions.check_storable(mammogram)
                        region = sample_breast_region(mammogram, size_px, rng)
                except ReadError as error:
                    self._result.failed.append(Failure(error.path, str(error)))
                    continue
                queue.append(entry)
                if region:
                    self.add_entry(replace(entry, region=region))
                    self._result.drawn += 1
                    break

    def commit(self, progress: Progress) -> IndexingResult:
        archive, result, directory = (
            self._archive,
            self._result,
            self._archive.path / CROPS_DIRECTORY,
        )
        if self._rows:
            rows = [Row(directory, 0, row | {"path": name}) for name, row in self._rows.items()]
            columns = list(dict.fromkeys(column for row in rows for column in row.cells))
            table = Table(directory / "regions", columns, rows)
            paths = [directory / name for name in self._rows if name not in self._stored]
            added = archive.add(paths, metadata=table, progress=progress)
            result.added, result.failed = len(added.added), result.failed + added.failed
            for path in added.empty:
                delete_crop(archive.path, Path(path).name)
            blank_rows = [self._rows[Path(path).name] for path in added.empty]
            result.failed += [
                Failure(
                    row[MAMMOGRAM_COLUMN],
                    f"{row[MAMMOGRAM_COLUMN]}: the region {row[REGION]} is blank",
                )
                for row in blank_rows
            ]
        findings = Counter(source.metadata[FINDING] for source in archive.sources())
        result.masses, result.normal = findings[MASS], findings[NORMAL]
        result.calcifications, result.warnings = findings[CALCIFICATION], list(self._warnings)
        for feature_set in archive.feature_sets if findings else ():
            stored = archive.list_indexes(feature_set.name).get("vocabulary", {})
            if feature_set.metric == "local":
                options = {"weighting": "adaptive", **stored}
                archive.index("vocabulary", encoder=feature_set.name, **options)
        return result

    def _save_image(self, image: Image.Image, directory: str, name: str) -> None:
        with write_atomically(
            self._archive.path / directory / name, Path.is_file
        ) as temporary_path:
            image.save(temporary_path, "PNG", compress_level=1)
