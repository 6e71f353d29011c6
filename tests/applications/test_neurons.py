import csv
import shutil
from pathlib import Path

import pytest
from PIL import Image

import factories
from doc_examples import run_examples
from slidekin import Archive, ReadError, SlidekinError
from slidekin.applications import neurons

REGIONS = {"L2": "lamina", "T4": "lobula", "R7": "retina"}


@pytest.fixture(scope="module")
def neuron_directory(data, tmp_path_factory):
    """Five cells of each of three types, a query T4, and the outputs of neurons.md."""
    neuron_directory, rows = tmp_path_factory.mktemp("neurons"), ["path,type,region,source,split"]
    (neuron_directory / "swc").mkdir()
    for cell_type, region in REGIONS.items():
        for path in sorted((data / "neurons-fly-medulla" / cell_type).iterdir())[:5]:
            shutil.copy(path, neuron_directory / "swc")
            rows.append(f"swc/{path.name},{cell_type},{region},one laboratory,all")
    shutil.copy(max((data / "neurons-fly-medulla/T4").iterdir()), neuron_directory / "new.swc")
    (neuron_directory / "cells.csv").write_text("\n".join(rows))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(neuron_directory)
        run_examples("neurons.md")
    return neuron_directory


def test_documentation_examples_infer_labels_and_render_hits(neuron_directory):
    (row,) = csv.DictReader((neuron_directory / "inferred.csv").read_text().splitlines())
    assert (row["type"], row["region"]) == ("T4", "lobula")
    assert (neuron_directory / "like-new.html").read_text().count("<img") == 6
    rows = list(csv.DictReader((neuron_directory / "measures.csv").read_text().splitlines()))
    assert len(rows) == 15
    assert float(rows[0]["length"]) == neurons.measure(rows[0]["neuron"])["length"]


def test_stored_neuron_is_excluded_from_its_vote(neuron_directory):
    inferred = neurons.infer(
        Archive.open(neuron_directory / "brain"), neuron_directory / "swc", ["type"], k=99
    )
    assert [votes["type"].hits for votes in inferred.neurons.values()] == [4] * 15


def test_neuron_archive_rejects_an_image(neuron_directory, tmp_path):
    Image.fromarray(factories.generate_tissue(64, 64)).save(tmp_path / "a.png")
    with pytest.raises(ReadError, match=r"a\.png.*neuron"):
        Archive.open(neuron_directory / "brain").search(tmp_path / "a.png")
    with pytest.raises(SlidekinError, match=r"no \.swc files"):
        neurons.measure_files(tmp_path)


def test_invalid_file_is_reported_and_others_are_measured(neuron_directory, tmp_path, cli):
    (tmp_path / "loop.SWC").write_text("1 3 0 0 0 1 2\n2 3 1 0 0 1 1\n")
    document = cli("neurons", "measure", tmp_path, neuron_directory / "new.swc", status=1)
    assert [Path(neuron["path"]).name for neuron in document["neurons"]] == ["new.swc"]
    assert "line 1: node 1 is its own ancestor" in document["failed"][0]["error"]


def test_csv_output_does_not_overwrite_a_user_table(neuron_directory):
    with pytest.raises(SlidekinError, match="overwritten"):
        neurons.measure_files(neuron_directory / "new.swc").to_csv(neuron_directory / "cells.csv")
