"""NIfTI-1 and NIfTI-2 files. Each volume of a file with over three dimensions is a scene."""

import gzip
import math
from functools import cached_property, lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import nibabel
import numpy as np
from indexed_gzip import IndexedGzipFile
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from slidekin.core.errors import ReadError
from slidekin.readers import limits, windowing
from slidekin.readers.fingerprint import FileStat
from slidekin.readers.volume import Frame, Geometry, Vectors, VolumeReader, compute_slice_normal

MAX_BYTES = 2**35
MAX_VOLUMES = 10_000
_MM_PER_UNIT = {1: 1000, 2: 1, 3: 0.001}
"""By the code in the low three bits of ``xyzt_units``."""
_CIFTI_INTENTS = range(3000, 3100)
_THICK_SLICE_RATIO = 1.5
"""A voxel axis this many times as long as the median is the normal of the acquisition plane."""
_COPY_BYTES = 2**22
_MAX_SEEK_POINTS, _MIN_SEEK_SPACING_BYTES = 1024, 2**18
"""Each seek point of a gzip index takes 32 KiB of memory."""


def open_nifti(path: Path, scene: int = 0) -> VolumeReader:
    stack = _NiftiStack(path, scene)
    reader = VolumeReader(path, stack)
    reader.scene_count = stack.volume_count
    return reader


