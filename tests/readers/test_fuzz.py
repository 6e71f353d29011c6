"""Our parsers accept any input: they return a result or raise their documented error."""

from contextlib import suppress
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import factories
from slidekin import SlidekinError
from slidekin.archive.search.filters import MetadataFilter
from slidekin.readers import jpeg
from slidekin.readers.table import normalize_text, read_table

many_examples = settings(max_examples=300)
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4), st.binary(max_size=4)), max_size=4)


def encode_image(**options):
    file = BytesIO()
    Image.fromarray(factories.generate_tissue(64, 64)).save(file, **options)
    return file.getvalue()


def apply_edits(content, changes):
    for fraction, dropped, added in changes:
        offset = int(fraction * len(content))
        content = content[:offset] + added + content[offset + dropped :]
    return content


COMPLETE_JPEG, TABLES, TILE = (encode_image(format="JPEG", streamtype=kind) for kind in range(3))


def test_a_tile_spliced_with_its_tables_is_the_whole_jpeg():
    spliced = jpeg.decode_jpeg_tile(jpeg.build_preamble(TABLES, rgb=False), TILE, 1, 64, 64)
    assert np.abs(spliced.astype(int) - factories.decode_image(COMPLETE_JPEG)).max() <= 1


@many_examples
@given(edits, edits, st.sampled_from(jpeg.SCALES), st.booleans())
def test_corrupt_jpeg_gives_pixels_or_a_value_error(table_edits, tile_edits, scale, rgb):
    preamble = jpeg.build_preamble(apply_edits(TABLES, table_edits), rgb)
    with suppress(ValueError):
        pixels = jpeg.decode_jpeg_tile(preamble, apply_edits(TILE, tile_edits), scale, 64, 64)
        assert max(pixels.shape) <= 144 and pixels.shape[2] == 3


@many_examples
@given(st.text(st.sampled_from("ab=! \n\0'%é") | st.characters()))
def test_any_filter_is_parsed_at_its_first_equals_sign_or_refused(text):
    if "=" not in text[1:] or text.startswith("="):
        with pytest.raises(SlidekinError, match="COLUMN=VALUE"):
            MetadataFilter.parse(text)
    else:
        assert list(MetadataFilter.parse(text).conditions.values()) == [
            [normalize_text(text.partition("=")[2])]
        ]


@many_examples
@given(
    st.text(st.sampled_from('ab1,;\t"\r\n \0=\ufeff'), max_size=40).map(str.encode) | st.binary(),
    st.sampled_from([".csv", ".xlsx"]),
)
def test_any_bytes_are_a_table_or_an_error_that_names_the_file(tmp_path_factory, content, suffix):
    path = (tmp_path_factory.getbasetemp() / "fuzzed").with_suffix(suffix)
    path.write_bytes(content)
    try:
        table = read_table(path)
    except SlidekinError as error:
        assert path.name in str(error)
    else:
        assert len(set(table.columns)) == len(table.columns) > 0
