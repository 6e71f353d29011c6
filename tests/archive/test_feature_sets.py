import shutil

import numpy as np
import pytest

from slidekin import Archive, ReadError, SlidekinError, evaluate
from slidekin.encoders.joined import FeatureConcatenator

SMALL_ENCODER = "texture@64"
JOINED_ENCODER = f"texture+{SMALL_ENCODER}"


def stack_features(archive, encoder):
    return np.vstack([archive.tiles(s.name, encoder).features for s in archive.sources()])


@pytest.fixture
def archive_copy(cases, tmp_path):
    return Archive.open(shutil.copytree(cases.path, tmp_path / "archive_copy"))


def test_backfilled_encoder_equals_one_set_at_creation(archive_copy, slides, tmp_path, cli):
    archive_copy.remove("a.tif", "c.tif")
    cli("add", archive_copy.path, "--encoder", SMALL_ENCODER)
    reference = Archive.create(tmp_path / "first", ["texture", SMALL_ENCODER])
    reference.add([slides / "b.tif", slides / "d.tif"])

    assert [feature_set.name for feature_set in archive_copy.feature_sets] == [
        "texture",
        SMALL_ENCODER,
    ]
    assert archive_copy.feature_sets == reference.feature_sets
    assert (
        stack_features(archive_copy, SMALL_ENCODER) == stack_features(reference, SMALL_ENCODER)
    ).all()
    query = slides / "d.tif", (512, 0, 512, 512)
    actual, expected = (
        archive.search(*query, encoder=SMALL_ENCODER) for archive in (archive_copy, reference)
    )
    assert [hit.distance for hit in actual] == pytest.approx(
        [h.distance for h in expected], abs=1e-5
    )

    archive_copy.add(slides)
    archive_copy.compact()
    assert archive_copy.check().ok
    assert (
        archive_copy.search(slides / "a.tif", (0, 0, 512, 512), encoder=SMALL_ENCODER)[0].source
        == "a.tif"
    )


def test_backfill_fails_while_a_slide_is_missing(slides, tmp_path):
    shutil.copy(slides / "a.tif", tmp_path)
    archive = Archive.create(tmp_path / "archive")
    archive.add([tmp_path / "a.tif", slides / "b.tif"])
    (tmp_path / "a.tif").unlink()
    with pytest.raises(ReadError, match=r"a\.tif.*relink"):
        archive.add_encoder(SMALL_ENCODER)
    assert len(archive.feature_sets) == 1
    assert archive.check().ok


def test_fitted_state_of_a_joined_set_applies_to_later_tiles_and_queries(slides, tmp_path):
    archive = Archive.create(tmp_path / "archive", JOINED_ENCODER)
    archive.add([slides / "a.tif", slides / "b.tif"])
    expected = archive.tiles("a.tif").features
    archive = Archive.open(archive.path)
    archive.add(shutil.copy(slides / "a.tif", tmp_path / "again.tif"))

    assert archive.tiles("again.tif").features == pytest.approx(expected, abs=1e-5)
    assert archive.query(slides / "a.tif", (0, 0, 512, 512)).features[0] == pytest.approx(
        expected[0], abs=1e-5
    )
    assert sum(archive.feature_sets[0].recipe["hints"]["widths"]) == expected.shape[1]


def test_check_reports_a_missing_state_file(archive_copy):
    archive_copy.add_encoder(JOINED_ENCODER)
    assert archive_copy.check().ok
    next(iter(archive_copy.get_reader().snapshot.states[JOINED_ENCODER].values())).path.unlink()
    assert len(archive_copy.check().damaged) == 4


def test_evaluate_fits_a_joined_set_on_no_query(slides, tmp_path, monkeypatch):
    rows = [f"{slides}/{n}.tif,{n},{n},{x},0,512,512" for n in "abcd" for x in (0, 512, 1024)]
    (tmp_path / "items.csv").write_text("\n".join(["path,label,group,x,y,width,height", *rows]))
    sample_sizes, fit = [], FeatureConcatenator.fit
    monkeypatch.setattr(
        FeatureConcatenator, "fit", lambda self, p: sample_sizes.append(len(p[0])) or fit(self, p)
    )
    evaluate(tmp_path / "items.csv", encoder=JOINED_ENCODER, leave_out="group")
    assert sample_sizes[-4:] == [9] * 4


def test_archive_of_precomputed_features_refuses_an_encoder(tmp_path):
    archive = Archive.create(tmp_path, None)
    archive.add_features("one", np.ones((2, 4)))
    with pytest.raises(SlidekinError, match="made elsewhere"):
        archive.add_encoder("texture")
