"""Response models. None has a field for a server path.

The class and field names appear in the OpenAPI schema, so they are part of the public interface.
"""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from slidekin.archive.search.hits import Vote
from slidekin.core import types
from slidekin.core.errors import InputWarning, SlidekinError
from slidekin.server.errors import redact_paths


def describe_file_response(media_type: str) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI ``responses`` of an operation that returns a file of ``media_type``."""
    return {200: {"content": {media_type: {}}}}


class Refusal(BaseModel):
    error: str


class Method(BaseModel):
    name: str
    summary: str


class Encoder(Method):
    stored_indexes: list[str] = Field(description="Any other index is fitted on first use.")


class Column(BaseModel):
    name: str
    distinct: int
    values: list[str] = Field(description="The most frequent values.")


class Overview(BaseModel):
    name: str
    sources: int
    tiles: int
    kinds: list[str] = Field(description="The kinds of the sources, most frequent first.")
    columns: list[Column]
    encoders: list[Encoder] = Field(description="The archive's feature sets, the default first.")
    indexes: list[Method]
    rerankers: list[Method]
    max_upload_bytes: int


class Source(BaseModel):
    id: str
    name: str
    width: int
    height: int = Field(description="In a volume, the total height of all slices.")
    mpp: float | None
    kind: str = "slide"
    slices: int = 1
    scene: int = Field(default=0, description="Its index in a file that has several scenes.")
    tiles: int = 0
    tile_px: int = 0
    metadata: dict[str, str] = {}

    @classmethod
    def from_source(cls, source: types.Source, source_id: str) -> Self:
        return cls(id=source_id, **asdict(source))


class Image(Source):
    problem: str | None = Field(default=None, description="Why its pixels cannot be read, or null.")


class Sources(BaseModel):
    total: int
    sources: list[Source]


class Box(BaseModel):
    x: int
    y: int
    width: int
    height: int


class Hit(Box):
    rank: int
    id: int
    source: str
    source_id: str
    slice: int | None = Field(description="In a volume, the slice on which the box lies.")
    scene: int = Field(description="The scene of the source's file on which the box lies.")
    distance: float
    metadata: Mapping[str, str]
    has_file: bool

    @classmethod
    def from_hit(cls, hit: types.Hit, source_id: str) -> Self:
        return cls(
            x=hit.x,
            y=hit.y,
            width=hit.width,
            height=hit.height,
            slice=hit.slice,
            scene=hit.scene,
            rank=hit.rank,
            id=hit.id,
            source=hit.source,
            source_id=source_id,
            distance=hit.distance,
            metadata=hit.metadata,
            has_file=hit.path is not None,
        )


class Mark(BaseModel):
    id: int
    grade: int


class SearchWarning(BaseModel):
    name: str = Field(description="The file or encoder that it concerns, without its directory.")
    message: str

    @classmethod
    def from_input_warning(cls, warning: InputWarning) -> Self:
        message = redact_paths(SlidekinError(warning.message), warning.path)
        return cls(name=Path(warning.path).name, message=message)


class Found(BaseModel):
    hits: list[Hit]
    warnings: list[SearchWarning] = Field(description="Skipped, assumed or changed inputs.")
    vote: list[Vote]
    marks: list[Mark] = Field(description="The judge's marks for this query.")


class Heatmap(BaseModel):
    boxes: list[list[int]] = Field(description="In a volume, y is relative to the top of slice 0.")
    distances: list[float]


class Fragment(Box):
    suspect: bool
    score: float
    origin: str | None = Field(description="The name of the source that is its likely origin.")
    matches: list[Hit]


class Fragments(BaseModel):
    fragments: list[Fragment]
