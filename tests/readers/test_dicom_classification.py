import shutil
from pathlib import Path

import pydicom
import pytest
from pydicom import uid

from radiology_factories import (
    create_dataset,
    generate_voxels,
    read_warnings,
    save_dataset,
    write_series,
)
from slidekin import Archive, Slide
from slidekin.readers.dicom.series import find_series
from slidekin.readers.discovery import discover_images

SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"
VOLUME = generate_voxels()
PRIVATE_CLASS = "1.3.46.670589.11.0.0.12.2"


def set_annotation(path, value):
    file = pydicom.dcmread(path)
    file.BurnedInAnnotation = value
    file.save_as(path)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, False),
        ({"BurnedInAnnotation": "NO"}, False),
        ({"BurnedInAnnotation": ""}, False),
        ({"BurnedInAnnotation": "YES"}, True),
        ({"Modality": "US"}, True),
        ({"Modality": "US", "BurnedInAnnotation": "NO"}, False),
        ({"ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, True),
    ],
)
@pytest.mark.parametrize("pixels", [VOLUME, VOLUME[0]])
def test_annotation_is_detected_in_files_and_uploads(tmp_path, attributes, expected, pixels):
    path = save_dataset(tmp_path / "a.dcm", create_dataset(pixels, FrameTime=40, **attributes))
    for slide in (Slide.open(path), Slide.from_bytes(path.read_bytes(), "a.dcm")):
        with slide:
            assert (slide.has_burned_in_annotation, len(slide.warnings)) == (expected, expected)


@pytest.mark.parametrize("annotated_index", [0, 3, 5])
def test_one_annotated_slice_marks_its_series(tmp_path, annotated_index):
    paths = write_series(tmp_path, VOLUME, BurnedInAnnotation="NO")
    set_annotation(paths[annotated_index], "YES")
    for path in paths:
        with Slide.open(path) as slide:
            assert (slide.has_burned_in_annotation, slide.slices) == (True, 6)


@pytest.mark.parametrize(("image_type", "expected"), [("VOLUME", True), ("LABEL", False)])
def test_an_annotated_label_image_does_not_mark_a_whole_slide(tmp_path, image_type, expected):
    common = {"SOPClassUID": uid.VLWholeSlideMicroscopyImageStorage, "SeriesInstanceUID": "1.2"}
    for name, flavour, annotation in (("a.dcm", "VOLUME", "NO"), ("b.dcm", image_type, "YES")):
        attributes = {
            "ImageType": ["ORIGINAL", "PRIMARY", flavour],
            "BurnedInAnnotation": annotation,
        }
        save_dataset(tmp_path / name, create_dataset(VOLUME[0], **common | attributes))
    assert bool(find_series(tmp_path / "a.dcm").annotation_reason) == expected


@pytest.mark.parametrize(
    ("sop_class", "modality", "object_type"),
    [
        (uid.RTDoseStorage, "RTDOSE", "RT Dose"),
        (uid.SegmentationStorage, "SEG", "Segmentation"),
        (uid.ParametricMapStorage, "MR", "Parametric Map"),
        (uid.MRSpectroscopyStorage, "MR", "Spectroscopy"),
        ("1.2.840.10008.5.1.4.1.1.66.7", "SEG", "SEG"),  # Label maps, newer than pydicom 3.0.
        (uid.SecondaryCaptureImageStorage, "RTDOSE", "RTDOSE"),
    ],
)
def test_derived_objects_are_skipped_unless_named(tmp_path, sop_class, modality, object_type):
    write_series(tmp_path / "head", VOLUME)
    path = save_dataset(
        tmp_path / "head/X1", create_dataset(VOLUME[0], SOPClassUID=sop_class, Modality=modality)
    )
    discovery = discover_images([tmp_path])
    assert [candidate.discovered_path.name for candidate in discovery.candidates.values()] == [
        "head"
    ]
    [warning] = discovery.warnings
    assert warning.path == str(path)
    assert object_type.lower() in warning.message.lower()
    assert list(discover_images([path]).candidates) == [path]
    assert "not an acquired image" in read_warnings(path)[0]


@pytest.mark.parametrize(
    "sop_class", [uid.RTImageStorage, uid.EnhancedUSVolumeStorage, PRIVATE_CLASS]
)
def test_images_of_unusual_classes_are_found(tmp_path, sop_class):
    path = save_dataset(tmp_path / "a.dcm", create_dataset(VOLUME[0], SOPClassUID=sop_class))
    assert list(discover_images([tmp_path]).candidates) == [path]


def test_add_names_real_non_image_objects_and_stores_no_annotated_pixels(tmp_path):
    names = ["liver_1frame.dcm", "reportsi.dcm", "rtdose.dcm", "rtplan.dcm", "rtstruct.dcm"]
    write_series(tmp_path / "scans/clean", VOLUME)
    set_annotation(write_series(tmp_path / "scans/annotated", VOLUME[::-1])[4], "YES")
    for name in names:
        shutil.copy(SAMPLES / name, tmp_path / "scans")
    archive = Archive.create(tmp_path / "archive", "colour_histogram")
    result = archive.add(tmp_path / "scans")
    assert ([source.name for source in archive.sources()], result.failed) == (
        ["annotated", "clean"],
        [],
    )
    assert {Path(warning.path).name for warning in result.warnings} >= set(names)
    assert any("BurnedInAnnotation" in warning.message for warning in result.warnings)
    assert archive.thumbnail("clean")
    assert archive.thumbnail("annotated") is None
