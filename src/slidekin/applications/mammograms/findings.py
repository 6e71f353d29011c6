"""Deciding from a table row whether a region is a mass, a calcification or normal tissue."""

import re

from slidekin.readers.table import Row, normalize_text

MASS, NORMAL, CALCIFICATION = "mass", "normal", "calcification"
_FINDING_BY_LABEL = {
    **dict.fromkeys((NORMAL, "norm"), NORMAL),
    **dict.fromkeys((MASS, "benign", "benign_without_callback", "malignant", "cancer"), MASS),
}
"""Other labels are refused: "negative" or 0 may be normal tissue or a benign mass."""
_CALCIFICATION_TERM = re.compile(
    r"((suspicious|benign|malignant|clustered|mammography|has) )*"
    r"(micro ?|macro ?)?calc(ification)?s?( (cluster|type)s?)?"
)
_MASS_TERM = re.compile(r"((mammography|has) )?(mass(es)?( shape)?|nodule|circ|spic|misc)")
_NEGATIVE_VALUES = {"", "0", "0 0", "no", "n", "false", "none", "na", "n a", "nan", "absent"}
_PATH_COLUMNS = "path", "mask"


def parse_finding(row: Row) -> str:
    """Return ``MASS``, ``CALCIFICATION`` or ``NORMAL``.

    A label such as "malignant" gives the pathology alone. Data sets give the type of lesion in
    another column, under various names, so all columns are consulted. A mass that has
    calcifications is a mass.
    """
    if _CALCIFICATION_TERM.fullmatch(_normalise(row["label"])):
        return CALCIFICATION
    if not (finding := _FINDING_BY_LABEL.get(normalize_text(row["label"]))):
        raise row.make_error(
            f"the label {row['label']!r} is not one of {', '.join(_FINDING_BY_LABEL)}, "
            f"{CALCIFICATION}; change it, keeping any finer diagnosis in another column, or filter "
            "the row out"
        )
    if finding == NORMAL:
        return NORMAL
    values = [_normalise(cell) for column, cell in row.cells.items() if column not in _PATH_COLUMNS]
    if not any(map(_CALCIFICATION_TERM.fullmatch, values + _list_set_flags(row))):
        return MASS
    if any(map(_CALCIFICATION_TERM.fullmatch, values)):
        # The label "mass" may stand for any lesion, so it yields to an explicit type.
        values.remove(_normalise(row["label"]))
    return MASS if any(map(_MASS_TERM.fullmatch, values + _list_set_flags(row))) else CALCIFICATION


def is_distortion_or_asymmetry(row: Row) -> bool:
    pattern = r"arch|asym|(architectural )?distortion|((focal|global) )?asymmetry"
    return any(re.fullmatch(pattern, _normalise(cell)) for cell in row.cells.values())


def _list_set_flags(row: Row) -> list[str]:
    """Return the names of the columns, such as "calcification", whose cell is not a negative."""
    cells = row.cells.items()
    return [
        _normalise(column) for column, cell in cells if _normalise(cell) not in _NEGATIVE_VALUES
    ]


def _normalise(text: str) -> str:
    """Keep only words, so that "['Micro-calcification']" becomes "micro calcification"."""
    return " ".join(re.findall(r"[^\W_]+", normalize_text(text)))
