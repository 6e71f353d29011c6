import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import factories
from slidekin import Archive, BusyError, SlidekinError


@pytest.fixture
def archive(tmp_path):
    return Archive.create(tmp_path / "archive")


@pytest.fixture
def directory(slides, tmp_path):
    return shutil.copytree(slides, tmp_path / "slides")


def list_file_names(paths):
    return [Path(path).name for path in paths]


def read_contents(archive):
    stored = [(source, archive.tiles(source.name)) for source in archive.sources()]
    return [(s.name, s.metadata, t.boxes.tolist(), t.features.tolist()) for s, t in stored]


def test_second_add_encodes_only_new_or_changed_files(archive, directory):
    assert archive.add(directory, metadata=directory / "cases.csv").tiles == 24
    os.utime(directory / "a.tif")
    factories.write_slide(
        directory / "b.tif", factories.generate_tissue(512, 1024, seed=9), mpp=0.5
    )
    factories.write_slide(directory / "c.tif", factories.compose_on_glass(1536, 1024, {}), mpp=0.5)
    (directory / "d.tif").write_bytes(b"II*\0 no longer a slide")
    factories.write_slide(directory / "other/a.tif", factories.generate_tissue(512, 512, seed=8))
    result = archive.add(directory)
    assert (list_file_names(result.unchanged), list_file_names(result.added)) == (
        ["a.tif"],
        ["b.tif", "a.tif"],
    )
    assert (list_file_names(result.empty), list_file_names(f.path for f in result.failed)) == (
        ["c.tif"],
        ["d.tif"],
    )
    tiles = {source.name: source.tiles for source in archive.sources()}
    assert tiles == {"a.tif": 6, "b.tif": 2, "d.tif": 6, "other/a.tif": 1}
    assert archive.source("b.tif").metadata["organ"] == "colon"


def test_scans_at_two_scales_have_matching_tiles(archive, slides, tmp_path):
    scene = Image.fromarray(factories.generate_tissue(1536, 1024, seed=5))
    for name, mpp in (("fine", 0.25), ("coarse", 0.5)):
        pixels = np.asarray(scene.resize((round(768 / mpp), round(512 / mpp))))
        label = f"Aperio Image Library\n|AppMag = 20|MPP = {mpp}"
        factories.write_slide(tmp_path / f"{name}.svs", pixels, downsamples=(), description=label)
    archive.add([tmp_path / "fine.svs", tmp_path / "coarse.svs", slides])
    assert [(s.tiles, s.tile_px) for s in archive.sources()[:2]] == [(6, 1024), (6, 512)]
    (hit,) = archive.search(
        tmp_path / "fine.svs", (1024, 1024, 1024, 1024), k=1, leave_out="source"
    )
    assert (hit.source, hit.region) == ("coarse.svs", (512, 512, 512, 512))
    (hit,) = archive.search(tmp_path / "coarse.svs", (1024, 0, 512, 512), k=1, leave_out="source")
    assert (hit.source, hit.region) == ("fine.svs", (2048, 0, 1024, 1024))


def test_unknown_scale_stays_none_until_supplied(archive, slides, tmp_path):
    unscaled = factories.write_slide(tmp_path / "bare.tif", factories.generate_tissue(1024, 512))

    def get_scales():
        return {source.name: (source.mpp, source.tile_px) for source in archive.sources()}

    archive.add([unscaled, slides / "a.tif"])
    assert get_scales() == {"bare.tif": (None, 512), "a.tif": (0.5, 512)}
    archive.add([unscaled, slides / "a.tif"], mpp=1.0)
    assert get_scales() == {"bare.tif": (1.0, 256), "a.tif": (0.5, 512)}
    assert list_file_names(archive.add(unscaled).unchanged) == ["bare.tif"]
    (tmp_path / "scales.csv").write_text("file;mpp\nbare.tif;0,25\n")
    archive.add(metadata=tmp_path / "scales.csv")
    assert get_scales()["bare.tif"] == (0.25, 1024)


