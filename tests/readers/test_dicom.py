import os
import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut

from radiology_factories import (
    PATIENT_NAME,
    create_dataset,
    create_sequence,
    generate_voxels,
    read_grey_slices,
    read_rgb_slices,
    save_dataset,
    write_series,
)
from slidekin import ReadError, Slide
from slidekin.readers.discovery import discover_images

SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
VOLUME = generate_voxels()


def count_discovered_files(directory):
    return {
        c.discovered_path.name: len(c.files)
        for c in discover_images([directory]).candidates.values()
    }


@pytest.mark.parametrize("name", ["693_J2KR", "MR2_J2KI", "RG1_J2KI", "RG3_J2KI"])
def test_real_files_agree_with_pydicom(data, name):
    path = data / f"radiology-files/single/{name}.dcm"
    file = pydicom.dcmread(path)
    output_range = apply_voi_lut(np.array([-1e9, 1e9]), file)
    expected = np.interp(
        apply_voi_lut(apply_modality_lut(file.pixel_array, file), file), output_range, (0, 255)
    )
    if file.PhotometricInterpretation == "MONOCHROME1":
        expected = 255 - expected
    assert np.abs(read_grey_slices(path)[0] - expected).max() <= 1


def test_every_real_file_opens_as_radiology_with_its_slices_and_spacing(data):
    actual = {}
    for candidate in discover_images([data / "radiology-files"]).candidates.values():
        with Slide.open(candidate.path) as slide:
            assert slide.kind == "radiology"
            assert np.ptp(slide.read_thumbnail(slide.resolve_region(None), 256)) > 100, (
                candidate.path
            )
            actual[candidate.discovered_path.name] = slide.slices, slide.mpp and round(slide.mpp)
    assert len(actual) == 16
    assert actual["ct-head-series"] == (8, 488)
    assert actual["mr-head-series"] == (11, 667)
    assert actual["pcasl.nii.gz"] == (20, 3000)
    assert actual["RG1_J2KI.dcm"] == (1, None)


def test_the_same_frames_look_the_same_in_any_syntax(data):
    first, *others = sorted(data.glob("radiology-files/single/emri_small*"))
    assert len(others) == 2
    assert all(np.array_equal(read_grey_slices(first), read_grey_slices(other)) for other in others)


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (
            uid.JPEGLosslessSV1,
            lambda a: imagecodecs.jpeg8_encode(a, lossless=True, bitspersample=16),
        ),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, lambda a: imagecodecs.jpeg2k_encode(a, codecformat="j2k")),
        (uid.DeflatedExplicitVRLittleEndian, None),
        (uid.ImplicitVRLittleEndian, None),
    ],
)
def test_compressed_frames_are_decoded_exactly(tmp_path, syntax, encode):
    file = create_dataset(VOLUME)
    file.file_meta.TransferSyntaxUID = syntax
    if encode:
        file.PixelData = encapsulate([encode(frame) for frame in VOLUME])
        file["PixelData"].VR = "OB"
    assert np.array_equal(read_grey_slices(save_dataset(tmp_path / "a.dcm", file)), VOLUME)


@pytest.mark.parametrize(
    "name", ["SC_rgb_dcmtk_+eb+cr", "SC_rgb_jpeg_dcmtk", "SC_rgb_jls_lossy_line", "SC_rgb_gdcm_KY"]
)
def test_colours_are_correct_in_every_encoding(tmp_path, name):
    expected = pydicom.dcmread(SAMPLES / "SC_rgb_rle.dcm").pixel_array.astype(int)
    assert (
        np.abs(read_rgb_slices(shutil.copy(SAMPLES / f"{name}.dcm", tmp_path))[0] - expected).mean()
        < 2
    )


def test_a_palette_is_applied():
    file = pydicom.dcmread(path := SAMPLES / "examples_palette.dcm")
    assert (
        np.abs(read_rgb_slices(path)[0] - apply_color_lut(file.pixel_array, file) / 257).max() < 1
    )


