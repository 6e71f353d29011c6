import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidekin import SlidekinError
from slidekin.training.dataset import read_dataset, select_validation_rows
from slidekin.training.tables import train


def write_modified_table(label_table, path, transform_row):
    header, *rows = (line.split(",") for line in label_table.read_text().splitlines())
    rows = [[str(label_table.parent / name), *rest] for name, *rest in rows]
    path.write_text("\n".join(",".join(transform_row(row)) for row in [header, *rows]))
    return path


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6)), min_size=2, max_size=60),
    st.floats(0, 0.5),
    st.integers(0, 99),
)
def test_validation_split_keeps_groups_intact_and_half_of_each_class(rows, fraction, seed):
    labels, groups = np.array(rows).T
    is_validation = select_validation_rows(labels, groups, fraction, seed)
    assert not set(groups[is_validation]) & set(groups[~is_validation])
    assert all(
        2 * is_validation[labels == label].sum() <= (labels == label).sum() for label in labels
    )


def test_validation_split_matches_fraction_and_depends_on_seed():
    rows = np.arange(1000)
    first, repeated, other = (
        select_validation_rows(rows % 3, rows // 10, 0.2, seed) for seed in (0, 0, 1)
    )
    assert first.sum() == 200 and (first == repeated).all() and (first != other).any()
    assert not select_validation_rows(rows % 3, rows // 10, 0, 0).any()
    assert select_validation_rows(rows % 3, rows // 400, 0.01, 0).sum() == 200


def test_dataset_excludes_query_rows(label_table):
    dataset = read_dataset(label_table, "label", None, None, 0.15, 0)
    slides = np.array([f"s{patch.path.name[0]}" for patch in dataset.patches])
    assert set(slides) == {f"s{index}" for index in range(6)}
    assert sorted(set(slides[dataset.validation_rows])) == dataset.validation_groups
    assert not set(slides[dataset.training_rows]) & set(dataset.validation_groups)
    assert (len(dataset.training_rows), len(dataset.validation_rows)) == (40, 8)


def test_validation_split_is_empty_if_groups_equal_classes(label_table):
    dataset = read_dataset(label_table, "Group", None, "group!=s0", 0.15, 0)
    assert len(dataset.classes) == 5 and not len(dataset.validation_rows)
    assert "No group can be held out" in dataset.notes[-1]


def test_only_supervised_training_requires_label_column(label_table, tmp_path):
    table = write_modified_table(label_table, tmp_path / "paths.csv", lambda row: row[:1])
    dataset = read_dataset(table, None, None, None, 0.25, 0)
    assert (len(dataset.training_rows), len(dataset.validation_rows), dataset.classes) == (
        48,
        16,
        [],
    )
    with pytest.raises(SlidekinError, match="it has no column label"):
        train(table, tmp_path / "out")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gan"}, "no training method 'gan'; choose from: finetune"),
        ({"method": "cnn", "encoder": "vgg16"}, "encoder and tuned require method 'finetune'"),
        ({"encoder": "lbp"}, "lbp is not a network"),
        ({"epochs": 0}, "epochs must be from 1 to 10,000"),
        ({"validation": float("nan")}, "from 0 to 0.5"),
        ({"method": "dbn", "size_px": 4096}, "from 16 to 128 px"),
        ({"group": "patient"}, "it has no column patient"),
        ({"where": "label=fine"}, "every row has the same label"),
        ({"where": "split=query"}, "at least two rows that are not queries"),
        ({"device": "cuda:99"}, "the device 'cuda:99' cannot be used"),
    ],
)
def test_invalid_arguments_raise_and_create_no_directory(options, message, label_table, tmp_path):
    with pytest.raises(SlidekinError, match=message):
        train(label_table, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
