import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slidekin import ReadError, Slide
from slidekin.encoders.neurons.morphometry import encode_skeleton
from slidekin.readers import swc
from slidekin.readers.swc import SkeletonReader, read_swc

CLEAN = "1 1 0 0 0 2 -1\n2 3 0 5.5 0 1 1\n3 3 4 9 0 0.5 2\n4 2 -4 9 1 0.5 2\n"
ROWS = CLEAN.splitlines()
VARIANTS = {
    "comments": f"# caf\udce9, 1, 2, 3, 4, 5, 6\n\n  # more\n{CLEAN[:-1]} # last\n \n",
    "children first": "\n".join(reversed(ROWS)),
    "tabs": CLEAN.replace(" ", "\t"),
    "commas": CLEAN.replace(" ", ", ") + "  \n",
    "header": '"n","type","x","y","z","radius","parent"\n' + CLEAN.replace(" ", ","),
    "CRLF and BOM": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "extra columns": CLEAN.replace("\n", " 7 name\n", 2),
    "floats": "\n".join(" ".join(f"{float(v):e}" for v in row.split()) for row in ROWS),
    "0 for no parent": CLEAN.replace("-1", "0"),
    "ids from 0": "0 1 0 0 0 2 -1\n70 3 0 5.5 0 1 0\n9 3 4 9 0 0.5 70\n3 2 -4 9 1 0.5 70\n",
}


@pytest.fixture(scope="module")
def swc_writer(tmp_path_factory):
    path = tmp_path_factory.mktemp("swc") / "cell.swc"

    def write_swc(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode(errors="surrogateescape"))
        return path

    return write_swc


def list_nodes(skeleton):
    parent_points = [tuple(skeleton.points[p]) if p >= 0 else () for p in skeleton.parents]
    points = map(tuple, skeleton.points)
    return sorted(zip(points, skeleton.radii, skeleton.types, parent_points, strict=True))


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_format_variants_give_same_skeleton(swc_writer, text):
    assert list_nodes(read_swc(swc_writer(text))) == [
        ((-4, 9, 1), 0.5, 2, (0, 5.5, 0)),
        ((0, 0, 0), 2, 1, ()),
        ((0, 5.5, 0), 1, 3, (0, 0, 0)),
        ((4, 9, 0), 0.5, 3, (0, 5.5, 0)),
    ]


def test_multiple_roots_and_missing_radii_are_accepted(swc_writer):
    skeleton = read_swc(swc_writer("1 0 0 0 0 NA -1\n2 0 1 0 0 -1 1\n3 0 5 0 0 NaN -1\n"))
    assert skeleton.parents.tolist() == [-1, 0, -1]
    assert skeleton.radii.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("5 3 0 0 0 1 9", "line 6: node 5 has the parent 9, which is not"),
        ("3 3 0 0 0 1 1", "line 6: the id 3 is already used on line 4"),
        ("5 3 0 0 0 1 5", "line 6: node 5 is its own ancestor"),
        ("5 3 0 0 0 1 6\n6 3 0 0 0 1 7\n7 3 0 0 0 1 6", "line 7: node 6 is its own ancestor"),
        ("5 3 0 0 0 1 7\n6 3 0 0 0 1 5\n7 3 0 0 0 1 6", "line 6: node 5 is its own ancestor"),
        ("5 3 0 0", "line 6: expected seven numbers"),
        ("5 3 0,5 0,5 0,5 1 4", "line 6: expected seven numbers"),
        ("5 3 nan 0 0 1 4", "line 6: numbers must be finite"),
        ("5.5 3 0 0 0 1 4", "line 6: the id, type and parent must be integers"),
    ],
)
def test_invalid_row_is_rejected_with_line_number(swc_writer, rows, message):
    with pytest.raises(ReadError, match=f"cell.swc: {message}"):
        read_swc(swc_writer(f"# A header\n{CLEAN}{rows}\n"))


def test_empty_and_oversized_files_are_rejected(swc_writer, monkeypatch):
    with pytest.raises(ReadError, match="no nodes"):
        read_swc(swc_writer("# Nothing\n"))
    monkeypatch.setattr(swc, "MAX_SWC_BYTES", 10)
    with pytest.raises(ReadError, match="exceeds the limit"):
        read_swc(swc_writer(CLEAN))


ids = st.integers(-1, 6).map(str)
numbers = st.one_of(ids, st.floats(-1e14, 1e14).map(repr))
invalid_lines = st.one_of(
    st.text("0123456789-+.,e#\t \r\0\x0c\x85NAx", max_size=20), st.text(max_size=9)
)
rows = st.tuples(ids, ids, numbers, numbers, numbers, numbers, ids).map(" ".join)


@settings(max_examples=300)
@given(st.one_of(st.binary(), st.lists(st.one_of(rows, invalid_lines), max_size=5).map("\n".join)))
def test_arbitrary_content_is_parsed_or_raises_read_error(swc_writer, content):
    try:
        skeleton = read_swc(swc_writer(content))
    except ReadError as error:
        assert error.cause.startswith("line ") or error.cause == "it contains no nodes"
    else:
        assert (skeleton.parents < 0).any()


@pytest.mark.filterwarnings("error")
@settings(max_examples=100)
@given(st.lists(st.tuples(ids, numbers, numbers, numbers, numbers, st.integers(0, 9)), min_size=1))
def test_arbitrary_forest_is_measured_and_rendered(swc_writer, table):
    lines = (f"{n} {' '.join(row[:5])} {row[5] % n}" for n, row in enumerate(table, 1))
    reader = SkeletonReader(swc_writer("\n".join(lines)))
    assert np.isfinite(encode_skeleton(reader.skeleton)).all()
    assert (reader.read(0, 0, 0, 512, 480) < 255).any()


def test_skeleton_is_rendered_with_longest_axis_vertical(swc_writer):
    with Slide.open(swc_writer("1 3 0 0 0 1 -1\n2 3 300 400 0 1 1\n")) as slide:
        assert (slide.kind, slide.mpp) == ("neuron", None)
        red, _, blue = slide.read_thumbnail(slide.bounds, 512).astype(int).transpose(2, 0, 1)
    ys, xs = np.nonzero(red - blue > 60)
    assert np.ptp(ys) > 440
    assert np.ptp(xs) < 20
