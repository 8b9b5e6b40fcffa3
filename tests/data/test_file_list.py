"""Image data sets labelled by tables or class directories, as read for training and for audits."""

import os
import pickle
import unicodedata

import numpy as np
import pandas as pd
import pytest

from ec_jax import config
from ec_jax.audit.loading import AuditInput, load_audit_dataset
from ec_jax.data import label_table, readers
from ec_jax.data.readers import npz
from ec_jax.runtime.errors import UserError
from tests import audits, photos

IMAGE_BYTES = [photos.encode_image(photos.make_image(size=(8, 8), seed=i)) for i in range(12)]
LABELS = ["cat", "dog", "eel"] * 2
STEMS = [f"{i:03}" for i in range(6)]
NAMES = [f"{stem}.jpg" for stem in STEMS]
ONE_HOT = {name: [float(label == name) for label in LABELS] for name in ("cat", "dog", "eel")}
EMBEDDED = [{"bytes": content, "path": None} for content in IMAGE_BYTES]


def load_dataset(path, name="image_folder", **settings):
    data_config = config.base().data
    data_config.update(name=name, path=str(path), workers=0, **settings)
    return readers.read_dataset(data_config)


def map_images_to_labels(images, names):
    return {IMAGE_BYTES.index(images.read_bytes(row)): name for row, name in enumerate(names)}


def get_split_labels(data, split):
    return map_images_to_labels(split.inputs, [data.class_names[k] for k in split.labels])


def write_layout(root, directory, table, columns, start=0):
    for i, name in enumerate(NAMES if directory is not None else ()):
        photos.write_image(root / directory / name, IMAGE_BYTES[start + i])
    (path := root / table).parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame(columns)
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    return path


