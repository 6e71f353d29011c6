import shutil

import pytest

from slidekin import Archive, ReadError
from slidekin.archive.ingest.metadata import match_rows, read_metadata

SOURCES = {
    "007.svs": ["/lab/007.svs"],
    "x.ome.tif": ["/lab/a/x.ome.tif"],
    "b/x.ome.tif": ["/lab/b/x.ome.tif"],
    "Côlon 1.2.ndpi": ["/lab/Côlon 1.2.ndpi"],
}


def match_table(tmp_path, text):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    return match_rows(read_metadata(tmp_path / "t.csv"), SOURCES)


@pytest.mark.parametrize(
    ("cell", "name"),
    [
        ("007", "007.svs"),
        ("7", "007.svs"),
        ("7.0", "007.svs"),
        ("/lab/007.svs", "007.svs"),
        (r"D:\scans\007.SVS", "007.svs"),
        ("a/x.ome.tif", "x.ome.tif"),
        (r".\b\x", "b/x.ome.tif"),
        ("co\u0302lon 1.2", "Côlon 1.2.ndpi"),
    ],
)
def test_row_matches_its_source_by_name_stem_or_path(tmp_path, cell, name):
    assert match_table(tmp_path, f"file,organ\n{cell},skin\n").cells == {name: {"organ": "skin"}}


def test_key_is_the_column_that_names_sources(tmp_path):
    assert match_table(tmp_path, "id,scan\n1,007\n").cells == {
        "007.svs": {"id": "1", "scan": "007"}
    }


def test_rows_that_match_nothing_are_reported(tmp_path):
    matches = match_table(tmp_path, "file,organ\n007,skin\nc/x.ome.tif,lung\n8,bone\n")
    assert matches.unmatched == ["line 3: c/x.ome.tif", "line 4: 8"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("x.ome.tif,1", "line 2: 'x.ome.tif' fits b/x.ome.tif and x.ome.tif"),
        ("007,1\n007.svs,2", "line 3: 007.svs has other values on line 2"),
        ("007,20x", "line 2: mpp must be a number"),
        ("007,0", "line 2: microns per pixel must be"),
    ],
)
def test_ambiguous_row_is_refused_with_its_line_number(tmp_path, rows, cause):
    with pytest.raises(ReadError, match=cause):
        match_table(tmp_path, f"file,mpp\n{rows}\n")


def test_metadata_is_updated_without_encoding_and_stays_text(cases, slides, tmp_path):
    archive = Archive.open(shutil.copytree(cases.path, tmp_path / "archive"))
    hostile = "<script>alert(1)</script>'); DROP TABLE sources; -- =1+1"
    (tmp_path / "t.csv").write_text(f"file,organ,<b>note\nb.tif,,{hostile}\n")
    assert archive.add(metadata=tmp_path / "t.csv").tiles == 0
    assert archive.source("b.tif").metadata == {"patient": "p1", "<b>note": hostile}
    hits = archive.search(slides / "a.tif", where=[f"<b>note={hostile}"])
    assert {hit.source for hit in hits} == {"b.tif"}
    page = hits.to_html(vote="<b>note")
    assert "<script>" not in page and "<b>note" not in page and "&lt;script&gt;alert(1)" in page
