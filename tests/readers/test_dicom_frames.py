"""The order and the lookup tables of the frames in multi-frame DICOM files."""

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.pixels import apply_voi

from radiology_factories import (
    AXIAL,
    create_dataset,
    create_sequence,
    generate_voxels,
    read_grey_slices,
    read_warnings,
    save_dataset,
)
from slidekin import Slide

VOLUME = generate_voxels()
LEVELS = np.arange(256)


def create_lut(table, first_input=0, bits=16, vr="US", dtype="<u2"):
    [lut] = create_sequence()
    descriptor_vr = "SS" if first_input < 0 else "US"
    lut.add_new("LUTDescriptor", descriptor_vr, [len(table) % 2**16, first_input, bits])
    lut.add_new("LUTData", vr, table.tolist() if vr == "US" else table.astype(dtype).tobytes())
    return [lut]


def create_voi_group(**attributes):
    return create_sequence(FrameVOILUTSequence=create_sequence(**attributes))


def write_spect(path, volume, spacing, directions=AXIAL, **attributes):
    defaults = {
        "SOPClassUID": uid.NuclearMedicineImageStorage,
        "Modality": "NM",
        "PixelSpacing": [2, 2],
        "SpacingBetweenSlices": spacing,
        "SliceVector": list(range(1, len(volume) + 1)),
        "DetectorInformationSequence": create_sequence(ImageOrientationPatient=list(directions)),
    }
    return save_dataset(path, create_dataset(volume, **defaults | attributes))


def read_depths_px(path):
    with Slide.open(path) as slide:
        depths = slide.reader.origins_px[:, 2]
    return (depths - depths[0]).tolist()


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize("vr", ["US", "OW"])
def test_a_shared_voi_table_gives_the_result_of_pydicom(tmp_path, syntax, vr):
    lut = create_lut(LEVELS[:200] ** 2, 30, vr=vr)
    file = create_dataset(
        VOLUME, SharedFunctionalGroupsSequence=create_voi_group(VOILUTSequence=lut)
    )
    file.file_meta.TransferSyntaxUID = syntax
    reference = pydicom.dcmread(
        save_dataset(tmp_path / "b.dcm", create_dataset(VOLUME, VOILUTSequence=lut))
    )
    expected = apply_voi(VOLUME, reference) / 257
    assert np.abs(read_grey_slices(save_dataset(tmp_path / "a.dcm", file)) - expected).max() <= 1


def test_each_frame_has_its_own_table_or_window(tmp_path):
    file = create_dataset(VOLUME[:3], VOILUTSequence=create_lut(LEVELS**2))
    file.PerFrameFunctionalGroupsSequence = [
        *create_voi_group(VOILUTSequence=create_lut(257 * LEVELS[::-1])),
        *create_voi_group(WindowCenter=128, WindowWidth=256),
        *create_sequence(),
    ]
    expected = [255 - VOLUME[0], VOLUME[1], VOLUME[2] ** 2 / 257]
    assert np.abs(read_grey_slices(save_dataset(tmp_path / "a.dcm", file)) - expected).max() <= 1


@pytest.mark.parametrize(
    ("stored", "lut"),
    [
        (VOLUME, create_lut(LEVELS, bits=8, vr="OW", dtype="u1")),
        (VOLUME, create_lut(LEVELS, bits=8, vr="OW")),
        (16 * VOLUME, create_lut(LEVELS.repeat(16), bits=8)),
        (257 * VOLUME, create_lut(np.arange(2**16), vr="OW")),
        (VOLUME + 40_000, create_lut(257 * LEVELS, 40_000)),
        (VOLUME.astype(np.int16) - 1000, create_lut(257 * LEVELS, -1000)),
    ],
)
def test_every_encoding_of_a_table_is_read(tmp_path, stored, lut):
    file = create_dataset(
        stored, SharedFunctionalGroupsSequence=create_voi_group(VOILUTSequence=lut)
    )
    assert np.array_equal(read_grey_slices(save_dataset(tmp_path / "a.dcm", file)), VOLUME)


def test_a_table_starts_at_a_negative_value_after_rescaling_unsigned_samples(tmp_path):
    lut = create_lut(257 * LEVELS, 2**16 - 1000)
    file = create_dataset(VOLUME, RescaleSlope=1, RescaleIntercept=-1000, VOILUTSequence=lut)
    assert np.array_equal(read_grey_slices(save_dataset(tmp_path / "a.dcm", file)), VOLUME)


