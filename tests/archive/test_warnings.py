import json
import subprocess
import sys

import factories
from slidekin import Archive
from slidekin.encoders.registry import load_encoder


def test_add_prints_its_warnings_and_lists_them_in_json(tmp_path):
    factories.write_patch(tmp_path / "images/a.bmp", 0)
    (unread := tmp_path / "images/b.nrrd").write_text("NRRD0004\n")
    arguments = tmp_path / "archive", tmp_path / "images", "--encoder", "colour_moments", "--json"
    command = [sys.executable, "-m", "slidekin", "add", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    document = json.loads(process.stdout)
    (warning,) = document["warnings"]
    assert (document["backends"], warning["path"]) == ({"colour_moments": "numpy"}, str(unread))
    assert f"Warning: {unread}: {warning['message']}" in process.stderr


def test_add_and_search_report_an_encoder_that_runs_in_torch(tmp_path, monkeypatch):
    encoder_class = type(load_encoder("colour_moments", "cpu"))
    monkeypatch.setattr(encoder_class, "backend", "torch")
    monkeypatch.setattr(encoder_class, "warnings", ("it runs in torch",))
    archive = Archive.create(tmp_path / "archive", "colour_moments")
    result = archive.add(factories.write_patch(tmp_path / "a.bmp", 0))
    hits = archive.search(factories.write_patch(tmp_path / "b.bmp", 1))
    assert result.backends == {"colour_moments": "torch"}
    assert result.warnings == hits.warnings == [("colour_moments", "it runs in torch")]
