"""The cases of ``growth.py`` for the CLI commands, at least one per command."""

import shutil
from collections.abc import Callable
from functools import partial
from math import sqrt
from pathlib import Path

import growth_inputs as inputs
import slidekin
from common import DATA_DIRECTORY
from growth_cases import (
    BOX,
    FIRST_SOURCE_ID,
    Case,
    HttpRequests,
    Invocations,
    format_numbers,
    prepare_add,
    prepare_search,
)
from slidekin import Archive
from slidekin.applications import cells, mammograms, neurons
from slidekin.archive.methods import list_methods
from slidekin.archive.preview import save_preview
from slidekin.core.types import Tiling
from slidekin.evaluation import path24

NEW_PATCH = DATA_DIRECTORY / "monuseg/images/TCGA-CU-A0YN-01A-02-BSB.jpg"
MAMMOGRAM, CIRCLE = DATA_DIRECTORY / "mias/images/mdb025.jpg", (674, 581, 79)
FASTEST_ENCODER = "colour_moments"
COMMANDS: list[Case] = []


def register_case(command: str, size: int | None = None, unit: str = "") -> Callable[..., None]:
    return lambda prepare: COMMANDS.append(Case(command, command, size, unit, prepare))


@register_case("add", 40, "tiles on a slide")
def _(size, output_path):
    return prepare_add(output_path, inputs.create_slide(size), "texture")


@register_case("add", 500, "patch files, with a table")
def _(size, output_path):
    return prepare_add(
        output_path,
        inputs.create_patches(size),
        FASTEST_ENCODER,
        inputs.create_patches(size) / "labels.csv",
    )


@register_case("add", 160, "DICOM files")
def _(size, output_path):
    return prepare_add(output_path, inputs.create_dicom_slices(size), FASTEST_ENCODER)


@register_case("add", 500, "unchanged files")
def _(size, output_path):
    shutil.copytree(inputs.create_patch_archive(size), output_path)
    return Invocations(
        [output_path, inputs.create_patches(size)],
        lambda: Archive.open(output_path).add(inputs.create_patches(size)),
    )


@register_case("list", 500, "sources")
def _(size, output_path):
    archive = inputs.create_patch_archive(size)
    return Invocations(
        [archive], lambda: Archive.open(archive).sources(), HttpRequests(archive, "sources")
    )


@register_case("search", 500, "sources, by source, with a filter")
def _(size, output_path):
    return prepare_search(inputs.create_patch_archive(size), by="source", where="label!=tumor")


@register_case("search", 16, "tiles in the query")
def _(size, output_path):
    size_px = round(inputs.TILE_PX * sqrt(size))
    return prepare_search(
        inputs.create_slide_archive(400), inputs.create_slide(400), (100, 100, size_px, size_px)
    )


@register_case("recall", 500, "sources")
def _(size, output_path):
    return Invocations(
        [inputs.create_patch_archive(size)],
        lambda: Archive.open(inputs.create_patch_archive(size)).recall(),
    )


@register_case("heatmap", 40, "tiles")
def _(size, output_path):
    archive, name = inputs.create_slide_archive(size), inputs.create_slide(size).name

    def export_heatmap():
        opened = Archive.open(archive)
        opened.heatmap(opened.query(name, BOX), name).to_geojson(output_path)

    parameters = {
        "image": FIRST_SOURCE_ID,
        "region": format_numbers(BOX),
        "source": FIRST_SOURCE_ID,
    }
    cli = [archive, name, "--region", format_numbers(BOX), "--on", name, "--geojson", output_path]
    return Invocations(cli, export_heatmap, HttpRequests(archive, "heatmap.geojson", [parameters]))


@register_case("floaters", 40, "tiles")
def _(size, output_path):
    archive, slide = inputs.create_slide_archive(size), inputs.create_slide(size)
    return Invocations(
        [archive, slide],
        lambda: slidekin.find_floaters(Archive.open(archive), slide),
        HttpRequests(archive, "floaters", [{"source": FIRST_SOURCE_ID}]),
    )


@register_case("mark", 5, "hits")
def _(size, output_path):
    archive = Archive.open(shutil.copytree(inputs.create_patch_archive(500), output_path))
    query = archive.query("0.jpg")
    marks = [
        {"image": FIRST_SOURCE_ID, "tile": tile, "grade": 2, "judge": "Bo"} for tile in range(size)
    ]
    return Invocations(
        [output_path, "0.jpg", "--judge", "Ann", *(f"--relevant={tile}" for tile in range(size))],
        lambda: [archive.mark(query, tile, 2, "Ann") for tile in range(size)],
        HttpRequests(output_path, "marks", marks, "PUT"),
    )


@register_case("marks", 50, "marks")
def _(size, output_path):
    archive = inputs.create_marked_archive(size)
    http = HttpRequests(archive, "marks.qrels", [{"judge": "Ann"}])
    return Invocations(
        [archive, "--qrels", output_path],
        lambda: Archive.open(archive).export_marks(output_path),
        http,
    )


@register_case("remove", 500, "sources, half removed")
def _(size, output_path):
    shutil.copytree(inputs.create_patch_archive(size), output_path)
    names = [f"{index}.jpg" for index in range(0, size, 2)]
    return Invocations([output_path, *names], lambda: Archive.open(output_path).remove(names))


@register_case("compact", 500, "sources, half removed")
def _(size, output_path):
    shutil.copytree(inputs.create_patch_archive(size), output_path)
    Archive.open(output_path).remove(f"{index}.jpg" for index in range(0, size, 2))
    return Invocations([output_path], lambda: Archive.open(output_path).compact())


