"""Optional dependencies, and the error that says how to install them."""

from importlib.util import find_spec

from slidekin.core.errors import SlidekinError

_MODULES_BY_EXTRA = {
    "cluster": ("distributed",),
    "int8": ("nncf",),
    "torch": ("torch", "timm"),
}


def require_extra(extra: str, purpose: str, *other_modules: str) -> None:
    """Raise unless the main modules of ``extra``, and ``other_modules`` of it, are installed.

    ``purpose`` is the subject of the message, such as "training". Nothing is imported.
    """
    modules = *_MODULES_BY_EXTRA[extra], *other_modules
    if missing := [name for name in modules if find_spec(name) is None]:
        raise SlidekinError(
            f"{purpose} needs the {extra} extra ({', '.join(missing)} not found). "
            f"In slidekin's source directory, run: pip install '.[{extra}]'"
        )
