"""Record how ``format-1-methods.tar.xz`` was made. Never replace that file.

This script runs on release 0.1.0 (commit 88af1c3), and uses the names of that release:

    PYTHONPATH=RELEASE/src:tests python tests/store/make_format_1_methods.py NEW_DIRECTORY

It writes inputs, archives, trained models and ``expected.json``, which holds the release's results,
and packs them into ``NEW_DIRECTORY.tar.xz``.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import timm
from safetensors.numpy import load_file, save_file

import slidekin
from golden import sample_inputs
from slidekin import Archive
from slidekin.applications import cells, mammograms
from slidekin.encoders import converted
from slidekin.encoders.registry import ENCODERS, load_encoder
from slidekin.indexes.registry import INDEXES, LOCAL_INDEXES

VOLUME_ENCODERS = ["riesz3d", "glcm3d"]
NETWORK_OPTIONS = {"hidden": 16, "steps": 20}
SUPERVISED = {"target": "label"}
INDEX_OPTIONS = {
    **{name: {} for name in ("exact", "partitioned", "barcode", "origin")},
    **{name: {"bits": 16} for name in ("lsh", "pcah", "itq", "spectral", "forest", "mips", "osh")},
    **{name: {"bits": 16, "anchors": 40} for name in ("klsh", "agh", "dgh", "imh")},
    **{name: {"bits": 16, "anchors": 40, **SUPERVISED} for name in ("ksh", "sdh")},
    "cagh": {"bits": 16, "anchors": 40, "widths": [16, 8]},
    "jksh": {"bits": 16, "anchors": 40, "widths": [16, 8], **SUPERVISED},
    "dda": {"bits": 16, **NETWORK_OPTIONS},
    "dsh": {"bits": 16, **NETWORK_OPTIONS, **SUPERVISED},
    "ssh": {"bits": 16, **SUPERVISED},
    "pca": {"dimensions": 8},
    "lda": {"dimensions": 3, **SUPERVISED},
}
WEIGHT_PERIOD = 251


def record_search(archive, query, region=None, **options):
    hits = archive.search(query, region, k=8, **options)
    return {
        "archive": archive.path.name,
        "query": str(query.relative_to(archive.path.parent)),
        "region": region,
        "options": options,
        "hits": [[hit.id, hit.source, hit.region, hit.distance] for hit in hits],
    }


def make_image_archive(root):
    for seed, name in enumerate(["images/a", "images/b", "images/c", "query"]):
        pixels = sample_inputs.generate_stained_pixels(64 if name == "query" else 128, 64, seed)
        sample_inputs.write_image(root / f"inputs/{name}.png", pixels)
    names = [name for name in ENCODERS if name not in (*VOLUME_ENCODERS, "morphometry")]
    names += ["lbp+colour_moments", "bow_lbp+glcm"]
    archive = Archive.create(root / "images", names, tile_px=64, mask="none", kind="slide")
    archive.add(root / "inputs/images")
    archive.index("vocabulary", encoder="sift", branch=4, depth=3)
    archive.index("plsa", encoder="sift", branch=4, depth=3, topics=2)
    query = root / "inputs/query.png"
    searches = {name: record_search(archive, query, encoder=name) for name in names}
    for name in LOCAL_INDEXES:
        searches[name] = record_search(archive, query, encoder="sift", index=name)
    for path, region in ((query, None), (root / "inputs/images/a.png", (64, 0, 64, 64))):
        marked_query = archive.query(path, region, encoder="lbp")
        archive.mark(marked_query, 2, 2, "first judge")
        archive.mark(marked_query, 4, 1 if region else 0, "second judge")
    return searches


def make_volume_archive(root):
    for seed, name in enumerate(["volumes/a", "volumes/b", "query"]):
        sample_inputs.write_volume(root / f"inputs/{name}.nii", seed)
    archive = Archive.create(root / "volumes", VOLUME_ENCODERS, tile_px=32, mask="none")
    archive.add(root / "inputs/volumes")
    query, region = root / "inputs/query.nii", (0, 0, 32, 32)
    return {
        name: record_search(archive, query, region, encoder=name, slice=1)
        for name in VOLUME_ENCODERS
    }


def make_neuron_archive(root):
    for seed, name in enumerate(["neurons/a", "neurons/b", "neurons/c", "query"]):
        sample_inputs.write_neuron(root / f"inputs/{name}.swc", seed)
    archive = Archive.create(root / "neurons")
    archive.add(root / "inputs/neurons")
    return {"morphometry": record_search(archive, root / "inputs/query.swc")}


def make_index_archive(root):
    assert {*INDEX_OPTIONS, *LOCAL_INDEXES} == {*INDEXES}
    random = np.random.default_rng(0)
    centres = random.integers(64, 192, (4, 24))
    archive = Archive.create(root / "indexes", None, "l2")
    for index in range(8):
        features = centres[index % 4] + random.normal(0, 24, (64, 24)).round()
        archive.add_features(f"source-{index}", features, metadata={"label": index % 4})
    queries, results = centres + random.normal(0, 24, centres.shape).round(), {}
    for name, options in INDEX_OPTIONS.items():
        archive.index(name, **options)
        nearest = archive.search_features(queries, k=5, index=name)
        results[name] = {
            "options": options,
            "ids": nearest.ids.tolist(),
            "distances": nearest.distances.tolist(),
        }
    return {"index_queries": queries.tolist(), "indexes": results}


def make_cell_archive(root):
    for seed, name in enumerate(["fields/a", "fields/b", "field"]):
        sample_inputs.write_nuclei_image(root / f"inputs/{name}.png", seed)
    table = root / "inputs/fields.csv"
    table.write_text("file,label\na.png,small\nb.png,large\n")
    options = {"region": (0, 0, 192, 144), "mpp": 0.25}
    cells.add_cells(root / "cells", root / "inputs/fields", metadata=table, **options)
    nuclei = cells.find_nuclei(root / "inputs/field.png", mpp=0.25)
    verdict = cells.classify(Archive.open(root / "cells"), nuclei, "label")
    return {"options": options, "shares": {tally.value: tally.share for tally in verdict.tallies}}


def make_mammogram_archive(root):
    table = sample_inputs.write_mammogram_table(root / "inputs/mammograms")
    sample_inputs.write_mammogram(query := root / "inputs/mammogram.png", 3, has_mass=True)
    mammograms.add_regions(root / "mammograms", table)
    archive, region = Archive.open(root / "mammograms"), mammograms.circle(70, 128, 24)
    verdict = mammograms.classify(archive, query, region)
    return {
        "finding": verdict.finding,
        "mass_share": verdict.mass_share,
        "distances": {hit.source: hit.distance for hit in verdict.hits},
    }


def make_weights_periodic(file):
    """Repeat the first values of each tensor, so that a real checkpoint compresses to kilobytes."""
    tensors = load_file(file)
    save_file({k: np.resize(v.ravel()[:WEIGHT_PERIOD], v.shape) for k, v in tensors.items()}, file)


def train_models(root):
    table, base = sample_inputs.write_patch_table(root / "inputs/patches"), root / "base"
    timm.models.save_for_hf(timm.create_model("test_resnet"), base, safe_serialization=True)
    results = {}
    for method in ("finetune", "cnn", "autoencoder", "dbn"):
        encoder, directory = base if method == "finetune" else None, root / "models" / method
        slidekin.train(table, directory, method, encoder=encoder, epochs=1, size_px=32)
        make_weights_periodic(directory / "model.safetensors")
        (directory / "loss.png").unlink()
        model = load_encoder(str(directory))
        tile = sample_inputs.generate_stained_pixels(32, 32, 0)  # That of patches/0.png.
        results[method] = {"recipe": model.recipe, "features": model.encode(tile[None])[0].tolist()}
    shutil.rmtree(base)
    return results


def list_sources(path):
    return [[s.name, s.tiles, s.kind, s.metadata] for s in Archive.open(path).sources()]


def main():
    root = Path(sys.argv[1]).resolve()
    root.mkdir()
    # Networks run in float32 torch, so that no result depends on a CPU's bfloat16 support.
    converted.openvino_encoder = lambda network: None
    expected = {
        "searches": make_volume_archive(root) | make_neuron_archive(root),
        "cells": make_cell_archive(root),
        "mammograms": make_mammogram_archive(root),
        **make_index_archive(root),
        "models": train_models(root),
    }
    expected["searches"] |= make_image_archive(root)
    archives = [path.parent for path in root.glob("*/catalogue.sqlite")]
    expected["sources"] = {path.name: list_sources(path) for path in archives}
    (root / "expected.json").write_text(json.dumps(expected))
    shutil.make_archive(str(root), "xztar", root)


if __name__ == "__main__":
    main()