@register_case("relink", 500, "moved files")
def _(size, output_path):
    shutil.copytree(inputs.create_unlinked_archive(size) / "archive", output_path)
    directory = inputs.create_unlinked_archive(size) / "after"
    return Invocations(
        [output_path, directory], lambda: Archive.open(output_path).relink(directory)
    )


@register_case("check", 500, "sources")
def _(size, output_path):
    return Invocations(
        [inputs.create_patch_archive(size)],
        lambda: Archive.open(inputs.create_patch_archive(size)).check(),
    )


@register_case("export", 100, "sources")
def _(size, output_path):
    archive = inputs.create_patch_archive(size)
    return Invocations(
        [archive, output_path], lambda: Archive.open(archive).export_features(output_path)
    )


@register_case("import", 100, "files")
def _(size, output_path):
    files = inputs.create_feature_files(size)
    return Invocations(
        [output_path, files], lambda: Archive.create(output_path, None).import_features(files)
    )


@register_case("serve", 500, "sources")
def _(size, output_path):
    return Invocations(
        [inputs.create_patch_archive(size), "--port", 0],
        http=HttpRequests(inputs.create_patch_archive(size), "archive"),
    )


@register_case("tiles", 40, "tiles")
def _(size, output_path):
    slide, preview_path = inputs.create_slide(size), output_path.with_suffix(".png")
    return Invocations(
        [slide, "-o", preview_path], lambda: save_preview(slide, preview_path, Tiling())
    )


@register_case("evaluate", 200, "rows")
def _(size, output_path):
    table = inputs.create_patches(size) / "labels.csv"
    return Invocations(
        [table, "--encoder", FASTEST_ENCODER, "--leave-out", "group"],
        lambda: slidekin.evaluate(table, encoder=FASTEST_ENCODER, leave_out="group"),
    )


@register_case("train", 50, "rows")
def _(size, output_path):
    table = inputs.create_patches(size) / "labels.csv"
    return Invocations(
        [table, output_path, "--method", "cnn", "--epochs", 1],
        lambda: slidekin.train(table, output_path, method="cnn", epochs=1),
    )


@register_case("path24 extract", 1, "slides")
def _(size, output_path):
    table = inputs.create_box_table(size) / "labels.csv"
    return Invocations(
        [table, output_path, "--mpp", 0.5], lambda: path24.extract(table, output_path, mpp=0.5)
    )


@register_case("path24 study", 1, "slides")
def _(size, output_path):
    table = inputs.create_box_table(size) / "labels.csv"
    return Invocations(
        [table, output_path, "--mpp", 0.5, "--network", "texture"],
        lambda: path24.study(table, output_path, mpp=0.5, networks=["texture"]),
    )


@register_case("path24 score", 1, "slides")
def _(size, output_path):
    directory = inputs.create_path24_dataset(size)
    return Invocations(
        [directory, "--network", "texture"], lambda: path24.score(directory, networks=["texture"])
    )


@register_case("cells measure", 1, "tiles")
def _(size, output_path):
    slide, box = inputs.create_slide(400), (0, 0, *[round(inputs.TILE_PX * sqrt(size))] * 2)
    return Invocations(
        [slide, "--region", format_numbers(box)], lambda: cells.find_nuclei(slide, box).field()
    )


@register_case("cells add", 2, "fields")
def _(size, output_path):
    return Invocations(
        [
            output_path,
            inputs.create_fields(size),
            "--region",
            format_numbers(inputs.FIELD),
            "--mpp",
            0.25,
        ],
        lambda: cells.add_cells(
            output_path, inputs.create_fields(size), region=inputs.FIELD, mpp=0.25
        ),
    )


@register_case("cells classify", 2, "stored fields")
def _(size, output_path):
    archive, box = inputs.create_cell_archive(size), (500, 500, 400, 400)
    return Invocations(
        [archive, NEW_PATCH, "--region", format_numbers(box), "--mpp", 0.25],
        lambda: cells.classify(Archive.open(archive), cells.find_nuclei(NEW_PATCH, box, mpp=0.25)),
    )


@register_case("mammograms add", 7, "lesions")
def _(size, output_path):
    table = inputs.create_lesion_table(size) / "labels.csv"
    return Invocations([output_path, table], lambda: mammograms.add_regions(output_path, table))


def _prepare_mammogram_query(
    function: Callable[..., object], size: int, output_path: Path
) -> Invocations:
    archive, region = inputs.create_lesion_archive(size), mammograms.circle(*CIRCLE)
    cli = [archive, MAMMOGRAM, "--circle", format_numbers(CIRCLE)]
    return Invocations(cli, lambda: function(Archive.open(archive), MAMMOGRAM, region))


register_case("mammograms classify", 7, "stored lesions")(
    partial(_prepare_mammogram_query, mammograms.classify)
)
register_case("mammograms segment", 7, "stored lesions")(
    partial(_prepare_mammogram_query, mammograms.segment)
)


@register_case("neurons measure", 16, "neurons")
def _(size, output_path):
    return Invocations(
        [inputs.create_skeletons(size)],
        lambda: neurons.measure_files(inputs.create_skeletons(size)),
    )


@register_case("neurons infer", 16, "query and stored neurons")
def _(size, output_path):
    archive, directory = inputs.create_neuron_archive(size), inputs.create_skeletons(size)
    return Invocations(
        [archive, directory], lambda: neurons.infer(Archive.open(archive), directory, ["label"])
    )


register_case("methods")(lambda size, output_path: Invocations([], list_methods))
register_case("demo")(lambda size, output_path: Invocations([output_path]))
