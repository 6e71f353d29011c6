"""Import and export. The files are laid out as each toolkit's own code writes them."""

import shutil

import h5py
import numpy as np
import pytest

import factories
from slidekin import Archive, SlidekinError

GRID = np.array([(x, y) for x in (0, 512, 1024) for y in (0, 512)])


def make_features(seed, row_count=6, dimension=16):
    return np.random.default_rng(seed).normal(size=(row_count, dimension)).astype(np.float32)


def write_hdf5(path, datasets, root=(), **attributes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(datasets)
        file.attrs.update(root)
        for name, values in attributes.items():
            file[name].attrs.update(values)
    return path


def write_clam(path, features, coords=GRID, **attributes):
    return write_hdf5(path, {"features": features, "coords": coords}, coords=attributes)


def write_trident(path, features, encoder="uni_v1", magnification=10):
    coords = {
        "patch_size": 256,
        "patch_size_level0": 512,
        "level0_magnification": 20,
        "target_magnification": magnification,
        "level0_width": 1536,
        "level0_height": 1024,
    }
    datasets = {"features": features, "coords": GRID}
    return write_hdf5(path, datasets, coords=coords, features={"encoder": encoder})


def write_stamp(path, features, size_key="tile_size_um"):
    root = {"extractor": "ctranspath", "unit": "um", size_key: 256.0}
    return write_hdf5(path, {"feats": features.astype(np.float16), "coords": GRID * 0.5}, root)


@pytest.fixture
def archive(tmp_path):
    return Archive.create(tmp_path / "archive", encoder=None)


@pytest.mark.parametrize(
    "writer",
    [
        write_clam,
        lambda path, features: write_clam(path, features, patch_size=512, patch_level=0),
        lambda path, features: write_clam(
            path, features, patch_size=128, patch_level=1, downsample=(4, 4)
        ),
        lambda path, features: write_clam(path, features, patch_size=128, patch_level=1),
        lambda path, features: write_clam(path, features[None], GRID[None]),
        write_trident,
        write_stamp,
        lambda path, features: write_stamp(path, features, "tile_size"),
    ],
)
def test_import_converts_every_layout_to_pixel_boxes(archive, slides, tmp_path, writer):
    writer(tmp_path / "in/a.h5", make_features(0))
    result = archive.import_features(tmp_path / "in", slides=slides)
    assert (result.failed, result.unlinked, result.tiles) == ([], [], 6)
    tiles = archive.tiles("a")
    assert tiles.boxes.tolist() == [[x, y, 512, 512] for x, y in GRID]
    np.testing.assert_allclose(tiles.features, make_features(0), atol=2e-3)
    assert archive.source("a").path == str(slides / "a.tif")
    assert archive.thumbnail("a")


def test_imported_features_are_searchable_without_model_or_slide(cli, tmp_path):
    stored = {name: make_features(seed) for seed, name in enumerate("abc")}
    for name, features in stored.items():
        write_trident(tmp_path / f"in/{name}.h5", features)
    table = tmp_path / "cases.csv"
    table.write_text("File;Organ\na.svs;colon\nb.svs;skin\nc.svs;skin\nz.svs;lung\n")
    result = cli("import", tmp_path / "archive", tmp_path / "in", "--metadata", table)
    assert (result["tiles"], result["unmatched"]) == (18, ["line 5: z.svs"])

    arguments = "search", tmp_path / "archive", "--where", "organ=skin", "-k", 12
    hits = cli(*arguments, "a", "--region", "500,0,520,520")["hits"]
    distances = np.linalg.norm(np.vstack([stored["b"], stored["c"]]) - stored["a"][2], axis=1)
    assert [hit["id"] - 6 for hit in hits] == np.argsort(distances).tolist()
    assert cli(*arguments, "--tile", 2)["hits"] == hits


def test_import_reports_bad_files_and_continues(archive, tmp_path):
    directory = tmp_path / "in"
    valid_path = write_clam(directory / "a.h5", make_features(0))
    (directory / "cut.h5").write_bytes(valid_path.read_bytes()[:900])
    (directory / "._a.h5").write_bytes(b"resource fork")
    write_clam(directory / "nan.h5", make_features(1) * np.nan)
    write_clam(directory / "short.h5", make_features(1), GRID[:4])
    write_clam(directory / "lone.h5", make_features(1, row_count=1), GRID[:1])
    write_clam(directory / "nowhere.h5", make_features(1), GRID * np.nan, patch_size=512)
    write_hdf5(
        directory / "link.h5",
        {"features": h5py.ExternalLink(valid_path, "features"), "coords": GRID},
    )
    write_hdf5(directory / "old.h5", {"feats": make_features(1), "coords": GRID})
    write_stamp(directory / "microns.h5", make_features(1))
    write_hdf5(directory / "patches/a.h5", {"coords": GRID})
    write_hdf5(directory / "slide_features/a.h5", {"features": make_features(1)[0], "coords": GRID})

    result = archive.import_features([directory, tmp_path / "absent.h5"])
    causes = {
        "cut": "cannot be read",
        "nan": "finite",
        "short": "coords",
        "lone": "--tile-px",
        "nowhere": "boxes",
        "link": "not an array stored in this file",
        "old": "no unit",
        "microns": "--mpp",
        "absent": "no such file",
    }
    assert len(result.failed) == len(causes)
    for name, cause in causes.items():
        assert any(f"{name}.h5: " in f.error and cause in f.error for f in result.failed), name
    assert (result.added, len(result.skipped)) == ([str(valid_path)], 2)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (write_trident, lambda p, f: write_trident(p, f, encoder="conch"), "conch"),
        (write_trident, lambda p, f: write_trident(p, f, magnification=5), "magnification"),
        (write_trident, lambda p, f: write_trident(p, f[:, :8]), "8 values"),
        (write_trident, write_clam, "unnamed"),
        (write_clam, lambda p, f: write_clam(p, abs(f)), "negative"),
    ],
)
@pytest.mark.parametrize("run_count", [1, 2])
def test_import_rejects_incompatible_features(archive, tmp_path, first, second, cause, run_count):
    paths = [
        first(tmp_path / "a.h5", make_features(0)),
        second(tmp_path / "b.h5", make_features(1)),
    ]
    if run_count == 2:
        archive.import_features(paths.pop(0))
    (failure,) = archive.import_features(paths).failed
    assert cause in failure.error
    assert [source.name for source in archive.sources()] == ["a"]