def test_a_modality_table_precedes_the_window(tmp_path):
    file = create_dataset(255 - VOLUME, ModalityLUTSequence=create_lut(LEVELS[::-1]))
    assert np.array_equal(read_grey_slices(save_dataset(tmp_path / "a.dcm", file)), VOLUME)


@pytest.mark.parametrize(
    ("directions", "spacing", "stored"),
    [
        (AXIAL, 4, VOLUME),
        (AXIAL, -4, VOLUME[::-1]),
        ((-1, 0, 0, 0, 1, 0), 4, VOLUME[::-1, :, ::-1]),
        ((1, 0, 0, 0, -1, 0), -4, VOLUME[:, ::-1]),
        ((1, 0, 0, 0, 0, -1), -4, VOLUME[::-1]),
        ((0, 1, 0, 0, 0, -1), 4, VOLUME[::-1]),
    ],
)
def test_spect_follows_its_signed_spacing_and_orientation(tmp_path, directions, spacing, stored):
    path = write_spect(tmp_path / "a.dcm", stored, spacing, directions)
    assert np.array_equal(read_grey_slices(path), VOLUME)
    assert read_depths_px(path) == [0, 2, 4, 6, 8, 10]
    assert not read_warnings(path)


def test_real_spect_is_the_same_for_either_sign(data):
    positive, negative = (
        read_grey_slices(data.parent / f"failing-inputs/spect-{sign}-spacing.dcm")
        for sign in ("positive", "negative")
    )
    assert np.array_equal(negative, positive)


def test_spect_without_orientation_is_reported_and_read_as_axial(tmp_path):
    path = write_spect(tmp_path / "a.dcm", VOLUME[::-1], -4, (), SliceVector=None)
    assert np.array_equal(read_grey_slices(path), VOLUME)
    assert "assumed to be axial" in read_warnings(path)[0]


def test_gated_spect_is_one_volume_after_another(tmp_path):
    vectors = {"SliceVector": [1, 2, 3] * 2, "TimeSlotVector": [1, 1, 1, 2, 2, 2]}
    path = write_spect(tmp_path / "a.dcm", VOLUME[[2, 1, 0, 5, 4, 3]], -4, **vectors)
    assert np.array_equal(read_grey_slices(path), VOLUME)
    assert read_depths_px(path) == [0, 2, 4] * 2


def test_planar_scintigraphy_is_as_stored_and_has_no_depth(tmp_path):
    vectors = {"SliceVector": None, "TimeSliceVector": [1, 2, 3, 4, 5, 6]}
    path = write_spect(tmp_path / "a.dcm", VOLUME, 4, (-1, 0, 0, 0, 0, -1), **vectors)
    assert np.array_equal(read_grey_slices(path), VOLUME)
    assert read_depths_px(path) == [0] * 6


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("keyword", ["TemporalPositionIndex", "DimensionIndexValues"])
def test_an_enhanced_time_series_is_ordered_by_time_then_position(tmp_path, seed, keyword):
    order = np.random.default_rng(seed).permutation(6).tolist()
    file = create_dataset(VOLUME[order], PixelSpacing=[1, 1], ImageOrientationPatient=list(AXIAL))
    file.PerFrameFunctionalGroupsSequence = []
    for time_index, slice_index in (divmod(index, 2) for index in order):
        value = [slice_index + 1, time_index + 1] if "Values" in keyword else time_index + 1
        file.PerFrameFunctionalGroupsSequence += create_sequence(
            PlanePositionSequence=create_sequence(ImagePositionPatient=[0, 0, slice_index]),
            FrameContentSequence=create_sequence(**{keyword: value}),
        )
    path = save_dataset(tmp_path / "a.dcm", file)
    assert np.array_equal(read_grey_slices(path), VOLUME)
    assert read_depths_px(path) == [0, 1] * 3


def test_assumed_order_and_spacing_are_reported(tmp_path):
    order, spacing = read_warnings(
        save_dataset(tmp_path / "a.dcm", create_dataset(VOLUME, SliceThickness=3))
    )
    assert "stored order" in order
    assert "SliceThickness, 3 mm" in spacing
    assert not read_warnings(save_dataset(tmp_path / "b.dcm", create_dataset(VOLUME, FrameTime=40)))
    assert not read_warnings(save_dataset(tmp_path / "c.dcm", create_dataset(VOLUME[0])))
