"""Measuring neurons, and inferring their properties from the stored cells most like them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from slidekin.archive.archive import Archive, list_paths
from slidekin.archive.search.hits import Vote
from slidekin.archive.search.selection import find_query_sources
from slidekin.core.errors import ReadError, SlidekinError
from slidekin.core.outputs import make_prefix_predicate
from slidekin.core.types import Failure, Progress, StrPath, ignore_progress
from slidekin.encoders.neurons.layout import Cable
from slidekin.encoders.neurons.morphometrics import compute_morphometrics
from slidekin.exchange.spreadsheet import write_csv
from slidekin.readers.discovery import discover_images
from slidekin.readers.swc import read_swc

type Paths = StrPath | Iterable[StrPath]

_is_neuron_table = make_prefix_predicate('"neuron",')


@dataclass
class NeuronMeasurements:
    """The measurements of each file by its path, and the files that could not be read."""

    neurons: dict[str, dict[str, float]] = field(default_factory=dict)
    failed: list[Failure] = field(default_factory=list)

    def to_csv(self, path: StrPath) -> None:
        names = next(iter(self.neurons.values()), {})
        rows = ([neuron, *measures.values()] for neuron, measures in self.neurons.items())
        write_csv(path, ["neuron", *names], rows, _is_neuron_table)


@dataclass
class NeuronPredictions:
    """The winning vote for each file and column, which is None if no hit has a value."""

    columns: Sequence[str]
    neurons: dict[str, dict[str, Vote | None]] = field(default_factory=dict)
    failed: list[Failure] = field(default_factory=list)

    def to_csv(self, path: StrPath) -> None:
        header = [name for column in self.columns for name in (column, f"{column} share")]
        rows = []
        for neuron, votes in self.neurons.items():
            pairs = ((vote.value, vote.share) if vote else (None, None) for vote in votes.values())
            rows.append([neuron, *(cell for pair in pairs for cell in pair)])
        write_csv(path, ["neuron", *header], rows, _is_neuron_table)


def measure(path: StrPath) -> dict[str, float]:
    """Return the morphometrics and geometric moments of one SWC file, in the file's units."""
    skeleton = read_swc(path)
    return compute_morphometrics(skeleton) | Cable.from_skeleton(skeleton).compute_moments()


def measure_files(paths: Paths, progress: Progress = ignore_progress) -> NeuronMeasurements:
    """Measure the SWC files in the files and directories ``paths``."""
    result = NeuronMeasurements()
    for path in _iterate_swc_files(paths, result.failed, progress):
        try:
            result.neurons[str(path)] = measure(path)
        except ReadError as error:
            result.failed.append(Failure(str(path), str(error)))
    return result


def infer(
    archive: Archive,
    paths: Paths,
    columns: Sequence[str],
    *,
    k: int = 5,
    progress: Progress = ignore_progress,
    **search_options: Any,
) -> NeuronPredictions:
    """Predict the metadata ``columns`` of each neuron by the weighted vote of its ``k`` nearest.

    A neuron and its copies never vote for it. ``search_options`` go to ``Archive.search``.
    """
    if k < 1:
        raise SlidekinError(f"k must be at least 1, not {k}")
    result = NeuronPredictions(list(dict.fromkeys(columns)))
    for path in _iterate_swc_files(paths, result.failed, progress):
        try:
            query = archive.query(path)
        except ReadError as error:
            result.failed.append(Failure(str(path), str(error)))
            continue
        excluded = frozenset(find_query_sources(archive.get_reader(), path))
        hits = archive.search(replace(query, excluded_sources=excluded), k=k, **search_options)
        result.neurons[str(path)] = {
            column: next(iter(hits.vote(column)), None) for column in result.columns
        }
    return result


def _iterate_swc_files(paths: Paths, failed: list[Failure], progress: Progress) -> Iterator[Path]:
    paths = list_paths(paths)
    discovery = discover_images(paths)
    files = [path for path in discovery.candidates if path.suffix.lower() == ".swc"]
    if not files and not discovery.failures:
        raise SlidekinError(f"no .swc files were found in: {', '.join(map(str, paths))}")
    failed += discovery.failures
    for index, path in enumerate(files):
        progress(path.name, index / len(files))
        yield path