def test_photos_patches_and_unusual_names_are_indexed(archive, tmp_path):
    directory = tmp_path / "über 病理"
    directory.mkdir()
    sizes = {"photo; 'all' tissue.jpg": (1100, 700), "срез é.PNG": (90, 60), "=1+1.bmp": (300, 300)}
    for seed, (name, size) in enumerate(sizes.items()):
        Image.fromarray(factories.generate_tissue(*size, seed)).save(directory / name)
    archive.add(directory)
    assert [source.tiles for source in archive.sources()] == [1, 4, 1]
    for name in sizes:
        with Image.open(directory / name) as image:
            assert archive.search(image)[0].source == name


def test_damaged_files_are_reported_and_the_others_are_indexed(
    cli, cases, directory, tmp_path, install_sitecustomize
):
    valid_bytes = (directory / "a.tif").read_bytes()
    (directory / "a truncated.tif").write_bytes(valid_bytes[: len(valid_bytes) // 2])
    (directory / "a void.png").touch()
    (directory / "a text.svs").write_text("not a slide")
    Image.fromarray(factories.generate_tissue(600, 600)).save(directory / "a half.jpg")
    os.truncate(directory / "a half.jpg", 9000)
    corrupt = factories.write_slide(
        directory / "a corrupt.tif", factories.generate_tissue(4096, 3072)
    )
    with tifffile.TiffFile(corrupt) as tiff, corrupt.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[-1] + 700)
        file.write(b"\xff\xd9" * 500)
    for name in ("a crash.tif", "a hang.tif"):
        (directory / name).write_bytes(valid_bytes)
    # No file is known to crash these decoders, so an audit inject_fault injects the faults.
    install_sitecustomize("""
import ctypes, sys, time
def inject_fault(event, arguments):
    if event == "open" and sys.orig_argv[-1].endswith(".reader_process"):
        if str(arguments[0]).endswith("a crash.tif"): ctypes.string_at(0)
        if str(arguments[0]).endswith("a hang.tif"): time.sleep(600)
sys.addaudithook(inject_fault)
""")
    environment = os.environ | {"SLIDEKIN_READ_TIMEOUT": "6"}
    options = "--metadata", directory / "cases.csv"
    result = cli("add", tmp_path / "archive", directory, *options, status=1, env=environment)
    causes = {
        "corrupt": "x=3840, y=2816",
        "crash": "crashed",
        "half": "truncated",
        "hang": "timed out",
    }
    causes |= {"text": "known image format", "truncated": "truncated", "void": "empty"}
    for failure, (name, cause) in zip(result["failed"], causes.items(), strict=True):
        assert name in failure["path"]
        assert cause in failure["error"].removeprefix(f"{failure['path']}: ")
    assert read_contents(Archive.open(tmp_path / "archive")) == read_contents(cases)


def test_moved_slides_stay_searchable_and_can_be_relinked(archive, directory, tmp_path):
    archive.add(directory)
    moved = directory.rename(tmp_path / "moved")
    assert archive.search("b.tif", (0, 0, 512, 512))[0].region == (0, 0, 512, 512)
    assert "slidekin relink" in archive.search("b.tif").to_html()
    assert len(archive.check().missing) == 4 and archive.check().ok
    assert list_file_names(archive.relink(moved / "a.tif")) == ["a.tif"]
    result = archive.add(moved)
    assert (result.added, list_file_names(result.relinked)) == ([], ["b.tif", "c.tif", "d.tif"])
    assert archive.search(moved / "b.tif")[0].path == str(moved / "b.tif")


def test_archive_can_be_moved_with_or_without_its_slides(slides, tmp_path):
    shutil.copytree(slides, tmp_path / "study/slides")
    Archive.create(tmp_path / "study/archive").add(tmp_path / "study/slides")
    copied_archive = shutil.copytree(tmp_path / "study/archive", tmp_path / "copied_archive")
    assert Archive.open(copied_archive).source("a.tif").path == str(tmp_path / "study/slides/a.tif")
    moved_study = (tmp_path / "study").rename(tmp_path / "elsewhere")
    assert Archive.open(moved_study / "archive").source("a.tif").path == str(
        moved_study / "slides/a.tif"
    )
    assert len(Archive.open(moved_study / "archive").add(moved_study / "slides").unchanged) == 4


def test_labels_and_patient_fields_stay_out_of_archives_and_reports(archive, tmp_path):
    scene, directory = factories.generate_tissue(1024, 1024), tmp_path / "slides"
    factories.write_dicom_slide([directory / name for name in "012"], scene, patient="SECRET^NAME")
    with tifffile.TiffWriter(directory / "a.svs") as file:
        label = "Aperio Image Library\n|MPP = 0.5|Patient = SECRET"
        file.write(scene, tile=(256, 256), compression="jpeg", description=label, metadata=None)
        for kind, subfile_type in (("thumbnail", 0), ("label", 1), ("macro", 9)):
            red = np.full((2000, 2000, 3) if subfile_type else (64, 64, 3), (255, 0, 0), np.uint8)
            options = {"compression": "zlib", "subfiletype": subfile_type, "metadata": None}
            file.write(red, description=f"Aperio Image Library\n{kind}", **options)
    archive.add(directory)
    assert [(s.name, s.width, s.mpp) for s in archive.sources()] == [
        ("1", 1024, 0.5),
        ("a.svs", 1024, 0.5),
    ]
    for source in archive.sources():
        thumbnail = factories.decode_image(archive.thumbnail(source.name))
        assert np.abs(thumbnail.mean((0, 1)) - scene.mean((0, 1))).max() < 3
    assert "SECRET" not in archive.search(directory / "a.svs").to_html()
    assert not any(b"SECRET" in file.read_bytes() for file in archive.path.rglob("*.*"))


def test_add_of_many_files_needs_few_descriptors(cli, tmp_path):
    scene = factories.generate_tissue(700, 64)
    for index in range(300):
        tifffile.imwrite(tmp_path / f"{index}.tif", scene[:, 2 * index :][:, :64], tile=(32, 32))

    def set_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))

    assert cli("add", tmp_path / "archive", tmp_path, preexec_fn=set_limit)["tiles"] == 300


