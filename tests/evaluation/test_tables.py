import os
import shutil
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
import pytrec_eval
from PIL import Image
from playwright.sync_api import sync_playwright

import factories
from doc_examples import run_examples
from slidekin import Region, SlidekinError
from slidekin.evaluation.dataset import EvaluationDataset
from slidekin.evaluation.features import Patch, encode_patches
from slidekin.evaluation.tables import evaluate

HEADER = "path,label,group,split,x,y,width,height"
CHROMIUM = shutil.which("chromium")
ORGANS = {"a": "colon", "b": "colon", "c": "skin", "d": "skin"}


def write_lines(path, *lines):
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture(scope="module")
def rows(slides):
    return [
        f"{slides / name}.tif,{name},{organ},{'index' if x else 'query'},{x},{y},512,512"
        for name, organ in ORGANS.items()
        for x in (0, 512, 1024)
        for y in (0, 512)
    ]


@pytest.fixture
def boxes(rows, tmp_path):
    return write_lines(tmp_path / "boxes.csv", HEADER, *rows)


def test_evaluate_command_returns_documented_keys(cli, boxes):
    result = cli("evaluate", boxes, "--index", "origin", "-k", 2)
    assert (result["queries"], result["indexed"], result["settings"]["slides_by"]) == (
        8,
        16,
        "path",
    )
    assert result["eta_p"] == result["eta_w"] == result["eta_total"] == result["mmv_at_2"] == 1
    assert result["intervals"]["map"][0] <= result["map"] <= 1
    assert min(result["index_seconds"], result["query_seconds"], result["bytes_per_tile"]) > 0
    assert "no column organ" in cli("evaluate", boxes, "--target", "organ", status=2)["error"]


def test_leave_out_makes_every_row_a_query_and_ignores_split(rows, tmp_path):
    table = write_lines(
        tmp_path / "t.csv", HEADER, *(row.replace(",query,", ",?,") for row in rows)
    )
    result = evaluate(table, leave_out="Group", where="label!=D").to_dict()
    assert (result["queries"], result["unanswerable"], result["eta_p"]) == (18, 18, 0)


def test_hamming_metric_requires_binary_index(boxes):
    barcode = evaluate(boxes, index="barcode", rule="threshold")
    explicit = evaluate(boxes, index="barcode", rule="threshold", metric="hamming")
    assert explicit.measures == barcode.measures
    assert evaluate(boxes, metric="hamming", rule="threshold").measures == barcode.measures
    with pytest.raises(SlidekinError, match="requires an index of binary codes"):
        evaluate(boxes, metric="hamming", index="exact")


def test_spreadsheet_export_gives_same_scores(boxes, rows, slides, tmp_path):
    directory = os.path.relpath(slides, tmp_path).replace("/", "\\")
    lines = [row.replace(f"{slides}/", f"{directory}\\").replace(",", ";") for row in rows]
    lines = [line.replace(";a;colon;query", "; A ;colon;Test") for line in lines]
    exported = write_lines(
        tmp_path / "exported.csv", "\ufeffMy boxes", HEADER.upper().replace(",", ";"), *lines
    )
    assert evaluate(exported).measures == pytest.approx(evaluate(boxes).measures)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("gone.tif,a,colon,index,0,0,9,9", "line 26: there is no file gone.tif"),
        ("{},,colon,query,0,0,9,9", "line 26: it has no label"),
        ("{},a,colon,dev,0,0,9,9", "line 26: the split is 'dev'"),
        ("{},a,colon,index,0,0,,9", "line 26: width must be a number"),
        ("{},a,colon,index,0,0,0,9", "line 26: the region .* has no area"),
        ("{},a,colon,index,9000,0,9,9", "a.tif: the region .* lies outside"),
    ],
)
def test_invalid_row_raises_error_with_its_location(rows, slides, tmp_path, row, message):
    with pytest.raises(SlidekinError, match=message):
        evaluate(write_lines(tmp_path / "t.csv", HEADER, *rows, row.format(slides / "a.tif")))


def test_boxes_without_size_columns_are_rejected(rows, tmp_path):
    with pytest.raises(SlidekinError, match="no column width, height"):
        evaluate(write_lines(tmp_path / "t.csv", HEADER.replace("width,height", "dx,dy"), *rows))