LAYOUTS = {
    "beside": ("train_images", "train.csv", {"image_id": NAMES, "label": LABELS}),
    "no suffix": ("train_images", "train.csv", {"id_code": STEMS, "diagnosis": LABELS}),
    "no zeros": ("train", "trainLabels.csv", {"id": range(6), "label": LABELS, "age": 3.5}),
    "inside": ("train", "train/_classes.csv", {"filename": NAMES} | ONE_HOT),
    "nested": ("train/images", "train/labels.csv", {"image": STEMS} | ONE_HOT),
    "server": ("pics", "export.csv", {"image": [f"/data/upload/3/0a1b2c3d-{n}" for n in NAMES], "choice": LABELS}),
    "url": ("my cats", "export.csv", {"url": [f"s3://bucket/my%20cats/{n}?v=1" for n in NAMES], "label": LABELS}),
    "windows": ("a/b", "labels.csv", {"file": [f"C:\\x\\b\\{n.upper()}" for n in NAMES], "class": LABELS}),
    "embedded": (None, "train.parquet", {"image": EMBEDDED[:6], "label": LABELS, "width": range(6)}),
    "bytes": (None, "data.parquet", {"png": IMAGE_BYTES[:6], "label": LABELS}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_readers_locate_the_images_of_a_table(tmp_path, name):
    table = write_layout(tmp_path, *LAYOUTS[name])
    expected = dict(enumerate(LABELS))
    write_layout(tmp_path, "test_images", "test.csv", {"image_id": STEMS, "site": ["a", "b"] * 3}, start=6)
    for source in tmp_path, table:
        audit_dataset = load_audit_dataset(AuditInput(str(source)))
        data = load_dataset(source, "file_list")
        assert (map_images_to_labels(audit_dataset.images, audit_dataset.labels), audit_dataset.features) == (
            expected,
            None,
        )
        assert (get_split_labels(data, data.train), data.tests) == (expected, {})
    data = load_dataset(tmp_path)
    assert get_split_labels(data, data.train) == expected
    assert "test.csv lists no images with labels" in data.warnings[0]


def test_image_folder_does_not_treat_split_directories_as_classes(tmp_path):
    for split, start in ("train", 0), ("valid", 3), ("test", 6):
        write_layout(tmp_path, split, f"{split}/_classes.csv", {"filename": NAMES} | ONE_HOT, start)
    data = load_dataset(tmp_path)
    audit_dataset = load_audit_dataset(AuditInput(str(tmp_path), split="valid"))
    assert (data.class_names, list(data.tests)) == (("cat", "dog", "eel"), ["test", "validation"])
    assert get_split_labels(data, data.tests["test"]) == dict(enumerate(LABELS, 6))
    assert map_images_to_labels(audit_dataset.images, audit_dataset.labels) == dict(enumerate(LABELS, 3))
    for table in tmp_path.glob("*/*.csv"):
        table.unlink()
    with pytest.raises(UserError, match=r"no class \w+ with images, and no table"):
        load_dataset(tmp_path)


def test_image_folder_ignores_an_unrelated_table(tmp_path):
    write_layout(tmp_path, "cat_images", "costs.csv", {"item": ["film", "lens"], "price": [3, 4]})
    photos.write_image(tmp_path / "dog_images/1.jpg")
    assert load_dataset(tmp_path).class_names == ("cat_images", "dog_images")


def test_readers_skip_missing_images_and_reject_ambiguous_directories(tmp_path):
    table = write_layout(tmp_path, "train_images", "train.csv", {"id": STEMS, "label": LABELS})
    write_layout(tmp_path, "test_images", "other.csv", {}, start=6)
    (tmp_path / "train_images/002.jpg").unlink()
    data = load_dataset(table)
    assert sorted(get_split_labels(data, data.train)) == [0, 1, 3, 4, 5]
    assert len(data.unreadable) == 1
    write_layout(tmp_path, "train_more", "other.csv", {}, start=6)
    with pytest.raises(UserError, match=r"could be .* --images"):
        load_audit_dataset(AuditInput(str(table)))
    audit_dataset = load_audit_dataset(AuditInput(str(table), images=str(tmp_path / "train_more")))
    assert map_images_to_labels(audit_dataset.images, audit_dataset.labels) == dict(enumerate(LABELS, 6))


def test_image_folder_rejects_a_row_with_two_classes(tmp_path):
    with pytest.raises(UserError, match=r"more than one of the columns .* in rows 2, 5\."):
        load_dataset(write_layout(tmp_path, "", "a.csv", {"file": NAMES, "pet": ONE_HOT["cat"]} | ONE_HOT))


def test_image_folder_reads_parquet_shards_and_drops_unlabelled_rows(tmp_path):
    write_layout(tmp_path, None, "data/train-00000-of-00002.parquet", {"image": EMBEDDED[:3], "label": [0, -1, 1]})
    write_layout(tmp_path, None, "data/train-00001-of-00002.parquet", {"image": EMBEDDED[3:6], "label": [2, 1, 0]})
    write_layout(tmp_path, None, "data/test-00000-of-00001.parquet", {"image": EMBEDDED[6:], "label": -1})
    data = load_dataset(tmp_path)
    assert (get_split_labels(data, data.train), data.tests) == ({0: "0", 2: "1", 3: "2", 4: "1", 5: "0"}, {})
    assert "have no label are left out: 1." in data.warnings[0]
    assert pickle.loads(pickle.dumps(data.train.inputs.source)).read_item(4).content == IMAGE_BYTES[5]


def test_build_dataset_drops_unlabelled_rows():
    data = npz.build_dataset({"features": np.eye(5), "labels": [0, -1, 1, 2, -1]}, "data")
    assert (data.class_names, data.train.ids.tolist()) == (("0", "1", "2"), [0, 2, 3])
    assert "left out: 2." in data.warnings[0]
    assert npz.build_dataset({"features": np.eye(3), "labels": [0, -1, 1]}, "data").class_names == ("-1", "0", "1")


def apply_label_rows(data, path, lines):
    data = label_table.apply_label_table(data, str(audits.write_csv(path, lines)))
    return dict(zip(data.train.ids.tolist(), (data.class_names[k] for k in data.train.labels), strict=True)), data


def test_apply_label_table_labels_an_unlabelled_row(tmp_path):
    table = write_layout(tmp_path, "", "train.csv", {"file": NAMES, "label": ["", "", *LABELS[2:]]})
    lines = [["path", "label"], *zip([tmp_path / name for name in NAMES], ["cat", "", *LABELS[2:]], strict=True)]
    labels = apply_label_rows(load_dataset(table, labels="cleaned.csv"), tmp_path / "cleaned.csv", lines)[0]
    assert labels == {NAMES[i]: LABELS[i] for i in (0, 2, 3, 4, 5)}


def test_apply_label_table_preserves_unusual_class_names(tmp_path):
    directories = ["zero ", " one", "Cat", "café", unicodedata.normalize("NFD", "café")]
    for i, directory in enumerate(directories):
        photos.write_image(tmp_path / directory / f"{i}.jpg")
    data = load_dataset(tmp_path)
    assert data.class_names == (" one", "Cat", "café", "zero ")
    lines = [[f"{name}/{i}.jpg", name.lower()] for i, name in enumerate(["zero", " one", "Cat", "café", "café"])]
    relabelled = apply_label_rows(data, tmp_path / "cleaned.csv", [["id", "label"], *lines])[1]
    assert (relabelled.class_names, relabelled.train.labels.tolist()) == (data.class_names, data.train.labels.tolist())


def test_apply_label_table_accepts_each_format_and_rejects_ambiguous_ones(tmp_path):
    data = npz.build_dataset({"features": np.eye(100), "labels": ["a", "b"] * 50}, "data")
    path = tmp_path / "l.csv"
    given_labels = dict(enumerate("ab" * 50))
    assert apply_label_rows(data, path, [["id", "label"], [0, "b"], [1, "a"]])[0] == given_labels | {0: "b", 1: "a"}
    assert apply_label_rows(data, path, [["id", "corrected_label"], [0, "b"], [1, "b"]])[0] == given_labels | {0: "b"}
    assert apply_label_rows(data, path, [["id", "given_label", "keep"], [0, "a", "true"], [1, "b", "false"]])[0] == {
        0: "a"
    }
    labels, relabelled = apply_label_rows(data, path, [["id", "label"], *(given_labels | {7: "", 8: -1}).items()])
    assert (len(labels), "left out: 2." in relabelled.warnings[0]) == (98, True)
    with pytest.raises(UserError, match="only 2 of the 100"):
        apply_label_rows(data, path, [["id", "label"], [0, "b"], [1, "b"]])
    with pytest.raises(UserError, match=r"Train on cleaned_labels\.csv"):
        apply_label_rows(
            data, path, [["id", "given_label", "flagged"], *([*item, "false"] for item in given_labels.items())]
        )


def test_image_folder_detects_a_replaced_file_with_equal_size_and_mtime(tmp_path):
    root = photos.make_class_directories(tmp_path, images_per_class=2)
    path = photos.write_image(root / "red/x.jpg", IMAGE_BYTES[0].ljust(2000, b"\0"))
    original_stat = path.stat()
    load_dataset(root)
    path.write_bytes(IMAGE_BYTES[1].ljust(2000, b"\0"))
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert load_dataset(root).train.inputs.read_bytes(6).startswith(IMAGE_BYTES[1])
