"""HTML pages that are self-contained, contain no scripts, and escape all text."""

import base64
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from slidekin.core.outputs import make_suffix_predicate, write_atomically
from slidekin.core.types import Region

if TYPE_CHECKING:
    from jinja2 import Environment

is_html_path = make_suffix_predicate(".html", ".htm")


@dataclass(frozen=True, slots=True)
class SourceLocation:
    """A ``region`` on the JPEG ``thumbnail`` of a source that is ``width`` by ``height`` px."""

    thumbnail: bytes
    width: int
    height: int
    region: Region

    @property
    def element_id(self) -> str:
        """An HTML id derived from the thumbnail, so that a page embeds each thumbnail once."""
        return "t" + sha256(self.thumbnail).hexdigest()[:12]


@dataclass(frozen=True, slots=True)
class Card:
    """The JPEG of a region and its location. If ``jpeg`` is None, ``note`` gives the reason."""

    title: str
    region: Region | None
    jpeg: bytes | None
    location: SourceLocation | None = None
    note: str = ""


def render_template(template: str, **values: object) -> str:
    """Render the file ``template`` of ``templates/`` with ``values`` as its variables."""
    return _get_environment().get_template(template).render(embedded_ids=set(), **values)


def save_html(path: Path, html: str) -> None:
    """Write ``html`` atomically. An existing file is replaced only if it has an HTML suffix."""
    with write_atomically(path, is_html_path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8")


def _encode_data_uri(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


@cache
def _get_environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("slidekin.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_uri"] = _encode_data_uri
    return environment