@pytest.mark.parametrize(
    ("stored", "attributes"),
    [
        (255 - VOLUME[0], {"photometric": "MONOCHROME1"}),
        (4 * VOLUME[0] + 400, {"RescaleSlope": 0.25, "RescaleIntercept": -100}),
        (VOLUME[0].astype(np.int16) - 1000, {"WindowCenter": [-872, 40], "WindowWidth": [256, 9]}),
        (16 * VOLUME[0], {"bits": 12, "WindowCenter": 2040, "WindowWidth": 4080}),
        (VOLUME[0].astype(np.uint8), {"WindowCenter": None, "WindowWidth": None}),
    ],
)
def test_stored_values_are_converted_to_display_values(tmp_path, stored, attributes):
    assert (
        np.abs(
            read_grey_slices(save_dataset(tmp_path / "a.dcm", create_dataset(stored, **attributes)))
            - VOLUME[0]
        ).max()
        <= 1
    )


def test_unused_high_bits_are_ignored(tmp_path):
    file = create_dataset(VOLUME[0], bits=12)
    file.PixelData = (VOLUME[0] | 0xA000).tobytes()
    assert np.array_equal(read_grey_slices(save_dataset(tmp_path / "a.dcm", file))[0], VOLUME[0])


def test_sigmoid_and_table_windows_are_followed(tmp_path):
    sigmoid = save_dataset(tmp_path / "a.dcm", create_dataset(VOLUME[0], VOILUTFunction="SIGMOID"))
    assert (
        np.abs(read_grey_slices(sigmoid) - 255 / (1 + np.exp(-(VOLUME[0] - 128.0) / 64))).max() <= 1
    )
    table = create_sequence(LUTDescriptor=[256, 0, 16])
    table[0].add_new("LUTData", "US", [level**2 for level in range(256)])
    table_path = save_dataset(tmp_path / "b.dcm", create_dataset(VOLUME[0], VOILUTSequence=table))
    assert np.abs(read_grey_slices(table_path) - VOLUME[0] ** 2 / 257).max() <= 1


def test_with_no_window_padding_does_not_reduce_contrast(tmp_path):
    stored = VOLUME[0].astype(np.int16)
    stored[:4] = -3000
    file = create_dataset(stored, WindowCenter=None, WindowWidth=None)
    file.add_new("PixelPaddingValue", "SS", -3000)
    image = read_grey_slices(save_dataset(tmp_path / "a.dcm", file))[0]
    assert not image[:4].any()
    assert np.ptp(image[4:]) == 255


@pytest.mark.parametrize(
    ("directions", "transform"),
    [
        ((1, 0, 0, 0, 1, 0), lambda a: a),
        ((-1, 0, 0, 0, -1, 0), lambda a: a[:, ::-1, ::-1]),
        ((0, 1, 0, -1, 0, 0), lambda a: a[..., ::-1].swapaxes(1, 2)),
        ((1, 0, 0, 0, 0, 1), lambda a: a[:, ::-1]),
        ((0, -1, 0, 0, 0, -1), lambda a: a[..., ::-1]),
    ],
)
def test_a_series_is_upright_and_in_order_of_position(tmp_path, directions, transform):
    paths = write_series(tmp_path, transform(VOLUME), directions=directions)
    assert np.array_equal(read_grey_slices(paths[3]), VOLUME)


def test_oblong_pixels_are_made_square(tmp_path):
    with Slide.open(
        save_dataset(tmp_path / "a.dcm", create_dataset(VOLUME[0], PixelSpacing=[1, 0.5]))
    ) as slide:
        assert (slide.width, slide.height, slide.mpp) == (32, 80, 500)