@pytest.mark.parametrize(
    ("labels", "groups", "leave_out", "column"),
    [
        ("abababab", "ppppqqqq", None, "group"),
        ("aabbccdd", "ppppqqqq", None, "label"),
        ("aabbccdd", "pqrstuvw", None, "label"),
        ("aabbaabb", "pqrstuvw", "group", "group"),
    ],
)
def test_infer_slides_uses_group_unless_target_is_more_informative(
    tmp_path, labels, groups, leave_out, column
):
    lines = []
    for index, (label, group) in enumerate(zip(labels, groups, strict=True)):
        (tmp_path / f"{index}.png").touch()
        lines.append(f"{index}.png,{label},{group},all")
    table = write_lines(tmp_path / "t.csv", "path,label,group,split", *lines)
    expected = list(labels if column == "label" else groups)
    assert EvaluationDataset(table, "label", leave_out, None, has_qrels=False).infer_slides() == (
        column,
        expected,
    )


@pytest.mark.parametrize("depth", [None, 10])
def test_written_trec_files_reproduce_scores_in_trec_eval(boxes, tmp_path, depth):
    run, qrels = tmp_path / "ours.run", tmp_path / "ours.qrels"
    options = {"target": "group", "leave_out": "label", "depth": depth}
    scores = evaluate(boxes, index="barcode", write_run=run, write_qrels=qrels, **options)
    names = {"map": "map", "P_1": "eta_p", "Rprec": "r_precision", "ndcg_cut_5": "ndcg_at_5"}
    parsed_qrels = pytrec_eval.parse_qrel(qrels.read_text().splitlines())
    parsed_run = pytrec_eval.parse_run(run.read_text().splitlines())
    reference = (
        pytrec_eval.RelevanceEvaluator(parsed_qrels, set(names)).evaluate(parsed_run).values()
    )
    assert len(reference) == 24
    for result in (scores, evaluate(boxes, run=run, **options), evaluate(run=run, qrels=qrels)):
        for trec_name, name in names.items():
            assert result[name] == pytest.approx(fmean(values[trec_name] for values in reference))


def test_external_run_with_ties_and_missing_query_follows_trec_eval(tmp_path):
    run = write_lines(
        tmp_path / "r", "1 Q0 1 1 0.5 x", "1 Q0 2 2 0.5 x", "1 Q0 3 3 9 x", "3 Q0 1 1 1 x"
    )
    qrels = write_lines(tmp_path / "q", "1 0 1 2", "1 0 3 -1", "1 0 7 1", "2 0 1 1")
    scores = evaluate(run=run, qrels=qrels)
    assert scores.per_query["map"] == pytest.approx([1 / 3 / 2, 0])
    assert "no judgment: 1" in scores.notes[0]
    assert "missing from the run: 1" in scores.notes[1]


@pytest.fixture
def unlabelled_table(slides, tmp_path):
    """A table with no labels, in which the query's own box is among the items."""
    lines = [f"{name} 1,{slides / name}.tif,index,0,0,512,512" for name in "abc"]
    lines += [f"{query},{slides}/a.tif,query,0,0,512,512" for query in ("q1", "q2")]
    return write_lines(tmp_path / "judged.csv", "id,path,split,x,y,width,height", *lines)


def test_qrels_of_several_judges_replace_labels(cli, unlabelled_table, tmp_path):
    first = write_lines(tmp_path / "first.qrels", "q1 0 a%201 2", "q1 0 b%201 0", "q1 0 c%201 1")
    second = write_lines(tmp_path / "second.qrels", "q1 0 a%201 1", "q1 0 b%201 0", "q1 0 c%201 1")
    result = cli("evaluate", unlabelled_table, "--qrels", first, "--qrels", second)
    assert (result["queries"], result["eta_p"], result["recall_at_1"]) == (1, 1, 0.5)
    assert result["agreement"][0]["same"] == pytest.approx(2 / 3)
    assert "mmv_at_1" not in result
    assert evaluate(unlabelled_table, qrels=first, min_grade=2)["recall_at_1"] == 1


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["q1 0 z 1"], "no id z"),
        (["q1 0 a%201"], "line 1: expected QUERY 0 ITEM GRADE"),
        (["q1 0 a%201 yes"], "line 1: 'yes' is not a number"),
        (["q1 0 a%201 0.5"], "line 1: a grade must be an integer"),
        (["q1 0 a%201 1", "q1 0 a%201 0"], "line 2: .* two grades"),
        (["a%201 0 q1 1"], "no line pairs"),
        ([], "empty"),
    ],
)
def test_invalid_qrels_are_rejected(unlabelled_table, tmp_path, lines, message):
    with pytest.raises(SlidekinError, match=message):
        evaluate(unlabelled_table, qrels=write_lines(tmp_path / "bad.qrels", *lines))


