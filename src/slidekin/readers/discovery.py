"""Discovery of the images under a set of paths, without duplicates."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from slidekin.core.errors import InputWarning
from slidekin.core.types import Failure, StrPath
from slidekin.readers import unsupported
from slidekin.readers.scenes import ASSOCIATED_WORDS
from slidekin.readers.signatures import DICOM_SUFFIXES, is_dicom, is_nifti, may_be_ome_tiff

if TYPE_CHECKING:
    from slidekin.readers.dicom.series import Series

_TIFF_SUFFIXES = {".tif", ".tiff", ".btf", ".tf2", ".tf8"}
_SLIDE_SUFFIXES = {
    *unsupported.SLIDE_SUFFIXES,
    *_TIFF_SUFFIXES,
    *(".svs", ".ndpi", ".vms", ".vmu", ".scn", ".mrxs", ".svslide", ".bif", ".czi", ".avs"),
    *(".qptiff", ".ptif", ".lsm"),
}
_SUFFIXES = _SLIDE_SUFFIXES | {
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".pgm", ".ppm", ".jp2", ".j2k"),
    ".swc",
}
_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_SIDECAR_NAME = re.compile(rf"(.+?)[ _.-]+(?:{'|'.join(ASSOCIATED_WORDS)})(?:[ _-]?image)?\.[\w.]+")
_VMS_PART = re.compile(rb"^(?:ImageFile[^=]*|MapFile|MacroImage)=(.+?)\s*$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Candidate:
    """One image. ``discovered_path`` may be a link, ``path`` is resolved, ``files`` hold its data.

    The ``discovered_path`` of a series that is the only image in its directory is that directory.
    """

    discovered_path: Path
    path: Path
    files: tuple[Path, ...]


@dataclass
class Discovery:
    """The result of ``discover_images``. ``candidates`` is keyed by resolved path."""

    candidates: dict[Path, Candidate] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    warnings: list[InputWarning] = field(default_factory=list)
    """Skipped files that users may expect to be read, such as those in unsupported formats."""
    _ome_files: dict[Path, tuple[Path, ...]] = field(default_factory=dict)
    _visited: set[Path] = field(default_factory=set)
    _series: dict[Path, Series] = field(default_factory=dict)

    def _walk_directory(self, directory: Path, is_root: bool = False) -> None:
        real_directory = directory.resolve()
        if (
            real_directory in self._visited or (real_directory / "Slidedat.ini").exists()
        ):  # The data of an MRXS slide.
            return
        self._visited.add(real_directory)
        try:
            with os.scandir(real_directory) as listing:
                entries = list(listing)
            if any(entry.name in unsupported.ZARR_METADATA_NAMES for entry in entries):
                self._report_zarr(directory, is_root)
                return
            entries = [
                entry
                for entry in entries
                if entry.name[0] != "." and entry.name not in _SYSTEM_DIRECTORIES
            ]
            # Links come last, so that a slide is named after its own file.
            entries.sort(key=lambda entry: (entry.is_symlink(), entry.name))
            files = [
                (real_directory / entry.name, entry.is_symlink())
                for entry in entries
                if not _is_directory(entry)
            ]
            vms_parts = {part for path, _ in files for part in _list_vms_parts(path)}
        except OSError as error:
            self.failures.append(Failure(str(directory), f"{directory}: {error.strerror}"))
            return
        sidecars = _find_sidecars([path for path, _ in files])
        for path, is_link in files:
            if path in vms_parts:
                continue
            if not is_image(path):
                if message := unsupported.describe_unsupported_format(path):
                    self.warnings.append(InputWarning(str(path), message))
            elif path in sidecars:
                message = (
                    f"it was skipped as the label or overview of {sidecars[path].name}; "
                    "to add it, give its path"
                )
                self.warnings.append(InputWarning(str(path), message))
            else:
                self._add_candidate(
                    path, Path(os.path.realpath(path)) if is_link else path, is_from_walk=True
                )
        for entry in filter(_is_directory, entries):
            self._walk_directory(real_directory / entry.name)

    def _report_zarr(self, directory: Path, is_root: bool) -> None:
        """Record a Zarr store as a failure if it was requested by path, else as a warning."""
        if is_root:
            self.failures.append(
                Failure(str(directory), f"{directory}: {unsupported.ZARR_MESSAGE}")
            )
        else:
            self.warnings.append(InputWarning(str(directory), unsupported.ZARR_MESSAGE))

    def _add_candidate(self, found_as: Path, path: Path, is_from_walk: bool = False) -> None:
        files: tuple[Path, ...] = (path, *_list_vms_parts(path))
        if path.suffix.lower() == ".mrxs":
            files += tuple(sorted(path.with_suffix("").glob("[!.]*.[dD][aA][tT]")))
        elif path.suffix.lower() in _TIFF_SUFFIXES:
            files = self._ome_files.get(path) or _list_ome_files(path)
            if len(files) > 1:
                self._ome_files |= dict.fromkeys(files, files)
            if files[0] != path:
                found_as = path = files[0]
        elif _is_dicom_candidate(path):
            series = self._get_series(path, is_from_walk)
            if is_from_walk and not series.is_image:
                if series.skip_reason:
                    self.warnings.append(InputWarning(str(found_as), series.skip_reason))
                return
            files = series.files
            if files[0] != path or series.directory:
                found_as, path = series.directory or files[0], files[0]
        self.candidates.setdefault(path, Candidate(found_as, path, files))

    def _get_series(self, path: Path, is_from_walk: bool) -> Series:
        from slidekin.readers.dicom.series import find_series, scan_series

        if is_from_walk and path not in self._series:
            self._series |= scan_series(path.parent)
        if path not in self._series:
            series = find_series(path)
            self._series |= dict.fromkeys(series.files, series)
        return self._series[path]


def discover_images(paths: Iterable[StrPath]) -> Discovery:
    """Return the images in ``paths``, walking directories, in a deterministic order."""
    result = Discovery()
    for provided in paths:
        path = Path(provided).expanduser().absolute()
        if path.is_dir():
            result._walk_directory(path, is_root=True)
        elif path.exists():
            result._add_candidate(path, path.resolve())
        else:
            result.failures.append(
                Failure(str(path), f"{path}: there is no such file or directory")
            )
    return result


def find_directory_series(directory: Path) -> Path | None:
    """Return the first file of the DICOM series that is the only image in ``directory``, if any."""
    from slidekin.readers.dicom.series import scan_series

    return next(
        (series.files[0] for series in scan_series(directory).values() if series.directory), None
    )


def _is_directory(entry: os.DirEntry[str]) -> bool:
    return Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()


def _list_vms_parts(path: Path) -> list[Path]:
    """Return the images that a Hamamatsu index file lists, its macro image among them."""
    if path.suffix.lower() not in (".vms", ".vmu") or not path.is_file():
        return []
    return [path.parent / os.fsdecode(name) for name in _VMS_PART.findall(path.read_bytes())]


def _list_ome_files(path: Path) -> tuple[Path, ...]:
    """Return the existing files of the OME-TIFF that ``path`` is part of, or else only ``path``."""
    try:
        if not may_be_ome_tiff(path):
            return (path,)
        import tifffile

        from slidekin.readers.ome import read_file_set

        with tifffile.TiffFile(path) as file:
            file_set = read_file_set(file)
    except Exception:  # A damaged file is a source of its own, and opening it reports the cause.
        return (path,)
    files = (*file_set.files, path, file_set.metadata_file) if file_set else (path,)
    return tuple(dict.fromkeys(file for file in files if file and file.is_file()))


def _find_sidecars(paths: list[Path]) -> dict[Path, Path]:
    """Map each file named like ``a_label.jpg`` to the slide beside it, such as ``a.svs``."""
    matches = {
        path: match[1] for path in paths if (match := _SIDECAR_NAME.fullmatch(path.name.lower()))
    }
    slides = {
        name.lower(): path
        for path in (paths if matches else ())
        if path.suffix.lower() in _SLIDE_SUFFIXES
        for name in (path.name, path.stem, path.stem.removesuffix(".ome"))
    }
    return {path: slides[stem] for path, stem in matches.items() if stem in slides}


def _is_dicom_candidate(path: Path) -> bool:
    return path.suffix.lower() not in _SUFFIXES and is_dicom(path)


def is_image(path: Path) -> bool:
    """Return whether ``path`` has the suffix or the signature of an image."""
    suffix = path.suffix.lower()
    return suffix in _SUFFIXES or suffix in DICOM_SUFFIXES or is_nifti(path) or is_dicom(path)