class _NiftiStack:
    """One volume. Slices are axial, unless they were acquired as thick ones in another plane."""

    def __init__(self, path: Path, volume_index: int) -> None:
        self._path, self._volume_index = path, volume_index
        image = _load_header(path)
        header, self._proxy = image.header, image.dataobj
        self._shape, self.volume_count = (*image.shape, 1, 1)[:3], math.prod(image.shape[3:])
        self._volume_bytes = math.prod(self._shape) * header.get_data_dtype().itemsize
        if min(image.shape) < 1 or self._volume_bytes > MAX_BYTES:
            raise ReadError(path, f"it is empty, or past the limit of {MAX_BYTES >> 30} GiB")
        if self.volume_count > MAX_VOLUMES:
            raise ReadError(
                path, f"{self.volume_count:,} volumes is past the limit of {MAX_VOLUMES:,}"
            )
        if self.volume_count > 1 and self._shape.count(1) > 1:
            raise ReadError(path, f"its shape is {image.shape}: it holds signals, not images")
        limits.validate_scene(path, volume_index, self.volume_count)
        self._display_range = float(header["cal_min"]), float(header["cal_max"])
        self.warnings = _list_assumptions(header)

        steps = _compute_steps_mm(path, image.affine, int(header["xyzt_units"]))
        lengths = np.linalg.norm(steps, axis=1)
        directions = steps / lengths[:, None]
        slice_axis = _select_slice_axis(self._shape, lengths, directions)
        x_axis, y_axis = (axis for axis in range(3) if axis != slice_axis)
        self._axis_order = slice_axis, y_axis, x_axis
        normal = compute_slice_normal(directions[[x_axis, y_axis]])
        self._step = 1 if steps[slice_axis] @ normal > 0 else -1
        self.geometry = Geometry(
            self._shape[slice_axis],
            (self._shape[x_axis], self._shape[y_axis]),
            float(lengths[x_axis]),
            float(lengths[y_axis] / lengths[x_axis]),
            directions[[x_axis, y_axis]],
            np.outer(np.arange(self._shape[slice_axis]), steps[slice_axis] * self._step),
        )

    def read_frame(self, index: int) -> Frame:
        if self._voxels.dtype.names:
            return Frame(np.array(structured_to_unstructured(self._voxels[index])[..., :3]))
        return Frame(self._read_values(index), self._window)

    def close(self) -> None:
        vars(self).pop("_voxels", None)

    def _read_values(self, index: int) -> NDArray[np.float32]:
        values = self._voxels[index]
        values = np.abs(values) if values.dtype.kind == "c" else values
        return values.astype(np.float32) * float(self._proxy.slope) + float(self._proxy.inter)

    @cached_property
    def _window(self) -> windowing.Window | None:
        """Some writers set ``cal_min`` to the minimum of the data, which may be a fill value."""
        low, high = self._display_range
        if low < windowing.MIN_MEASURED_HU:
            sample = windowing.sample_values(self._read_values(len(self._voxels) // 2))
            fill_value = windowing.find_fill_value(sample)
            if fill_value is not None and low < fill_value + 1:
                low = float(windowing.replace_fill(sample).min())
        return (low, high) if low < high else None

    @cached_property
    def _voxels(self) -> NDArray[Any]:
        """Memory-mapped. A compressed volume is first written to an anonymous temporary file."""
        offset = self._proxy.offset + self._volume_index * self._volume_bytes
        is_compressed = _is_compressed(self._path)
        with TemporaryFile() if is_compressed else self._path.open("rb") as file:
            if is_compressed:
                self._decompress_volume(offset, file)
                offset = 0
            if file.seek(0, 2) < offset + self._volume_bytes:
                raise ReadError(self._path, "the file is truncated")
            voxels = np.memmap(file, self._proxy.dtype, "r", offset, self._shape, "F")
        return np.asarray(voxels).transpose(self._axis_order)[:: self._step]

    def _decompress_volume(self, offset: int, output: IO[bytes]) -> None:
        chunks = [
            (min(_COPY_BYTES, self._volume_bytes - start), offset + start)
            for start in range(0, self._volume_bytes, _COPY_BYTES)
        ]
        if self._volume_index:
            total_bytes = self.volume_count * self._volume_bytes
            indexed = _open_indexed(
                self._path.resolve(), FileStat.from_files([self._path]), total_bytes
            )
            output.writelines(indexed.pread(*chunk) for chunk in chunks)
            return
        with gzip.open(self._path) as source:  # Sequential reading needs no index, and is faster.
            source.seek(offset)
            output.writelines(source.read(size) for size, _ in chunks)


@lru_cache(maxsize=2)
def _open_indexed(path: Path, _file_stat: FileStat, total_bytes: int) -> Any:
    """Return a gzip reader that builds a seek index as it reads, and holds no file descriptor.

    It is shared between scenes: without it, reading all n volumes would decompress n**2 / 2.
    """
    spacing = max(_MIN_SEEK_SPACING_BYTES, total_bytes // _MAX_SEEK_POINTS)
    return IndexedGzipFile(str(path), spacing=spacing, buffer_size=_MIN_SEEK_SPACING_BYTES)


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _load_header(path: Path) -> Any:
    """Return an image with unread voxels. ``nibabel.load`` would decompress megabytes of them."""
    with gzip.open(path) if _is_compressed(path) else path.open("rb") as stream:
        prefix = stream.read(nibabel.Nifti2Header.sizeof_hdr)
        for image_class in (nibabel.Nifti1Image, nibabel.Nifti2Image):
            if image_class.header_class.may_contain_header(prefix):
                stream.seek(0)
                image: Any = image_class.from_stream(stream)
                if int(image.header["intent_code"]) in _CIFTI_INTENTS:
                    raise ReadError(path, "it holds values on a surface (CIFTI), not a volume")
                return image
    raise ReadError(path, "it is damaged, or not a NIfTI file")


def _list_assumptions(header: Any) -> tuple[str, ...]:
    dtype = header.get_data_dtype()
    conditions = {
        "its header has no spatial unit; millimetres are assumed": (
            int(header["xyzt_units"]) % 8 not in _MM_PER_UNIT
        ),
        "its header has no qform or sform; the axes are assumed to run to the patient's left, "
        "front and head": not (header["qform_code"] or header["sform_code"]),
        "its values are complex; only their magnitude is read": dtype.kind == "c",
        "its alpha channel is ignored": "A" in (dtype.names or ()),
    }
    return tuple(message for message, applies in conditions.items() if applies)


def _compute_steps_mm(path: Path, affine: Vectors, units: int) -> Vectors:
    """Return the voxel step along each stored axis, converted from RAS to LPS coordinates."""
    steps = affine[:3, :3].T * [-1, -1, 1] * _MM_PER_UNIT.get(units % 8, 1)
    if not np.isfinite(steps).all() or np.linalg.matrix_rank(steps) < 3:
        raise ReadError(path, "its orientation matrix is damaged")
    return steps


def _select_slice_axis(shape: tuple[int, ...], lengths: Vectors, directions: Vectors) -> int:
    if 1 in shape:
        return shape.index(1)
    if lengths.max() > _THICK_SLICE_RATIO * np.median(lengths):
        return int(lengths.argmax())
    return int(np.abs(directions[:, 2]).argmax())
