"""Exporting hits as a table, and as annotations for QuPath."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

from slidekin.core.errors import SlidekinError
from slidekin.core.outputs import make_file_stems, make_prefix_predicate, require_replaceable
from slidekin.core.types import Hit, StrPath
from slidekin.exchange import qupath
from slidekin.exchange.spreadsheet import format_csv, write_csv

_COLUMNS = "rank", "source", "path", "x", "y", "width", "height", "distance", "id"


def build_hit_table(hits: Sequence[Hit]) -> tuple[list[str], list[list[object]]]:
    """Return a header and rows. A metadata column named like a field is ``metadata.NAME``."""
    columns = list(dict.fromkeys(column for hit in hits for column in hit.metadata))
    fields = list(_COLUMNS)
    fields += ["slice"] if any(hit.slice is not None for hit in hits) else []
    fields += ["scene"] if any(hit.scene for hit in hits) else []
    header = [*fields, *(f"metadata.{c}" if c in fields else c for c in columns)]
    rows = [[*attrgetter(*fields)(hit), *map(hit.metadata.get, columns)] for hit in hits]
    return header, rows


def write_table(hits: Sequence[Hit], path: StrPath) -> None:
    write_csv(path, *build_hit_table(hits), make_prefix_predicate(format_csv(_COLUMNS, []).strip()))


def build_hit_annotation(hit: Hit) -> qupath.Annotation:
    if not hit.width:
        raise SlidekinError(f"{hit.source}: its features were stored with no coordinates")
    if hit.slice is not None:
        raise SlidekinError(
            f"{hit.source}: hits in a volume cannot be exported to QuPath; write a table"
        )
    measurements = {"rank": hit.rank, "distance": hit.distance}
    return qupath.Annotation(hit.region, f"Hit {hit.rank}", "Hit", measurements)


def write_geojson(hits: Sequence[Hit], directory: StrPath) -> list[Path]:
    annotations, slides = defaultdict(list), {hit.source: (hit.path, hit.scene) for hit in hits}
    for hit in hits:
        annotations[hit.source].append(build_hit_annotation(hit))
    stems = make_file_stems({source: source for source in slides})
    directory = Path(directory).expanduser()
    targets = {name: directory / f"{stem}.geojson" for name, stem in stems.items()}
    for target in targets.values():
        require_replaceable(target, qupath.is_slidekin_geojson)
    for source, target in targets.items():
        qupath.write_annotations(target, annotations[source], *slides[source])
    return list(targets.values())
