import os

import pytest

import factories
from slidekin import ReadError, Slide
from slidekin.readers.discovery import discover_images


def discover_names(directory, *paths):
    return [
        str(path.relative_to(directory))
        for path in discover_images(paths or [directory]).candidates
    ]


def create_files(directory, *files):
    for name in files:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(b"some bytes")


def test_discovery_skips_other_files_and_lists_each_image_once(tmp_path):
    create_files(
        tmp_path, "B.SVS", "deep/a.png", "scan.mrxs", "scan/Slidedat.ini", "scan/Data0000.dat"
    )
    create_files(
        tmp_path, ".DS_Store", "._B.SVS", "Thumbs.db", "notes.txt", "__MACOSX/a.png", "scan/p.jpg"
    )
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    (tmp_path / "A link.svs").symlink_to(tmp_path / "B.SVS")
    (tmp_path / "itself").symlink_to(tmp_path / "itself")
    os.mkfifo(tmp_path / "pipe")
    assert discover_names(tmp_path, tmp_path, tmp_path / "deep") == [
        "B.SVS",
        "scan.mrxs",
        "deep/a.png",
    ]
    candidates = discover_images([tmp_path]).candidates
    assert candidates[tmp_path / "B.SVS"].discovered_path.name == "B.SVS"
    assert [file.name for file in candidates[tmp_path / "scan.mrxs"].files] == [
        "scan.mrxs",
        "Data0000.dat",
    ]


def test_vms_image_files_are_not_separate_sources(tmp_path):
    create_files(tmp_path, "s.jpg", "s(1,0).jpg", "s_macro.jpg", "other.jpg")
    lines = "ImageFile=s.jpg\r\nImageFile(1,0)=s(1,0).jpg\r\nMacroImage=s_macro.jpg\r\n"
    (tmp_path / "s.vms").write_bytes(f"[Virtual Microscope Specimen]\r\n{lines}".encode())
    assert discover_names(tmp_path) == ["other.jpg", "s.vms"]


def test_a_dicom_slide_in_many_files_is_one_source(tmp_path):
    pixels = factories.generate_tissue(512, 512)
    factories.write_dicom_slide([tmp_path / f"a{i}.dcm" for i in range(3)], pixels, "A")
    factories.write_dicom_slide([tmp_path / f"1.2.{i}" for i in range(3)], pixels, "B")
    assert discover_names(tmp_path) == ["1.2.1", "a1.dcm"]
    assert discover_names(tmp_path, tmp_path / "a0.dcm", tmp_path / "a2.dcm") == ["a1.dcm"]


def test_a_missing_path_is_a_failure_that_names_it(tmp_path):
    (failure,) = discover_images([tmp_path / "gone"]).failures
    assert failure.error == f"{tmp_path / 'gone'}: there is no such file or directory"


@pytest.mark.parametrize(
    ("name", "format_name"),
    [
        *(
            ("a.nrrd", "NRRD"),
            ("a.seg.NHDR", "NRRD"),
            ("a.mha", "MetaImage"),
            ("a.mhd", "MetaImage"),
        ),
        *(("a.mnc.gz", "MINC"), ("a.heic", "HEIF"), ("a.ome.zarr.zip", "OME-Zarr")),
        *(("a.ome.zarr/.zgroup", "OME-Zarr"), ("plate/zarr.json", "OME-Zarr")),
    ],
)
def test_an_unsupported_format_is_named(tmp_path, name, format_name):
    create_files(tmp_path, name, "b.png")
    path, result = tmp_path / name.split("/")[0], discover_images([tmp_path])
    assert (list(result.candidates), result.failures) == ([tmp_path / "b.png"], [])
    ((reported_path, message),) = result.warnings
    assert reported_path == str(path)
    assert message.startswith(f"the {format_name} format is not supported")
    if path.is_dir():
        assert discover_images([path]).failures[0].error == f"{path}: {message}"
    else:
        with pytest.raises(ReadError, match=message):
            Slide.open(path)
