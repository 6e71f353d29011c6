"""The DICOM greyscale pipeline, from stored samples to displayed values (PS3.3 C.11)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from slidekin.readers.dicom.header import get_number, list_group_items
from slidekin.readers.volume import Frame
from slidekin.readers.windowing import Window


def transform_samples(header: Dataset, samples: NDArray[Any], frame_index: int) -> Frame:
    """Apply the modality, VOI and presentation transforms of one frame to its ``samples``."""
    is_signed = samples.dtype.kind != "u"
    if modality_luts := header.get("ModalityLUTSequence"):
        values, is_signed = _apply_lut(header, modality_luts[0], samples, is_signed), False
    else:
        slope = get_number(header, "RescaleSlope", frame_index) or 1
        intercept = get_number(header, "RescaleIntercept", frame_index) or 0
        values = samples.astype(np.float32) * slope + intercept
        is_signed = is_signed or min(slope, intercept) < 0
    values, window = _apply_voi_transform(header, values, frame_index, is_signed)
    if window is None and samples.dtype == np.uint8 and np.array_equal(values, samples):
        window = 0, 2**header.BitsStored - 1
    if (padding := _find_padding(header, samples)) is not None:
        values[padding] = np.nan
    if header.PhotometricInterpretation == "MONOCHROME1" or (
        header.get("PresentationLUTShape") == "INVERSE"
    ):
        return Frame(-values, window and (-window[1], -window[0]), is_inverted=True)
    return Frame(values, window)


def _apply_voi_transform(
    header: Dataset, values: NDArray[np.float32], frame_index: int, is_signed: bool
) -> tuple[NDArray[np.float32], Window | None]:
    """Return the values and the linear window that give the frame's first view (C.11.2)."""
    # The table and the window are alternatives, so both come from the most specific level.
    items = list_group_items(header, "FrameVOILUTSequence", frame_index)
    voi = next((i for i in items if i.get("VOILUTSequence") or "WindowCenter" in i), header)
    if luts := voi.get("VOILUTSequence"):
        output = _apply_lut(header, luts[0], values, is_signed)
        return output, (0, 2 ** luts[0].LUTDescriptor[2] - 1)
    centre, width = get_number(voi, "WindowCenter"), get_number(voi, "WindowWidth")
    if centre is None or width is None or width <= 0:
        return values, None
    function = voi.get("VOILUTFunction")
    if function == "SIGMOID":
        return np.tanh(2 * (values - centre) / width), (-1, 1)
    is_exact = function == "LINEAR_EXACT" or width <= 1
    return values, (centre - width / 2, centre + width / 2 - (0 if is_exact else 1))


def _apply_lut(
    header: Dataset, lut: Dataset, values: NDArray[Any], is_signed: bool
) -> NDArray[np.float32]:
    """Map ``values`` through a modality or VOI table (C.11.1.1 and C.11.2.1.1).

    pydicom's functions keep the table index in a narrow integer type, which overflows for an
    8-bit table of over 256 entries, and cannot read 8-bit entries that are packed in pairs.
    """
    entry_count, first_input = lut.LUTDescriptor[0] % 2**16 or 2**16, lut.LUTDescriptor[1]
    if is_signed:
        first_input = _convert_to_signed(first_input)
    if isinstance(lut.LUTData, bytes):
        words = np.frombuffer(lut.LUTData, "<u2" if header.original_encoding[1] else ">u2")
    else:
        words = np.array(lut.LUTData, ndmin=1).astype(np.uint16)
    is_packed = lut.LUTDescriptor[2] == 8 and len(words) < entry_count
    table = (words.astype("<u2").view(np.uint8) if is_packed else words)[:entry_count]
    indices = np.rint(np.nan_to_num(values)).astype(np.int64) - first_input
    return table.astype(np.float32).take(indices, mode="clip")


def _find_padding(header: Dataset, samples: NDArray[Any]) -> NDArray[np.bool_] | None:
    """Return the mask of the samples that the header declares as padding."""
    first = get_number(header, "PixelPaddingValue")
    if first is None:
        return None
    last = get_number(header, "PixelPaddingRangeLimit")
    limits = [int(first), int(first if last is None else last)]
    low, high = sorted(map(_convert_to_signed, limits) if samples.dtype.kind == "i" else limits)
    return (samples >= low) & (samples <= high)


def _convert_to_signed(value: int) -> int:
    """Reinterpret a 16-bit value of VR "US or SS" that was written or parsed as US."""
    return value - 2**16 if value >= 2**15 else value
