"""Length units as OME-XML and ImageJ write them."""

import re
import unicodedata

_INCH_UM = 25_400.0
_PREFIX_EXPONENTS = {
    **{"Y": 24, "Z": 21, "E": 18, "P": 15, "T": 12, "G": 9, "M": 6, "k": 3, "h": 2, "da": 1},
    **{"": 0, "d": -1, "c": -2, "m": -3, "μ": -6, "u": -6, "n": -9, "p": -12, "f": -15},
    **{"a": -18, "z": -21, "y": -24},
}
_MICRONS_BY_SYMBOL = {
    **{f"{prefix}m": 10.0 ** (exponent + 6) for prefix, exponent in _PREFIX_EXPONENTS.items()},
    **{"Å": 1e-4, "thou": _INCH_UM / 1000, "pt": _INCH_UM / 72, "li": _INCH_UM / 12},
    **{"in": _INCH_UM, "ft": 12 * _INCH_UM, "yd": 36 * _INCH_UM, "mi": 63_360 * _INCH_UM},
    **{"ua": 1.495978707e17, "ly": 9.4607304725808e21, "pc": 3.0856775814914e22},
}
"""The OME schema's UnitsLength, except "pixel" and "reference frame". Case matters."""
_MICRONS_BY_NAME = {
    **{"micron": 1.0, "um": 1.0, "μm": 1.0, "μ": 1.0, "inch": _INCH_UM, "inche": _INCH_UM},
    **{"angstrom": 1e-4, "ångström": 1e-4},
    **{
        prefix + stem: microns
        for prefix, microns in (
            ("", 1e6),
            ("centi", 1e4),
            ("milli", 1e3),
            ("micro", 1.0),
            ("nano", 1e-3),
        )
        for stem in ("meter", "metre")
    },
}
_JAVA_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")


def parse_length_unit(unit: str) -> float | None:
    """Return the length of ``unit`` in microns, or None if it is not a known physical unit."""
    unescaped = _JAVA_ESCAPE.sub(lambda match: chr(int(match[1], 16)), unit.strip())
    # NFKC maps the micro and angstrom signs to the letters that look the same.
    symbol = unicodedata.normalize("NFKC", unescaped)
    return _MICRONS_BY_SYMBOL.get(symbol) or _MICRONS_BY_NAME.get(symbol.lower().removesuffix("s"))