def test_import_rejects_archive_with_encoder(tmp_path):
    with pytest.raises(SlidekinError, match="makes its own features"):
        Archive.create(tmp_path / "own").import_features(
            write_clam(tmp_path / "a.h5", make_features(0))
        )


def test_import_skips_unchanged_files(archive, tmp_path):
    for seed, name in enumerate("ab"):
        write_clam(tmp_path / f"in/{name}.h5", make_features(seed))
    archive.import_features(tmp_path / "in")
    revision = archive.get_reader().snapshot.revision
    assert len(archive.import_features(tmp_path / "in").unchanged) == 2
    assert archive.get_reader().snapshot.revision == revision

    shutil.move(tmp_path / "in", tmp_path / "moved")
    assert len(archive.import_features(tmp_path / "moved").unchanged) == 2
    changed = write_clam(tmp_path / "moved/b.h5", make_features(7))
    assert archive.import_features(tmp_path / "moved").added == [str(changed)]
    assert len(archive.sources()) == 2
    assert np.array_equal(archive.tiles("b").features, make_features(7))


def test_same_name_in_another_directory_becomes_new_source(archive, tmp_path):
    for seed, cohort in enumerate(("north", "south")):
        archive.import_features(write_clam(tmp_path / cohort / "1.h5", make_features(seed)))
        factories.write_slide(
            tmp_path / "slides" / cohort / "1.tif", factories.compose_on_glass(1536, 1024, {})
        )
    archive.import_features([tmp_path / "south", tmp_path / "north"], slides=tmp_path / "slides")
    assert {source.name: source.path for source in archive.sources()} == {
        "1": str(tmp_path / "slides/north/1.tif"),
        "south/1": str(tmp_path / "slides/south/1.tif"),
    }


def test_later_linking_preserves_tiles_and_marks(archive, slides, tmp_path):
    archive.import_features(
        [write_clam(tmp_path / f"in/{n}.h5", make_features(ord(n))) for n in "cd"]
    )
    archive.mark(archive.query_tile(0), 7, 2, "Ann")
    for name in "1234":
        write_clam(tmp_path / f"in/{name}.h5", make_features(ord(name)))
    result = archive.import_features(tmp_path / "in", slides=slides, metadata=slides / "cases.csv")
    assert (len(result.added), len(result.unchanged), len(result.unlinked)) == (4, 2, 4)
    archive.import_features(tmp_path / "in")

    assert np.array_equal(archive.tiles("d").features, make_features(ord("d")))
    assert (archive.source("d").mpp, archive.source("d").metadata["organ"]) == (0.5, "skin")
    assert archive.thumbnail("d") and archive.check().ok
    assert [mark.id for mark in archive.marks(archive.query_tile(0))] == [7]
    assert archive.search(archive.query_tile(7), k=1).build_cards()[0].jpeg


def test_import_rejects_slide_smaller_than_coordinates(archive, slides, tmp_path):
    path = write_clam(tmp_path / "a.h5", make_features(0), GRID * 10)
    assert "does not fit" in archive.import_features(path, slides=slides).failed[0].error


@pytest.mark.parametrize("layout", ["clam", "trident", "stamp"])
def test_export_and_import_round_trip(cases, archive, slides, tmp_path, layout):
    assert len(cases.export_features(tmp_path / "out", layout).written) == 4
    with h5py.File(tmp_path / "out/a.h5") as file:
        assert set(file) == {"feats" if layout == "stamp" else "features", "coords"}
        assert file["coords"][()].max() == (512 if layout == "stamp" else 1024)
    archive.import_features(tmp_path / "out", slides=slides)
    for name in "abcd":
        expected, imported = cases.tiles(f"{name}.tif"), archive.tiles(name)
        assert np.array_equal(expected.features, imported.features)
        assert np.array_equal(expected.boxes, imported.boxes)


def test_export_replaces_only_exported_files(cli, archive, tmp_path):
    original = write_trident(tmp_path / "in/a.h5", make_features(0))
    content = original.read_bytes()
    archive.import_features(original)
    assert "overwritten" in cli("export", archive.path, original.parent, status=2)["error"]
    assert original.read_bytes() == content
    for _ in range(2):
        assert archive.export_features(tmp_path / "out").written == [str(tmp_path / "out/a.h5")]
    assert "pixel size" in archive.export_features(tmp_path / "um", "stamp").failed[0].error
    assert not list((tmp_path / "um").iterdir())
