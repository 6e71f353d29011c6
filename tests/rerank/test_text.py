import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from slidekin import Archive, SlidekinError
from slidekin.store import catalogue, full_text

NOTES = {
    "a": "Tubular adenoma of the colon",
    "b": "Colon adenocarcinoma, poorly differentiated, with pleural effusions",
    "c": "Sjögren syndrome; İSTANBUL ışık; Straße",  # noqa: RUF001
    "d": "新型冠状病毒肺炎の疑い",
    "e": "Аденокарцинома лёгкого 🫁",
    "f": "फेफड़े का कैंसर",
    "g": 'NOT "quoted" AND (bracketed) <script>x</script>',
    "TCGA-XY-0042.svs": "Skin",
}


def create_archive(directory, notes=NOTES):
    """The nth source has three tiles, at n - 0.2, n and n + 0.2 on a line."""
    archive = Archive.create(directory, encoder=None, metric="l2")
    for index, (name, note) in enumerate(notes.items()):
        features = [[index + step, 1] for step in (-0.2, 0, 0.2)]
        boxes = [[10 * column, 0, 10, 10] for column in range(3)]
        archive.add_features(name, features, boxes=boxes, metadata={"note": note, "n": index % 2})
    return archive


@pytest.fixture(scope="module")
def notes_archive(tmp_path_factory):
    return create_archive(tmp_path_factory.mktemp("noted"))