def test_enhanced_frames_have_their_own_positions_and_rescale(tmp_path):
    order = [3, 0, 5, 1, 4, 2]
    file = create_dataset(VOLUME[order] + 100 * np.array(order, np.uint16)[:, None, None])
    file.SharedFunctionalGroupsSequence = create_sequence(
        PlaneOrientationSequence=create_sequence(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
        PixelMeasuresSequence=create_sequence(PixelSpacing=[0.5, 0.5]),
    )
    file.PerFrameFunctionalGroupsSequence = [
        create_sequence(
            PlanePositionSequence=create_sequence(ImagePositionPatient=[0, 0, 2 * index]),
            PixelValueTransformationSequence=create_sequence(
                RescaleSlope=1, RescaleIntercept=-100 * index
            ),
        )[0]
        for index in order
    ]
    path = save_dataset(tmp_path / "a.dcm", file)
    assert np.array_equal(read_grey_slices(path), VOLUME)
    with Slide.open(path) as slide:
        assert slide.reader.origins_px[:, 2].tolist() == [0, 4, 8, 12, 16, 20]


def test_a_directory_is_grouped_into_images(tmp_path):
    series_uid, views_uid = uid.generate_uid(), uid.generate_uid()
    write_series(tmp_path, VOLUME, name="IM{}", SeriesInstanceUID=series_uid)
    write_series(tmp_path, VOLUME[:3], name="1.2.840.{}")
    write_series(
        tmp_path,
        VOLUME[:1],
        name="scout",
        directions=(1, 0, 0, 0, 0, -1),
        SeriesInstanceUID=series_uid,
    )
    for name in ("pa.DCM", "lateral.DCM"):
        save_dataset(
            tmp_path / name, create_dataset(VOLUME[0], Modality="DX", SeriesInstanceUID=views_uid)
        )
    shutil.copy(SAMPLES / "rtplan.dcm", tmp_path)
    (tmp_path / "notes").write_text("not an image")
    assert sorted(count_discovered_files(tmp_path).values()) == [1, 1, 1, 3, 6]
    with pytest.raises(ReadError, match="holds no image"):
        Slide.open(tmp_path / "rtplan.dcm")


def test_a_series_alone_in_a_directory_takes_its_name_and_needs_no_preamble(tmp_path):
    for path in write_series(tmp_path / "head", VOLUME):
        path.write_bytes(path.read_bytes()[132:])
    assert count_discovered_files(tmp_path) == {"head": 6}
    assert np.array_equal(read_grey_slices(path), VOLUME)


def test_a_repeated_scan_is_ordered_volume_by_volume(tmp_path):
    series = uid.generate_uid()
    for volume_index in (1, 0):
        half = VOLUME[3 * volume_index :][:3]
        paths = write_series(
            tmp_path,
            half,
            name=f"{volume_index}-{{}}",
            SeriesInstanceUID=series,
            InstanceNumber=volume_index,
        )
    assert np.array_equal(read_grey_slices(paths[0]), VOLUME)


def test_a_slice_rewritten_in_place_is_detected(tmp_path):
    paths = write_series(tmp_path, VOLUME)
    os.utime(tmp_path, (0, 0))
    assert len(read_grey_slices(paths[0])) == 6
    save_dataset(paths[5], create_dataset(VOLUME[5], Modality="MR", StudyDescription="another"))
    assert len(read_grey_slices(paths[0])) == 5


@pytest.mark.parametrize("byte_count", [150, 420, 1500])
def test_a_truncation_error_names_the_file_and_not_the_patient(tmp_path, byte_count):
    path = save_dataset(tmp_path / "a.dcm", create_dataset(VOLUME[0]))
    path.write_bytes(path.read_bytes()[:byte_count])
    assert count_discovered_files(tmp_path) == {"a.dcm": 1}
    with pytest.raises(ReadError, match=r"a\.dcm") as error_info:
        read_grey_slices(path)
    assert PATIENT_NAME[:6] not in str(error_info.value)


@pytest.mark.parametrize(
    "attributes", [{"NumberOfFrames": 10**9}, {"Rows": 60_000, "Columns": 60_000}]
)
def test_sizes_past_the_limits_are_refused_from_the_header(tmp_path, attributes):
    with pytest.raises(ReadError, match="past the limit"):
        Slide.open(save_dataset(tmp_path / "a.dcm", create_dataset(VOLUME[0], **attributes)))
