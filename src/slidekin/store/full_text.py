"""Full-text search over each source's name and metadata, in the FTS5 table ``words``.

Text is tokenized and case-folded here, so FTS5 receives only plain tokens, to which it applies the
Porter stemmer. User input never reaches FTS5's query syntax.
"""

import json
import re
import sqlite3
import unicodedata
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from slidekin.core.types import Float64Array, Int64Array
from slidekin.store import catalogue
from slidekin.store.records import SourceRecord

MAX_QUERY_CHARACTERS = 100_000
_MAX_QUERY_WORDS, _MAX_SCORED_TERMS = 2000, 128
_MAX_POSTINGS = 200_000
"""Scoring time is linear in (word, source) pairs; the most frequent words past this are dropped."""
_MIN_PREFIX_LENGTH = 3
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u0655\u0670\ufe00-\ufe0f]")
_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Thai, Lao, Burmese, Khmer, kana, Han and Hangul, where spaces do not delimit every word."""
_TOKENS = re.compile(f"([{_UNSPACED_SCRIPTS}]+)|([^ {_UNSPACED_SCRIPTS}]+)")
_ASCII_EQUIVALENTS = dict(zip("ıøłđæœ", ["i", "o", "l", "d", "ae", "oe"], strict=True))


def tokenize_text(text: str) -> list[str]:
    """Split ``text`` into alphanumeric tokens without case or accents. A symbol is one token.

    In a script without spaces, the tokens are the characters and their bigrams.
    """
    if text.isascii():
        return re.findall("[a-z0-9]+", text.lower())
    unaccented = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    words = []
    for unspaced_text, word in _TOKENS.findall(
        "".join(map(_normalize_character, unicodedata.normalize("NFC", unaccented)))
    ):
        words += [word] if word else [*unspaced_text, *map("".join, pairwise(unspaced_text))]
    return words


@lru_cache(maxsize=4096)
def _normalize_character(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] in "LNM":
        return _ASCII_EQUIVALENTS.get(character, character)
    return {"So": f" {character} ", "Cf": ""}.get(category, " ")


def tokenize_source(record: SourceRecord) -> list[str]:
    return tokenize_text(" ".join([record.name, *json.loads(record.metadata).values()]))


def index_source(connection: sqlite3.Connection, record: SourceRecord) -> None:
    """Update the row of ``record`` in the table. A trigger deletes it with the source."""
    key, text = record.first_tile, " ".join(tokenize_source(record))
    stored_row = connection.execute("SELECT text FROM words WHERE rowid = ?", (key,)).fetchone()
    if stored_row != (text,):
        connection.execute("REPLACE INTO words (rowid, text) VALUES (?, ?)", (key, text))
        connection.execute("DELETE FROM models")
        if stored_row:
            connection.execute("REPLACE INTO state VALUES ('unpurged', '')")


def purge_deleted_words(connection: sqlite3.Connection) -> None:
    """Merge the FTS5 index, which until then retains deleted words, such as patients' names."""
    if connection.execute("DELETE FROM state WHERE key = 'unpurged'").rowcount:
        connection.execute("INSERT INTO words (words) VALUES ('optimize')")


def search(root: Path, text: str) -> tuple[Int64Array, Float64Array]:
    """Return the ``first_tile`` and BM25 score of each source that has any word of ``text``.

    A word without an exact match is matched as a prefix.
    """
    words = list(dict.fromkeys(tokenize_text(text[:MAX_QUERY_CHARACTERS])))[:_MAX_QUERY_WORDS]
    with catalogue.open_transaction(root) as connection:
        term_counts = [_count_matches(connection, word) for word in words]
        rarest_terms = sorted(pair for pair in term_counts if pair[0])[:_MAX_SCORED_TERMS]
        posting_counts = np.cumsum([count for count, _ in rarest_terms])
        term_count = posting_counts.searchsorted(_MAX_POSTINGS, "right")
        terms = " OR ".join(term for _, term in rarest_terms[: max(1, int(term_count))])
        statement = "SELECT rowid, -bm25(words) FROM words WHERE words MATCH ?"
        rows = np.fromiter(connection.execute(statement, (terms,)) if terms else (), "i8, f8")
    return rows["f0"], rows["f1"]


def _count_matches(connection: sqlite3.Connection, word: str) -> tuple[int, str]:
    """Return the number of sources that match ``word``, and the FTS5 term that matched."""
    statement = "SELECT count(*) FROM words WHERE words MATCH ?"
    for term in (f'"{word}"', f'"{word}"*')[: 1 + (len(word) >= _MIN_PREFIX_LENGTH)]:
        if count := connection.execute(statement, (term,)).fetchone()[0]:
            return count, term
    return 0, ""
