import numpy as np
import pytest

from ec_jax.data.readers import dataset_files
from ec_jax.data.task import prepare_task
from ec_jax.runtime.errors import UserError
from tests import toy
from tests.data.helpers import IMAGES, LABELS, read_dataset


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([26, 1, 2, 1], ("1", "2", "26")),
        ([[26.0], [1.0], [2.0], [1.0]], ("1", "2", "26")),
        (["gnu", "cat ", "dog", "cat"], ("cat", "dog", "gnu")),
        ([b"gnu", b"cat", b"dog", b"cat"], ("cat", "dog", "gnu")),
        ([True, False, True, False], ("False", "True")),
    ],
)
def test_npz_reader_uses_label_values_as_class_names(tmp_path, labels, names):
    np.savez(tmp_path / "a.npz", images=IMAGES[:4], labels=labels)
    dataset = read_dataset("npz", tmp_path / "a.npz")
    assert dataset.class_names == names
    assert dataset.train.labels.tolist() == [len(names) - 1, 0, 1, 0]


@pytest.mark.parametrize(
    "images", [IMAGES / 255, IMAGES.astype(np.float16), IMAGES.astype(int), np.moveaxis(IMAGES, 3, 1)]
)
def test_npz_reader_converts_image_dtypes_and_layouts(tmp_path, images):
    np.savez_compressed(tmp_path / "a.npz", X_train=images, y_train=LABELS)
    np.testing.assert_array_equal(read_dataset("npz", tmp_path / "a.npz").train.inputs.array, IMAGES)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": None}, "no array named labels"),
        ({"test_labels": None}, "no array named test_labels"),
        ({"labels": np.arange(5)}, "203 rows"),
        ({"labels": np.where(np.arange(203) == 7, np.nan, 1)}, "rows 7"),
        ({"labels": np.where(np.arange(203) == 9, "", "1")}, "empty in rows 9"),
        ({"labels": np.eye(203)}, "one-hot"),
        ({"labels": np.zeros(203)}, "two classes"),
        ({"labels": np.arange(203)}, "No class has two"),
        ({"labels": np.full(203, None)}, "Python objects"),
        ({"test_labels": np.full(61, "cat")}, "shares no class"),
        ({"images": np.where(np.arange(203) == 3, np.inf, 0)[:, None, None] + np.zeros((8, 8))}, "rows 3"),
        ({"images": -np.ones((203, 8, 8))}, "without normalising"),
        ({"images": np.zeros((203, 64))}, "height, width"),
        ({"test_images": np.zeros((61, 9, 9), np.uint8)}, "test_images"),
        ({"ids": np.arange(203) // 2}, "each row once"),
    ],
)
def test_prepare_task_reports_invalid_npz_arrays(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        prepare_task(toy.make_config(toy.save_dataset(tmp_path / "a.npz", **changes), noise__kind="none"))


def test_npz_reader_rejects_oversized_arrays_before_loading_dataset(toy_file, monkeypatch):
    monkeypatch.setattr(dataset_files, "MAX_ARRAY_BYTES", 1000)
    monkeypatch.setattr(np, "load", None)
    with pytest.raises(UserError, match="unpacks to"):
        read_dataset("npz", toy_file)
