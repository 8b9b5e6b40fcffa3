"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009), from the binary or the Python release, packed or unpacked.

CIFAR-10N and CIFAR-100N are crowd workers' labels for the same images (Wei et al. 2022; CC BY-NC 4.0).
"""

import dataclasses
import tarfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from ec_jax.data.dataset import Dataset, Split, make_array_split
from ec_jax.data.readers import dataset_files
from ec_jax.runtime.errors import UserError, make_unknown_name_error
from ec_jax.runtime.files import translate_read_errors

_IMAGE_BYTES = 3 * 32 * 32
_Files = dict[str, tuple[Path, bytes]]  # By file name: the path to report in errors, and the content.
_LABELS_URL = "https://raw.githubusercontent.com/UCSC-REAL/cifar-10-100n/49df7d8a69e355470c77c1c2f2424916325a394b/data"
# By number of classes: the checksum of the file of human labels.
_LABELS_SHA256 = {
    10: "873e69c39cb9b5e97fb6bae2d60bb59b38a5cbc31d2b868f7903dcb2b9dd2310",
    100: "bd2d80409754d420292d622e15e25248ba21e37d27429efac49c8da723f44394",
}
# Each label set's key in that file, and its published noise rate. The first is the default.
_LABEL_SETS = {
    10: {
        "worst": ("worse_label", 0.4021),
        "aggregate": ("aggre_label", 0.0901),
        "random1": ("random_label1", 0.1723),
        "random2": ("random_label2", 0.1812),
        "random3": ("random_label3", 0.1764),
    },
    100: {"fine": ("noisy_label", 0.4020)},
}


class _CifarRelease(NamedTuple):
    num_classes: int
    train_files: tuple[str, ...]
    test_file: str
    label_bytes: int
    """The number of bytes before each image in the binary release. The last of them is the class."""
    label_key: str
    names_text_file: str
    names_pickle: tuple[str, str]
    """The name of the pickle file with the class names, and their key in it."""
    asymmetric_targets: dict[int, int]
    """The class to which asymmetric noise changes each class."""
    sha256: str


CIFAR10 = _CifarRelease(
    num_classes=10,
    train_files=tuple(f"data_batch_{i}" for i in range(1, 6)),
    test_file="test_batch",
    label_bytes=1,
    label_key="labels",
    names_text_file="batches.meta.txt",
    names_pickle=("batches.meta", "label_names"),
    asymmetric_targets={9: 1, 2: 0, 4: 7, 3: 5, 5: 3},
    sha256="c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)
CIFAR100 = _CifarRelease(
    num_classes=100,
    train_files=("train",),
    test_file="test",
    label_bytes=2,
    label_key="fine_labels",
    names_text_file="fine_label_names.txt",
    names_pickle=("meta", "fine_label_names"),
    # Noise cycles within blocks of five class indices, as in the Early Cutting authors' code, not within superclasses.
    asymmetric_targets={k: k - k % 5 + (k + 1) % 5 for k in range(100)},
    sha256="58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
)


def _locate_release(release: _CifarRelease, path: str) -> Path:
    """Returns the release's archive, or one of its unpacked files. Downloads the archive if `path` is empty."""
    stem = f"cifar-{release.num_classes}"
    if not path:
        url = f"https://www.cs.toronto.edu/~kriz/{stem}-binary.tar.gz"
        return dataset_files.download_file(url, release.sha256, stem)
    source = dataset_files.require_path(path)
    batch = release.train_files[0]
    candidates = (f"{batch}.bin", batch, f"{stem}-binary.tar.gz", f"{stem}-python.tar.gz")
    return dataset_files.require_file(source, *candidates) if source.is_dir() else source


def _read_files(release: _CifarRelease, source: Path) -> _Files:
    batches = (*release.train_files, release.test_file)
    expected_names = {*batches, *(f"{name}.bin" for name in batches), release.names_text_file, release.names_pickle[0]}
    files = {}
    if source.name.lower() in expected_names:
        for path in source.parent.iterdir():
            if path.name.lower() in expected_names and path.is_file():
                with translate_read_errors(path):
                    files[path.name.lower()] = (path, dataset_files.read_bounded_bytes(path))
    else:
        with translate_read_errors(source), tarfile.open(source) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in expected_names and (file := archive.extractfile(member)):
                    dataset_files.check_size(source, member.size)
                    files[name] = (source, file.read())
    for name in batches:
        if name not in files and f"{name}.bin" not in files:
            raise UserError(f"{name} of CIFAR-{release.num_classes} is missing from {source}. Download it again.")
    return files


