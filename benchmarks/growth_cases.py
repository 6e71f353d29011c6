"""The case type of ``growth.py``, and one case per registered encoder, index and reranker.

A case's ``prepare`` takes an input size and an unused output path. Its own run time is excluded.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import growth_inputs as inputs
from slidekin import Archive
from slidekin.encoders import neurons as neuron_encoders
from slidekin.encoders import volumes as volume_encoders
from slidekin.encoders.registry import ENCODERS
from slidekin.indexes.registry import INDEXES, LOCAL_INDEXES
from slidekin.rerank.registry import RERANKERS

BOX = 0, 0, 100, 100


class HttpRequests(NamedTuple):
    """Requests to an archive's server. ``FIRST_SOURCE_ID`` is replaced by its first source's ID."""

    archive: Path
    route: str
    requests: Sequence[dict[str, object]] = ({},)
    method: str = "GET"


FIRST_SOURCE_ID = object()


class Invocations(NamedTuple):
    """``cli`` has the arguments after the command name. ``http`` is timed after ``python``."""

    cli: Sequence[object]
    python: Callable[[], object] | None = None
    http: HttpRequests | None = None


@dataclass(frozen=True)
class Case:
    """``size`` is None for a command that takes no input."""

    command: str
    name: str
    size: int | None
    unit: str
    prepare: Callable[[int, Path], Invocations]


def format_numbers(numbers: Sequence[int]) -> str:
    return ",".join(map(str, numbers))


def prepare_add(
    output_path: Path, path: Path, encoder: str, table: Path | None = None
) -> Invocations:
    return Invocations(
        [output_path, path, "--encoder", encoder, *(["--metadata", table] if table else [])],
        lambda: Archive.create(output_path, encoder).add(path, metadata=table),
    )


def prepare_search(
    archive: Path, query: object = "0.jpg", box: Sequence[int] = BOX, **parameters: str
) -> Invocations:
    options = [argument for name, value in parameters.items() for argument in (f"--{name}", value)]
    return Invocations(
        [archive, query, "--region", format_numbers(box), *options],
        lambda: Archive.open(archive).search(query, box, **parameters),
        HttpRequests(
            archive,
            "search",
            [{"image": FIRST_SOURCE_ID, "region": format_numbers(box), **parameters}],
        ),
    )


def _prepare_encoder(
    name: str, create_input: Callable[[int], Path], size: int, output_path: Path
) -> Invocations:
    """The HTTP API cannot add sources, so its case encodes a region and searches for it."""
    http = HttpRequests(output_path, "search", [{"image": FIRST_SOURCE_ID, "region": "0,0,32,32"}])
    return prepare_add(output_path, create_input(size), name)._replace(http=http)


def list_encoder_cases() -> Iterator[Case]:
    factories = dict.fromkeys(ENCODERS, ("patches", inputs.create_patches))
    factories |= {
        method.name: ("slices", inputs.create_dicom_slices) for method in volume_encoders.METHODS
    }
    factories |= {
        method.name: ("neurons", inputs.create_skeletons) for method in neuron_encoders.METHODS
    }
    for name, (unit, create_input) in factories.items():
        yield Case("add", name, 16, unit, partial(_prepare_encoder, name, create_input))


def _prepare_index(name: str, size: int, output_path: Path) -> Invocations:
    """The HTTP API cannot fit an index, so its case searches the fitted one."""
    shutil.copytree(
        inputs.create_patch_archive(size, "sift" if name in LOCAL_INDEXES else "lbp+glcm"),
        output_path,
    )
    target = "group" if name == "origin" else "label" if "labels" in INDEXES[name].summary else None
    return Invocations(
        [output_path, name, *(["--target", target] if target else [])],
        lambda: Archive.open(output_path).index(name, target=target),
        prepare_search(output_path, index=name).http,
    )


def list_index_cases() -> Iterator[Case]:
    for name in INDEXES:
        size = 20 if name in LOCAL_INDEXES else 200
        yield Case("index", name, size, "patches", partial(_prepare_index, name))


def _prepare_reranker(name: str, size: int, output_path: Path) -> Invocations:
    archive = Archive.open(shutil.copytree(inputs.create_patch_archive(size), output_path))
    for tile in range(4):
        archive.mark(archive.query("0.jpg", BOX), tile, 2 * (tile % 2), "Ann")
    text_option = {"text": "tumor stroma"} if RERANKERS.load(name).reads_text else {}
    return prepare_search(output_path, rerank=name, **text_option)


def list_reranker_cases() -> Iterator[Case]:
    for name in RERANKERS:
        yield Case("search", name, 500, "sources", partial(_prepare_reranker, name))
