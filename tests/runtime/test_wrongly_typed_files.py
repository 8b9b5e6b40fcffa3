"""A well-formed file whose content has the wrong types is reported by name, without a traceback."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import pytest
from scipy.io import savemat

from ec_jax.audit.loading import AuditInput, load_audit_dataset
from ec_jax.audit.review.decisions import read_decisions
from ec_jax.audit.review.manifest import MANIFEST_FILE, read_manifest
from ec_jax.data.arrays import load_vectors
from ec_jax.data.readers import cifar, imagenet
from ec_jax.models import hub
from ec_jax.runtime.errors import UserError
from ec_jax.storage.archive import read_archive
from tests.data.helpers import read_dataset

CIFAR_BATCH = {"data": np.zeros((1, 3072), np.uint8), "fine_labels": [0]}
TIERED_IMAGES = {"train_images_png.pkl": [b"png"]}
NPY_WITH_LIST_KEY = b"\x93NUMPY\x01\x00\x08\x00{[]: 1}\n"


def encode_zip(name, content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def encode_npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("dataset", "name", "content", "other_files"),
    [
        ("cifar100", "train", CIFAR_BATCH | {"data": None}, {"test": CIFAR_BATCH}),
        ("cifar100", "train", CIFAR_BATCH | {"fine_labels": ["cat"]}, {"test": CIFAR_BATCH}),
        ("cifar100", "meta", {"fine_label_names": 100}, {"train": CIFAR_BATCH, "test": CIFAR_BATCH}),
        ("few_shot", "mini-imagenet-cache-train.pkl", {"class_dict": [], "image_data": []}, {}),
        ("few_shot", "mini-imagenet-cache-train.pkl", {"class_dict": {"a": 1}, "image_data": []}, {}),
        ("few_shot", "mini-imagenet-cache-train.pkl", {"data": [1], "labels": [0]}, {}),
        ("few_shot", "train_images_png.pkl", ["text"], {}),
        ("few_shot", "train_labels.pkl", {"label_specific": 1}, TIERED_IMAGES),
    ],
)
def test_reader_names_a_wrongly_typed_pickle(dataset, name, content, other_files, tmp_path):
    for file_name, value in (other_files | {name: content}).items():
        (tmp_path / file_name).write_bytes(pickle.dumps(value, 2))
    with pytest.raises(UserError, match=f"{name} is damaged"):
        read_dataset(dataset, tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "read_file"),
    [
        (
            "labels.pt",
            encode_zip("archive/data.pkl", pickle.dumps({"noisy_label": None, "clean_label": None})),
            lambda path: cifar.read_human_labels(path, "noisy_label"),
        ),
        ("config.json", b"5", lambda path: hub.read_json(str(path.parent), path.name, "--backbone")),
        ("features.npy", NPY_WITH_LIST_KEY, lambda path: load_vectors(path, 2)),
        ("features.npy", NPY_WITH_LIST_KEY, lambda path: load_audit_dataset(AuditInput(str(path), "labels.csv"))),
        ("data.npz", encode_zip("x.npy", NPY_WITH_LIST_KEY), lambda path: read_dataset("npz", path)),
        ("review.json", b"[1]", read_decisions),
        ("review.json", b'{"format_version": "2", "decisions": []}', read_decisions),
        ("review.json", b'{"format_version": 2, "decisions": [{"question": []}]}', read_decisions),
        (MANIFEST_FILE, gzip.compress(b"[1]"), lambda path: read_manifest(path.parent)),
        ("model.npz", encode_npz(about="[1]"), lambda path: read_archive(str(path))),
        ("model.npz", encode_npz(about=1), lambda path: read_archive(str(path))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_reader_names_a_wrongly_typed_file(name, content, read_file, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name} is (damaged|not a review|not valid)"):
        read_file(tmp_path / name)


def test_imagenet_reader_names_a_wrongly_typed_devkit(tmp_path):
    (tmp_path / "val").mkdir()
    (tmp_path / "val/ILSVRC2012_val_00000001.JPEG").touch()
    (tmp_path / "ILSVRC2012_validation_ground_truth.txt").write_text("1\n")
    savemat(tmp_path / "meta.mat", {"synsets": 1})
    with pytest.raises(UserError, match=r"ground_truth\.txt is damaged"):
        imagenet.read_validation_split(str(tmp_path), 0)