def _parse_batch(release: _CifarRelease, files: _Files, name: str) -> tuple[np.ndarray, np.ndarray]:
    path, content = files.get(name) or files[f"{name}.bin"]
    with translate_read_errors(path, TypeError):
        if name in files:
            batch = dataset_files.unpickle_arrays(content)
            pixels = np.asarray(batch["data"], np.uint8)
            labels = np.asarray(batch[release.label_key])
        else:
            records = np.frombuffer(content, np.uint8).reshape(-1, release.label_bytes + _IMAGE_BYTES)
            pixels = records[:, release.label_bytes :]
            labels = records[:, release.label_bytes - 1]
        if not 0 <= labels.min() <= labels.max() < release.num_classes:
            raise ValueError(f"{name} has labels outside 0 to {release.num_classes - 1}")
        return pixels.reshape(len(labels), 3, 32, 32).transpose(0, 2, 3, 1), labels


def _parse_split(release: _CifarRelease, files: _Files, *batch_names: str) -> Split:
    images, labels = zip(*(_parse_batch(release, files, name) for name in batch_names), strict=True)
    return make_array_split(np.ascontiguousarray(np.concatenate(images)), np.concatenate(labels))


def _parse_class_names(release: _CifarRelease, files: _Files) -> tuple[str, ...]:
    pickle_name, key = release.names_pickle
    is_text = release.names_text_file in files
    if not is_text and pickle_name not in files:
        return tuple(map(str, range(release.num_classes)))
    path, content = files[release.names_text_file if is_text else pickle_name]
    with translate_read_errors(path, TypeError):
        names = content.decode().split() if is_text else dataset_files.unpickle_arrays(content)[key]
        if len(names) != release.num_classes:
            raise ValueError(f"expected {release.num_classes} class names, got {len(names)}")
    return tuple(names)


def read_cifar(release: _CifarRelease, data: ConfigDict) -> Dataset:
    files = _read_files(release, _locate_release(release, data.path))
    class_names = _parse_class_names(release, files)
    train = _parse_split(release, files, *release.train_files)
    test = _parse_split(release, files, release.test_file)
    return Dataset(train, {"test": test}, class_names, train.labels, 0.0, release.asymmetric_targets)


def read_human_labels(path: Path, key: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the human and the true labels from a `.pt` file, which is a zip archive of pickled NumPy arrays."""
    with translate_read_errors(path, TypeError), zipfile.ZipFile(path) as archive:
        (member,) = (info for info in archive.infolist() if info.filename.endswith("/data.pkl"))
        dataset_files.check_size(path, member.file_size)
        labels = dataset_files.unpickle_arrays(archive.read(member))
        given_labels, true_labels = np.array([labels[key], labels["clean_label"]], np.int32)
        if not 0 <= given_labels.min() <= given_labels.max() <= true_labels.max():
            raise ValueError(f"{key} has labels outside 0 to {true_labels.max()}")
        return given_labels, true_labels


def read_cifar_n(release: _CifarRelease, data: ConfigDict) -> Dataset:
    name = f"CIFAR-{release.num_classes}_human.pt"
    label_sets = _LABEL_SETS[release.num_classes]
    label_set = data.label_set or next(iter(label_sets))
    if label_set not in label_sets:
        raise make_unknown_name_error("data.label_set", label_set, label_sets)
    if data.path:
        location = dataset_files.require_path(data.path)
        path = dataset_files.require_file(location if location.is_dir() else location.parent, name)
    else:
        path = dataset_files.download_file(f"{_LABELS_URL}/{name}", _LABELS_SHA256[release.num_classes], "cifar-n")
    key, noise_rate = label_sets[label_set]
    given_labels, true_labels = read_human_labels(path, key)
    dataset = read_cifar(release, data)
    if not np.array_equal(true_labels, dataset.train.labels):
        raise UserError(
            f"clean_label in {path} does not match the CIFAR labels, so the two are in different "
            f"orders (TFDS shuffles both). Use the original CIFAR files with the original {name}."
        )
    return dataclasses.replace(dataset, train=dataset.train._replace(labels=given_labels), noise_rate=noise_rate)
