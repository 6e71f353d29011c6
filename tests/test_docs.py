import json
import shutil
from pathlib import Path

import pytest

from doc_examples import run_examples


@pytest.mark.parametrize(
    "page",
    ["adding.md", "searching.md", "exchange.md", "feedback.md", "reranking.md", "../README.md"],
)
def test_documentation_examples_run(page, cases, slides, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(cases.path, "cases")
    shutil.copytree(slides, "slides")
    cases.export_features("features")
    triangle = {"type": "Polygon", "coordinates": [[[0, 0], [900, 0], [0, 900], [0, 0]]]}
    annotation = {"type": "Feature", "geometry": triangle, "properties": {"name": "Tumor"}}
    Path("drawn.geojson").write_text(json.dumps(annotation))

    run_examples(page)


@pytest.mark.network
def test_tutorial_gives_described_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    hits = run_examples("tutorial.md")["hits"]

    assert [hit.source for hit in hits] == ["colon.png"] * 5
    assert tuple(hits[0].region) == (128, 128, 128, 128)
    assert hits[0].distance == pytest.approx(0, abs=0.01)
    assert "colon.png" in Path("hits.html").read_text(encoding="utf-8")