def test_full_disk_leaves_a_valid_archive_and_add_resumes(cli, cases, slides, tmp_path):
    def set_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (70_000, 70_000))

    command = "add", tmp_path / "archive", slides, "--metadata", slides / "cases.csv"
    cli("add", tmp_path / "archive", slides / "a.tif")
    assert "archive" in cli(*command, preexec_fn=set_limit, status=2)["error"]
    assert Archive.open(tmp_path / "archive").check().ok
    cli(*command)
    assert read_contents(Archive.open(tmp_path / "archive")) == read_contents(cases)


def test_running_add_allows_searches_blocks_writers_and_survives_a_kill(archive, cases, slides):
    archive.add(slides / "a.tif")
    program = """
import sys, time
from slidekin import Archive
from slidekin.archive.ingest import segment_writer
segment_writer._COMMIT_INTERVAL_S = 0
def hang_at_third_slide(name, _):
    if name == "c.tif":
        print(flush=True)
        time.sleep(600)
Archive.open(sys.argv[1]).add(sys.argv[2], progress=hang_at_third_slide)
"""
    with subprocess.Popen(
        [sys.executable, "-c", program, archive.path, slides], stdout=subprocess.PIPE
    ) as process:
        try:
            process.stdout.readline()
            assert {hit.source for hit in archive.search(slides / "d.tif", k=99)} == {
                "a.tif",
                "b.tif",
            }
            start_time = time.monotonic()
            with pytest.raises(BusyError, match="another process is writing"):
                Archive.open(archive.path, wait=0.3).remove("a.tif")
            assert time.monotonic() - start_time >= 0.3
        finally:
            process.kill()
    assert archive.check().ok
    assert list_file_names(archive.add(slides, metadata=slides / "cases.csv").added) == [
        "c.tif",
        "d.tif",
    ]
    assert read_contents(archive) == read_contents(cases)


def test_archive_refuses_other_settings(slides, tmp_path):
    Archive.create(tmp_path, tile_px=1024).add(slides / "a.tif")
    assert Archive.create(tmp_path, "texture", tile_px=1024, exist_ok=True).add(slides).tiles == 6
    for other in ({"tile_um": 256}, {"overlap": 0.5}, {"metric": "l1"}):
        with pytest.raises(SlidekinError, match="this archive has"):
            Archive.create(tmp_path, exist_ok=True, **other)


def test_create_refuses_a_non_empty_directory(directory):
    before = sorted(directory.iterdir())
    with pytest.raises(SlidekinError, match="needs an empty directory"):
        Archive.create(directory, exist_ok=True)
    assert sorted(directory.iterdir()) == before