def search_names(archive, text, query=None, **options):
    return [hit.source for hit in archive.search(query, text=text, **options)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("COLON", "ab"),
        ("colon adenocarcinoma", "ba"),
        ("effusion", "b"),
        ("adenocarc", "b"),
        ("sjogren", "c"),
        ("Sjo\u0308gren", "c"),
        ("istanbul", "c"),
        ("isik", "c"),
        ("STRASSE", "c"),
        ("肺炎", "d"),
        ("аденокарцинома", "e"),
        ("🫁", "e"),
        ("कैंसर", "f"),
        ("NOT", "g"),
        ('"quoted', "g"),
        ("ａｄｅｎｏｍａ", "a"),  # noqa: RUF001
        ("tubular\0\ud800", "a"),
        ("text:tubular OR NEAR(", "a"),
        ("tubular " * 200_000, "a"),
        ("note", ""),
        ("*-^'\"()", ""),
        ("", ""),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_text_search_normalizes_case_accents_and_syntax(notes_archive, text, expected):
    assert search_names(notes_archive, text) == list(expected)


def test_text_search_matches_source_names_and_returns_a_typical_tile(notes_archive):
    (hit,) = notes_archive.search(text="xy-0042")
    assert (hit.source, hit.x) == ("TCGA-XY-0042.svs", 10)


@given(st.text(st.characters(exclude_categories=())))
@example("\u0e31 \u0301 \u200d")
def test_any_text_is_a_valid_query(notes_archive, text):
    assert "<html" in notes_archive.search(text=text).to_html()
    assert len(notes_archive.search("a", text=text)) == 10


def test_text_distances_match_hand_computed_bm25(tmp_path):
    notes = ["lung lung mass", "lung", "skin mass of a hand", "bone", "liver", "brain", "eye"]
    archive = create_archive(tmp_path, {f"s{index}": note for index, note in enumerate(notes)})
    lengths = [len(note.split()) + 2 for note in notes]

    def compute_bm25(index):
        counts, scale = Counter(notes[index].split()), lengths[index] / np.mean(lengths)
        saturated = (counts[w] * 2.2 / (counts[w] + 0.3 + 0.9 * scale) for w in ("lung", "mass"))
        return math.log(5.5 / 2.5) * sum(saturated)

    result = {hit.source: hit.distance for hit in archive.search(text="lung mass")}
    assert result == pytest.approx(
        {f"s{index}": 1 / (1 + compute_bm25(index)) for index in range(3)}
    )


def test_text_search_keeps_the_rarest_words_at_the_posting_limit(notes_archive, monkeypatch):
    monkeypatch.setattr(full_text, "_MAX_POSTINGS", 1)
    assert search_names(notes_archive, "colon skin") == ["TCGA-XY-0042.svs"]
    assert search_names(notes_archive, "colon!") == ["a", "b"]


def test_text_first_orders_strong_matches_first_then_by_image_distance(notes_archive):
    assert search_names(notes_archive, "colon", "d", rerank="text_first") == list("bbbaaa")
    assert search_names(notes_archive, "colon tubular adenoma", "d", rerank="text_first") == list(
        "aaabbb"
    )
    assert search_names(notes_archive, "nothing", "d", rerank="text_first") == []


def test_text_fusion_is_the_default_and_weights_both_modalities(notes_archive):
    hits = notes_archive.search("d", text="colon", by="source")
    assert hits == notes_archive.search("d", text="colon", by="source", rerank="text_fused")
    assert [hit.source for hit in hits][:3] == ["b", "a", "d"]
    plain = notes_archive.search("d")
    assert [hit.id for hit in notes_archive.search("d", text="nothing")] == [
        hit.id for hit in plain
    ]
    assert notes_archive.search("d", text=" ") == plain


def test_text_fusion_promotes_an_unlabelled_neighbour_only_if_image_and_text_agree(tmp_path):
    archive, rng = Archive.create(tmp_path, None, "l2"), np.random.default_rng(0)
    for index in range(60):
        organ, centre = [("colon", 0), ("skin", 10), ("bone", 20)][index % 3]
        note = "unlabelled" if index == 3 else "colon" if index == 2 else organ
        archive.add_features(f"s{index}", rng.normal(centre, 1, (1, 4)), metadata={"a": note})
    agreeing = search_names(archive, "colon", "s0", k=60)
    assert agreeing[0] == "s0" and agreeing.index("s3") < 20 <= agreeing.index("s2")
    assert set(search_names(archive, "skin", "s0", k=20)) == {f"s{n}" for n in range(1, 60, 3)}


def test_text_restricts_a_reranker_that_does_not_read_it(notes_archive):
    for rerank in ("diverse", "feedback"):
        assert set(search_names(notes_archive, "colon", "d", rerank=rerank)) == {"a", "b"}
        assert search_names(notes_archive, "nothing", "d", rerank=rerank) == []


def test_invalid_text_search_error_names_the_cause(notes_archive):
    for arguments, message in [
        ({}, "give an image"),
        ({"text": "colon", "region": (0, 0, 9, 9)}, "give an image"),
        ({"text": b"colon"}, "must be a string"),
        ({"text": "colon", "rerank": "diverse"}, "needs an image"),
        ({"text": "colon", "rerank": "rrf"}, "needs an image"),
        ({"text": "colon", "leave_out": "n"}, "n!=VALUE"),
        ({"query": "a", "rerank": "text_first"}, "give --text"),
        ({"query": "a", "rerank": "rrf"}, "has one feature set"),
    ]:
        with pytest.raises(SlidekinError, match=message):
            notes_archive.search(**arguments)


def test_text_index_follows_updates_and_deletes_removed_words(tmp_path):
    archive = create_archive(tmp_path / "archive")
    assert search_names(archive, "colon") == ["a", "b"]
    (tmp_path / "new.csv").write_text("source,note\na,Ileum\n")
    archive.add(metadata=tmp_path / "new.csv")
    assert (search_names(archive, "colon"), search_names(archive, "ileum")) == (["b"], ["a"])
    assert b"tubular" not in (archive.path / catalogue.CATALOGUE).read_bytes().lower()
    archive.remove("b")
    archive.add_features("c", [0, 0], metadata={"note": "colon"})
    assert b"pleural" not in (archive.path / catalogue.CATALOGUE).read_bytes().lower()
    archive.compact()
    assert (search_names(archive, "colon"), search_names(archive, "sjogren")) == (["c"], [])
    assert archive.check().ok


def test_text_search_works_on_a_read_only_archive(notes_archive, make_read_only):
    make_read_only()
    assert search_names(Archive.open(notes_archive.path), "colon") == ["a", "b"]


def test_marks_are_separate_for_each_text(tmp_path):
    archive = create_archive(tmp_path)
    hits = archive.search(text="colon")
    archive.mark(hits.query, hits[0].id, 2, "Ann")
    assert len(archive.marks(archive.search(text="COLON").query)) == 1
    assert not archive.marks(archive.search(text="skin").query)


def test_search_command_accepts_text_without_an_image(notes_archive, cli, tmp_path):
    outputs = "--report", tmp_path / "r.html", "--csv", tmp_path / "h.csv", "--geojson", tmp_path
    result = cli("search", notes_archive.path, "--text", "<b>colon", "--vote", "n", *outputs)
    assert [hit["source"] for hit in result["hits"]] == ["b", "a"]
    assert (len(result["vote"]), len(result["geojson"])) == (2, 2)
    assert "&lt;b&gt;colon" in (tmp_path / "r.html").read_text()
    assert len((tmp_path / "h.csv").read_text().splitlines()) == 3
