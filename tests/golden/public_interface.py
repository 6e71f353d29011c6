"""Collect the names that users' programs and stored files depend on.

Each ``collect_*`` function returns ``{owner: names}``. ``released.json`` holds their results for
release 0.1.0. After a later release, add its names by running this module on that release:

    PYTHONPATH=src:tests python -m golden.public_interface
"""

import annotationlib
import dataclasses
import inspect
import json
import re
import shlex
import sqlite3
import tempfile
from contextlib import chdir, closing
from pathlib import Path

import click
import numpy as np
from click.testing import CliRunner

import slidekin
from golden import sample_inputs
from slidekin import Archive
from slidekin.applications import cells, mammograms, neurons
from slidekin.cli.main import cli
from slidekin.evaluation import path24
from slidekin.indexes.registry import INDEXES
from slidekin.server.app import create_app

RELEASED_FILE = Path(__file__).with_name("released.json")
QUERY = "cases a.png --region 0,0,64,64"
MASS_QUERY = "masses mammograms/a.png --circle 70,128,20"
# These run in order, on the files of ``write_inputs``. ``serve`` blocks, and has its own tests.
COMMAND_LINES = [
    "add cases slides broken.png --metadata cases.csv --encoder colour_moments --tile-px 64",
    "list cases",
    "tiles slides/a.png --tile-px 64",
    "index cases itq --bits 4",
    "recall cases --index itq -k 2",
    f"search {QUERY} --vote organ --geojson hits",
    f"mark {QUERY} --relevant 20 --partly 21 --not 40 --judge first",
    f"mark {QUERY} --relevant 20 --not 21 --not 40 --judge second",
    "marks cases",
    "marks cases --qrels judged",
    f"heatmap {QUERY} --on b.png --geojson heatmap.geojson",
    "floaters cases path24/a.png --mpp 2",
    "export cases exported",
    "import imported exported --slides slides",
    "relink cases slides",
    "remove imported c",
    "compact imported",
    "check cases",
    "methods",
    "demo",
    "evaluate patches/labels.csv --encoder colour_moments --leave-out group",
    "evaluate judged/items.csv --encoder colour_moments"
    " --qrels judged/first.qrels --qrels judged/second.qrels",
    "train patches/labels.csv model --method cnn --epochs 1 --size-px 16",
    "cells measure fields/a.png --mpp 0.25",
    "cells add nuclei fields --metadata cases.csv --mpp 0.25",
    "cells classify nuclei fields/a.png --vote organ",
    "mammograms add masses mammograms/regions.csv",
    f"mammograms classify {MASS_QUERY}",
    f"mammograms segment {MASS_QUERY}",
    "add brain neurons --metadata neurons.csv",
    "neurons measure neurons",
    "neurons infer brain neurons/a.swc",
    "path24 extract path24/boxes.csv dataset --mpp 2 --segmenter kmeans",
    "path24 score dataset --network colour_moments",
    "path24 study path24/boxes.csv study --mpp 2 --network colour_moments",
]
ARCHIVE_MEMBERS = """
    create open add add_encoder add_features import_features export_features relink remove compact
    index query query_annotation query_case query_tile search search_features heatmap recall mark
    marks export_marks sources source thumbnail open_slide tiles check tiling feature_sets path
"""


def write_inputs():
    """Write the inputs of ``COMMAND_LINES`` to the working directory."""
    for seed, name in enumerate("abc"):
        pixels = sample_inputs.generate_stained_pixels(256, 256, seed)
        sample_inputs.write_image(Path(f"slides/{name}.png"), pixels)
        sample_inputs.write_nuclei_image(Path(f"fields/{name}.png"), seed)
        sample_inputs.write_neuron(Path(f"neurons/{name}.swc"), seed)
    for seed, name in enumerate("ab"):
        pixels = sample_inputs.generate_stained_pixels(500, 750, seed)
        pixels[:250] = 242
        sample_inputs.write_image(Path(f"path24/{name}.png"), pixels)
    boxes = "path,x,y,width,height\na.png,0,250,250,250\nb.png,0,250,250,250\n"
    Path("path24/boxes.csv").write_text(boxes)
    Path("cases.csv").write_text("file,organ\na.png,colon\nb.png,colon\nc.png,skin\n")
    Path("neurons.csv").write_text("file,label\na.swc,first\nb.swc,first\nc.swc,second\n")
    Path("broken.png").write_bytes(Path("slides/a.png").read_bytes()[:100])
    sample_inputs.write_mammogram_table(Path("mammograms"))
    sample_inputs.write_patch_table(Path("patches"))


