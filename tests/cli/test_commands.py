import os
import pty
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import factories


def test_archive_lifecycle_from_add_to_search(cli, slides, tmp_path):
    archive = tmp_path / "archive"
    added = cli("add", archive, slides, "--metadata", slides / "cases.csv")
    assert added["added"] == [str(slides / f"{name}.tif") for name in "abcd"]
    assert (added["unchanged"], added["empty"], added["failed"], added["tiles"]) == ([], [], [], 24)
    first = cli("list", archive)["sources"][0]
    assert (first["source"], first["tiles"], first["mpp"]) == ("a.tif", 6, 0.5)
    cli("index", archive, "barcode", "--set", "rule=threshold")
    assert cli("remove", archive, "a.tif", slides / "b.tif")["removed"] == ["a.tif", "b.tif"]
    cli("compact", archive)
    assert cli("check", archive)["ok"]
    options = "--region", "0,0,512,512", "-k", 3, "--where", "organ!=colon", "--index", "barcode"
    result = cli("search", archive, slides / "a.tif", *options, "--vote", "organ")
    assert [(hit["rank"], hit["source"]) for hit in result["hits"]] == [
        (n, "d.tif") for n in (1, 2, 3)
    ]
    assert result["hits"][0].keys() >= {"path", "x", "y", "width", "height", "distance", "metadata"}
    assert result["vote"] == [{"value": "skin", "share": 1, "hits": 3}]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["list", "nowhere"], "there is no archive here"),
        (["search", "nowhere"], "give one of QUERY"),
        (["search", "nowhere", "a.tif", "--region", "1,2,3"], "four numbers"),
        (["add", "new", ".", "--metadata", "none.csv"], "none.csv: No such file"),
        (["add", "new", ".", "--tile-px", "64", "--tile-um", "64"], "not both"),
        (["add", "new", "."], "no images were found"),
    ],
)
def test_error_is_one_json_object_and_creates_no_files(cli, tmp_path, arguments, cause):
    assert cause in cli(*arguments, status=2, cwd=tmp_path)["error"]
    assert not list(tmp_path.iterdir())


def test_methods_lists_the_documented_names(cli):
    names = {kind: {method["name"] for method in group} for kind, group in cli("methods").items()}
    assert names["encoders"] >= {"texture", "densenet121", "inception_v3", "vgg16", "timm:NAME"}
    assert names["indexes"] >= {"exact", "barcode", "origin"}
    assert "feedback" in names["rerankers"]


def test_tiles_draws_the_mask_and_the_tiles(cli, tmp_path):
    scene = factories.compose_on_glass(
        2048, 2048, {(512, 1024): factories.generate_tissue(512, 512)}
    )
    result = cli("tiles", factories.write_slide(tmp_path / "a.tif", scene), cwd=tmp_path)
    assert result["tiles"] == [[512, 1024, 512, 512]]
    preview = np.asarray(Image.open(tmp_path / "a.tiles.png"))
    assert (
        tuple(preview[256, 190]) == (0, 130, 60) and preview[10, 10, 0] < factories.GLASS_LEVEL - 20
    )


def test_tiles_overwrites_a_preview_but_not_another_image(cli, slides, tmp_path):
    Image.fromarray(factories.generate_tissue(64, 64)).save(patch := tmp_path / "patch.png")
    before = patch.read_bytes()
    assert "overwritten" in cli("tiles", slides / "a.tif", "-o", patch, status=2)["error"]
    assert patch.read_bytes() == before
    previews = set()
    for name in ("a.tif", "b.tif"):
        cli("tiles", slides / name, "-o", preview := tmp_path / "new/tiles.png")
        previews.add(preview.read_bytes())
    assert len(previews) == 2


def test_demo_writes_a_report(cli, tmp_path):
    report = tmp_path / cli("demo", cwd=tmp_path)["report"]
    assert "colonic glands" in report.read_text(encoding="utf-8")


def test_demo_does_not_overwrite_an_existing_sample_table(cli, tmp_path):
    (tmp_path / "images").mkdir()
    (table := tmp_path / "images/samples.csv").write_text("file,patient\na.svs,p1\n")
    assert "overwritten" in cli("demo", tmp_path, status=2)["error"]
    assert list(table.parent.iterdir()) == [table] and "p1" in table.read_text()


def test_terminal_shows_progress_with_remaining_time(slides, tmp_path):
    controller, terminal = pty.openpty()
    command = [sys.executable, "-m", "slidekin", "add", tmp_path, slides]
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        output = b""
        while b"d.tif" not in output:
            output += os.read(controller, 4096)
        assert b"left" in output and process.wait() == 0
    os.close(controller)
    os.close(terminal)


def test_help_and_list_load_no_heavy_library(cases):
    for arguments in (["--help"], ["list", cases.path]):
        command = [sys.executable, "-X", "importtime", "-m", "slidekin", *arguments]
        lines = subprocess.run(
            command, capture_output=True, text=True, check=True
        ).stderr.splitlines()
        loaded = {line.rpartition("|")[2].strip() for line in lines}
        assert not loaded & {"torch", "numba", "openvino", "cv2", "PIL", "scipy", "rich", "fastapi"}
