"""Training, audits and `find_label_errors` read the same tables and group labels into the same classes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ec_jax import find_label_errors
from ec_jax.audit import loading
from ec_jax.audit.loading import AuditInput
from ec_jax.data import label_table, labels
from ec_jax.data.readers import file_list, npz
from ec_jax.runtime.errors import UserError
from tests import audits, photos

SPELLINGS = {
    "1": ["1", "1.0", " 1", "1.00 "],
    "2": ["2", " 2", "2.0"],
    "10": ["10", "10.0"],
    "-3": ["-3", "-3.0"],
    "01": ["01"],
    "1.5": ["1.5"],
    "big cat": ["big cat", " big cat "],
    "target": ["target"],
    "NA": ["NA"],
}
CLASS_BY_SPELLING = {spelling: name for name, spellings in SPELLINGS.items() for spelling in spellings}


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    """A directory with the images 0.jpg to 9.jpg."""
    root = tmp_path_factory.mktemp("tables")
    for i in range(10):
        photos.write_image(root / f"{i}.jpg")
    return root


def build_array_dataset(values, **arrays):
    return npz.build_dataset({"images": np.zeros((len(values), 8, 8), np.uint8), "labels": values} | arrays, "data")


def get_label_names(dataset):
    return [dataset.class_names[k] for k in dataset.train.labels]


@settings(max_examples=15)
@given(
    cells=st.lists(st.sampled_from(list(CLASS_BY_SPELLING)), max_size=7).map(lambda extra: ["1", "2", "2.0", *extra]),
    delimiter=st.sampled_from(",;\t|"),
    header=st.sampled_from([None, ["file", "species"], ["file", "label", "category"], ["Path", "Class"]]),
    title=st.sampled_from([[], [["Labels"], []]]),
)
@example(cells=["1", "1.0", "2", "10", " 2"], delimiter=",", header=["file", "label", "category"], title=[])
def test_all_label_readers_give_the_same_classes(image_directory, cells, delimiter, header, title):
    directory = image_directory
    expected = [CLASS_BY_SPELLING[cell] for cell in cells]
    paths = [f"{i}.jpg" for i in range(len(cells))]
    rows = [[path, cell, "other"][: len(header) if header else 2] for path, cell in zip(paths, cells, strict=True)]
    table = audits.write_csv(
        directory / "list.csv", [*title, *([header] if header else []), *rows], delimiter=delimiter
    )
    (directory / "spaced.txt").write_text("".join(f"{path} {cell}\n" for path, cell, *_ in rows))
    (directory / "lines.txt").write_text("\n".join(cells))
    pd.DataFrame({"file": paths, "label": cells}).to_parquet(directory / "list.parquet")
    features = np.random.default_rng(0).standard_normal((len(cells), 2))
    np.save(directory / "x.npy", features)
    np.save(directory / "y.npy", np.array(cells, "S"))
    dataset = build_array_dataset(cells, ids=paths)
    lists = [table, directory / "spaced.txt", directory / "list.parquet"]

    for path in lists:
        assert file_list.read_pairs(path) == dict(zip(paths, expected, strict=True))
        loaded = loading.load_audit_dataset(AuditInput(str(path)))
        assert (loaded.ids.tolist(), loaded.labels.tolist()) == (paths, expected)
        relabelled = label_table.apply_label_table(dataset, str(path))
        assert (relabelled.class_names, get_label_names(relabelled)) == (dataset.class_names, get_label_names(dataset))
    for path in *lists, directory / "lines.txt", directory / "y.npy":
        assert loading.load_audit_dataset(AuditInput(str(directory / "x.npy"), str(path))).labels.tolist() == expected
    assert [CLASS_BY_SPELLING[name] for name in get_label_names(dataset)] == expected
    result = find_label_errors(features, cells)
    assert result.given.tolist() == cells
    assert {CLASS_BY_SPELLING[row.label]: row.size for row in result.classes} == {
        k: expected.count(k) for k in expected
    }
    assert len(dataset.class_names) == len(result.classes) == len(set(expected))


def test_build_dataset_keeps_a_unique_class_spelling():
    dataset = build_array_dataset(
        ["2.0", "10.0", "null", "1,000", "1"], test_images=np.zeros((2, 8, 8), np.uint8), test_labels=[2, 7]
    )
    assert dataset.class_names == ("1", "1,000", "10.0", "2.0", "null")
    assert dataset.tests["test"].labels.tolist() == [3, labels.UNSEEN]
    assert build_array_dataset([10.0, 2.0, -0.0]).class_names == ("0", "2", "10")


def test_find_label_errors_keeps_the_spelling_of_unflagged_rows():
    values = np.array([["1", "1.0"], ["2", " 2"], ["10", "10"]])[audits.Y, np.arange(120) % 2]
    result = find_label_errors(audits.X, values)
    assert (result.flagged == ~audits.RIGHT).all()
    assert ((result.suggested != values) == result.flagged).all()
    assert set(result.suggested[result.flagged]) <= {"1", "2", "10"}
    with pytest.raises(UserError, match="are one class"):
        find_label_errors(labels=values, pred_probs=np.full((120, 5), 0.2), classes=sorted(set(values)))


def test_factorize_exact_values_does_not_merge_spellings():
    names = np.array(["1", "1.0", "1 "], object)[audits.Y]
    result = find_label_errors(audits.X, labels.factorize_exact_values(names, "labels"))
    assert [row.label for row in result.classes] == ["1", "1 ", "1.0"]
    assert labels.encode_labels(np.array(["1.0", "1 ", "1"]), ("1", "1 ", "1.0"), "").tolist() == [2, 1, 0]