def list_key_paths(value, prefix=""):
    """Return the path of every key in a JSON value, such as ``hits[].rank``."""
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, f"{prefix}[]")}
    paths = set()
    for key, item in value.items() if isinstance(value, dict) else ():
        path = f"{prefix}.{key}".removeprefix(".")
        paths |= {path, *list_key_paths(item, path)}
    return paths


def collect_json_keys():
    """Run ``COMMAND_LINES``, which also makes the files that the other collectors open."""
    keys = {}
    for line in COMMAND_LINES:
        result = CliRunner().invoke(cli, [*shlex.split(line), "--json"], catch_exceptions=False)
        assert result.stdout, f"{line}: {result.stderr}"
        keys[line] = list_key_paths(json.loads(result.stdout))
    return keys


def collect_command_parameters(command=cli, name="slidekin"):
    arguments = [param for param in command.params if isinstance(param, click.Argument)]
    names = {f"{index}: {param.human_readable_name}" for index, param in enumerate(arguments)}
    names |= {flag for param in command.params if param not in arguments for flag in param.opts}
    parameters = {name: names}
    for subcommand in getattr(command, "commands", {}).values():
        parameters |= collect_command_parameters(subcommand, f"{name} {subcommand.name}")
    return parameters


def collect_stored_names():
    """Return the catalogue's columns, and the keys of stored settings and trained models."""
    with closing(sqlite3.connect("cases/catalogue.sqlite")) as connection:
        columns = connection.execute(
            "SELECT t.name || '.' || c.name FROM sqlite_schema t, pragma_table_info(t.name) c"
        ).fetchall()
        (settings,) = connection.execute(
            "SELECT value FROM state WHERE key = 'settings'"
        ).fetchone()
    return {
        "catalogue": {column for (column,) in columns},
        "settings": list_key_paths(json.loads(settings)),
        "config.json": list_key_paths(json.loads(Path("model/config.json").read_text())),
        "training.json": list_key_paths(json.loads(Path("model/training.json").read_text())),
        "mammogram metadata": set(Archive.open("masses").sources()[0].metadata),
    }


def collect_index_options():
    return {
        name: inspect.signature(INDEXES.load(name)).parameters.keys() - {"metric"}
        for name in INDEXES
    }