def test_duplicate_id_is_rejected_only_when_ids_are_used(rows, tmp_path):
    table = write_lines(tmp_path / "t.csv", HEADER.replace("group", "id"), *rows)
    assert evaluate(table)["eta_p"] > 0.5
    with pytest.raises(SlidekinError, match="line 3: the id colon is already used on line 2"):
        evaluate(table, write_run=tmp_path / "t.run")


def test_outputs_never_overwrite_inputs(unlabelled_table, tmp_path):
    qrels = write_lines(tmp_path / "first.qrels", "q1 0 a%201 2")
    for output in ({"write_qrels": qrels}, {"write_run": unlabelled_table}, {"report": qrels}):
        with pytest.raises(SlidekinError, match="overwritten"):
            evaluate(unlabelled_table, qrels=qrels, **output)
    assert qrels.read_text() == "q1 0 a%201 2\n"


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="chromium is not on PATH")
def test_report_shows_misses_and_escapes_labels(rows, tmp_path):
    lines = [row.replace(",a,colon,query", ",<b>x</b>,colon,query") for row in rows]
    scores = evaluate(
        write_lines(tmp_path / "t.csv", HEADER, *lines), report=tmp_path / "page.html"
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.goto((tmp_path / "page.html").as_uri())
        assert page.locator(".miss").count() == (scores.first_relevant != 1).sum() >= 2
        assert page.locator(".miss img").count() == 6 * page.locator(".miss").count()
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert "<b>x</b>" in page.locator(".matrix").inner_text()
        points = page.evaluate("[...document.querySelector('polyline').points].map(p => p.y)")
        assert 1 - np.array(points) / 240 == pytest.approx(scores.precision_curve, abs=1e-3)


def test_patch_features_are_cached_until_file_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("SLIDEKIN_CACHE", str(tmp_path))
    path, batch_sizes = tmp_path / "patch.png", []

    def encode(tiles):
        batch_sizes.append(len(tiles))
        return tiles.mean(axis=(1, 2), dtype=np.float32)

    encoder = SimpleNamespace(size_px=32, recipe={"mean": "colour"}, encode=encode)
    entire, box = Patch(path), Region(0, 0, 32, 32)
    patches = [entire, Patch(path, box, whiten=(box,)), entire]
    Image.fromarray(factories.generate_tissue(64, 64)).save(path)
    first = encode_patches(patches, encoder)
    assert (first[0] == first[2]).all()
    assert (first[1] == 255).all()
    assert (encode_patches(patches, encoder) == first).all()
    assert sum(batch_sizes) == 2
    Image.new("RGB", (64, 64)).save(path)
    assert not encode_patches([entire], encoder).any()


def test_origin_index_identifies_slide_of_real_patches(data):
    scores = evaluate(data / "atlas-slides/patches.csv", index="origin")
    assert len(scores.task.queries) == 64
    assert scores["eta_p"] >= 0.95


def test_evaluation_documentation_examples_run(rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [f"{n},{row},{ORGANS[row.split(',')[1]]},p{n // 6}" for n, row in enumerate(rows)]
    write_lines(tmp_path / "patches.csv", f"id,{HEADER},diagnosis,patient", *lines)
    write_lines(tmp_path / "first.qrels", "0 0 2 2", "0 0 8 0")
    write_lines(tmp_path / "second.qrels", "0 0 2 2", "0 0 8 1")
    run_examples("evaluation.md")
    assert len((tmp_path / "ours.run").read_text().splitlines()) == 8 * 16
