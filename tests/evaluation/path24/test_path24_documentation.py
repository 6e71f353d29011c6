import shutil
from pathlib import Path

from doc_examples import run_examples


def test_path24_documentation_examples_run(boxes, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(boxes.parent, tmp_path / "work"))
    run_examples("path24.md")
    assert Path("study/table2.csv").read_text().count("densenet121") == 28
