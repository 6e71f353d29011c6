"""Request models. Their field names are the parameters of the HTTP API."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from slidekin.core.types import Region

MAX_HITS = 1000

Id = Annotated[str, Field(max_length=64, pattern=r"^[0-9a-z-]+$")]
Name = Annotated[str, Field(max_length=500)]
Box = Annotated[str, Field(max_length=100, description="X,Y,W,H in full-resolution pixels.")]
Slice = Annotated[int, Field(ge=0, description="A volume's slice, from 0; region is on it.")]
Filters = Annotated[list[Name], Field(max_length=100, description="COLUMN=VALUE or COLUMN!=VALUE.")]


def parse_region(box: str | None) -> Region | None:
    return None if box is None else Region.from_values(box.split(","))


class StrictModel(BaseModel):
    """Rejects unknown parameters, since ignoring a misspelt filter would return wrong hits."""

    model_config = ConfigDict(extra="forbid")


class PageRequest(StrictModel):
    words: Name = Field("", description="Each must occur in the source's name or metadata.")
    where: Filters = []
    offset: int = Field(0, ge=0)
    limit: int = Field(50, ge=1, le=1000)


class CropRequest(StrictModel):
    slice: Slice | None = None
    region: Box | None = None
    size: int = Field(256, ge=16, le=2048, description="Maximum width and height in pixels.")


class QueryOptions(StrictModel):
    """The part of an image that is the query, and how it is encoded."""

    slice: Slice | None = None
    region: Box | None = None
    encoder: Name | None = Field(None, description="A feature set; by default the first.")
    mpp: float | None = Field(None, ge=0.001, le=10_000, description="The image's µm per pixel.")


class ImageQuery(QueryOptions):
    image: Id = Field(description="The id of a source or an upload.")


class SearchRequest(QueryOptions):
    image: Id | None = Field(
        None, description="The id of a source or an upload; required unless text is set."
    )
    text: Name | None = Field(None, description="Words to search for in names and metadata.")
    k: int = Field(10, ge=1, le=MAX_HITS)
    by: Literal["tile", "source"] = "tile"
    where: Filters = []
    per_source: int | None = Field(None, ge=1, le=MAX_HITS)
    leave_out: Name | None = Field(None, description="Skip sources that share this column's value.")
    index: Name | None = None
    rerank: Name | None = None
    judge: Name | None = Field(None, description="The judge whose marks are listed and used.")
    vote: Name | None = Field(None, description="A metadata column for the hits to vote on.")


class SourceHitsRequest(SearchRequest):
    source: Id = Field(description="The source whose hits are exported.")


class HeatmapRequest(ImageQuery):
    source: Id = Field(description="The source whose tiles are compared with the query.")
    index: Name | None = None


class FloaterRequest(StrictModel):
    source: Id


class MarksRequest(StrictModel):
    judge: Name


class Judgement(ImageQuery):
    tile: int = Field(ge=0, lt=2**53, strict=True, description="A hit's id.")
    grade: Annotated[int, Field(ge=0, le=2, strict=True)] | None = Field(
        description="2 is relevant, 1 partly relevant and 0 not; null clears the mark."
    )
    judge: Name