def collect_openapi_names():
    document, names = create_app(Archive.open("cases")).openapi(), {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            parameters = {
                f"{parameter['in']}: {parameter['name']}"
                for parameter in operation.get("parameters", ())
            }
            names[f"{method} {path}"] = {f"operationId: {operation['operationId']}", *parameters}
    for name, schema in document["components"]["schemas"].items():
        names[name] = set(schema.get("properties", ()))
    return names


def collect_environment_variables():
    sources = (path.read_text() for path in Path(slidekin.__file__).parent.rglob("*.py"))
    return {"read": {name for text in sources for name in re.findall(r'"(SLIDEKIN_\w+)"', text)}}


def create_documented_objects():
    """Return ``{label: (object, documented attributes other than its fields)}``."""
    archive, scratch = Archive.open("cases"), Archive.create("scratch", None, "l2")
    hits = archive.search("a.png", (0, 0, 64, 64))
    mark, tiles = archive.marks()[0], archive.tiles("a.png")
    fragments = slidekin.find_floaters(archive, "path24/a.png", mpp=2)
    nuclei = cells.find_nuclei("fields/a.png", mpp=0.25)
    cell_verdict = cells.classify(Archive.open("nuclei"), nuclei, "organ")
    mass = Archive.open("masses"), "mammograms/a.png", mammograms.circle(70, 128, 20)
    scores = slidekin.score_features(np.eye(6), np.arange(6) % 2, groups=np.arange(6))
    training = slidekin.train("patches/labels.csv", "model", "cnn", epochs=1, size_px=16)
    study = path24.study("path24/boxes.csv", "study again", networks=["colour_moments"], mpp=2)
    path24_scores = path24.score("dataset", networks=["colour_moments"])
    with archive.open_slide("a.png") as slide:
        slide_entry = slide, "open close path width height mpp"
    return {
        "slidekin": (slidekin, " ".join(slidekin.__all__)),
        "Archive": (archive, ARCHIVE_MEMBERS),
        "Archive.add()": (archive.add("slides"), ""),
        "Archive.check()": (archive.check(), "ok"),
        "Archive.export_features()": (archive.export_features("exported again"), ""),
        "Archive.export_marks()": (archive.export_marks("judged again"), ""),
        "Archive.feature_sets[]": (archive.feature_sets[0], ""),
        "Archive.heatmap()": (archive.heatmap(hits.query, "b.png"), "likeness to_geojson"),
        "Archive.import_features()": (scratch.import_features("exported"), ""),
        "Archive.marks()[]": (mark, ""),
        "Archive.marks()[].query": (mark.query, ""),
        "Archive.query()": (hits.query, ""),
        "Archive.recall()": (archive.recall("itq", k=2), ""),
        "Archive.search()": (hits, "query vote report to_html to_csv to_geojson to_frame"),
        "Archive.search().vote()[]": (hits.vote("organ")[0], ""),
        "Archive.search_features()": (archive.search_features(tiles.features), ""),
        "Archive.sources()[]": (archive.sources()[0], ""),
        "Archive.tiles()": (tiles, ""),
        "Archive.tiling": (archive.tiling, ""),
        "Archive.add().failed[]": (archive.add("broken.png").failed[0], ""),
        "Hit": (hits[0], "region"),
        "Region": (hits[0].region, ""),
        "Slide": slide_entry,
        "find_floaters()": (fragments, "queries report to_geojson"),
        "find_floaters()[]": (fragments[0], "region verdict"),
        "score_features()": (scores, "per_query cost intervals to_dict"),
        "score_features().cost": (scores.cost, ""),
        "train()": (training, ""),
        "cells": (cells, "add_cells classify find_nuclei"),
        "cells.find_nuclei()": (nuclei, "boxes labels measures mpp field"),
        "cells.classify()": (cell_verdict, "label tallies save_picture"),
        "cells.classify().tallies[]": (cell_verdict.tallies[0], ""),
        "mammograms": (mammograms, "add_regions circle classify segment"),
        "mammograms.add_regions()": (
            mammograms.add_regions("masses", "mammograms/regions.csv"),
            "",
        ),
        "mammograms.classify()": (mammograms.classify(*mass), "finding mass_share hits"),
        "mammograms.segment()": (mammograms.segment(*mass), "region area_px hits"),
        "neurons": (neurons, "infer measure"),
        "neurons.infer()": (neurons.infer(Archive.open("brain"), "neurons/a.swc", ["label"]), ""),
        "path24": (path24, "Configuration extract score study"),
        "path24.study()": (study, "accuracy"),
        "path24.extract()": (path24.extract("path24/boxes.csv", "dataset again", mpp=2), ""),
        "path24.score()": (path24_scores, ""),
        "path24.score().scores[]": (path24_scores.scores[0], ""),
        "path24.score().scores[].ours": (path24_scores.scores[0].ours, ""),
    }


def list_fields(value):
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return list(getattr(value, "_fields", ()))


def list_parameters(function):
    """Return ``NAME`` for each keyword parameter, and ``INDEX: NAME`` for each positional one."""
    # Some annotations name types that are imported only for type checking.
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    names = []
    for index, parameter in enumerate(signature.parameters.values()):
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            names.append(parameter.name)
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            names.append(f"{index}: {parameter.name}")
    return names


def collect_python_names():
    """A result with no documented attribute, or one from ``Archive``, has all its fields pinned."""
    names = {"slidekin.__all__": set(slidekin.__all__)}
    for label, (value, attributes) in create_documented_objects().items():
        pins_fields = not attributes or label.startswith(("Archive", "Hit", "find_floaters()["))
        names[label] = {*attributes.split(), *(list_fields(value) if pins_fields else ())}
        for attribute in attributes.split():
            member = getattr(value, attribute)
            if inspect.isroutine(member) or member is path24.Configuration:
                names[f"{label}.{attribute}(...)"] = set(list_parameters(member))
    return names


def collect_interface(directory):
    """Return ``{section: {owner: names}}``, using the empty ``directory`` for files."""
    with chdir(directory):
        write_inputs()
        return {
            "json_keys": collect_json_keys(),
            "command_parameters": collect_command_parameters(),
            "stored_names": collect_stored_names(),
            "index_options": collect_index_options(),
            "openapi": collect_openapi_names(),
            "environment_variables": collect_environment_variables(),
            "python": collect_python_names(),
        }


def record_interface():
    """Add the present names to ``RELEASED_FILE``, one owner a line. No name is removed."""
    released = json.loads(RELEASED_FILE.read_text()) if RELEASED_FILE.exists() else {}
    with tempfile.TemporaryDirectory() as directory:
        interface = collect_interface(directory)
    blocks = []
    for section, owners in interface.items():
        recorded = released.get(section, {})
        recorded |= {key: sorted({*recorded.get(key, ()), *owners[key]}) for key in owners}
        lines = (f"  {json.dumps(owner)}: {json.dumps(names)}" for owner, names in recorded.items())
        blocks.append(f'"{section}": {{\n{",\n".join(lines)}\n}}')
    RELEASED_FILE.write_text(f"{{\n{',\n'.join(blocks)}\n}}\n")


if __name__ == "__main__":
    record_interface()
