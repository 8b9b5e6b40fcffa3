import os
import pickle
import tarfile
import zipfile

import numpy as np
import pytest

from ec_jax.data.readers import cifar
from ec_jax.runtime.errors import UserError
from tests.data.helpers import IMAGES, LABELS, read_dataset


def write_cifar(directory, num_classes, binary):
    directory.mkdir(parents=True)
    if num_classes == 10:
        files = {f"data_batch_{i + 1}": slice(4 * i, 4 * i + 4) for i in range(5)} | {"test_batch": slice(20, 24)}
    else:
        files = {"train": slice(20), "test": slice(20, 24)}
    for name, rows in files.items():
        pixels = np.moveaxis(IMAGES[rows], 3, 1).reshape(-1, 3072)
        labels = LABELS[rows]
        if binary:
            coarse_labels = [labels * 0] if num_classes == 100 else []
            records = np.column_stack([*coarse_labels, labels, pixels]).astype(np.uint8)
            (directory / f"{name}.bin").write_bytes(records.tobytes())
        else:
            content = {"data": pixels, "labels" if num_classes == 10 else "fine_labels": labels.tolist()}
            (directory / name).write_bytes(pickle.dumps(content, 2))
    class_names = [f"class{k}" for k in range(num_classes)]
    if binary:
        name = "batches.meta.txt" if num_classes == 10 else "fine_label_names.txt"
        (directory / name).write_text("\n".join(class_names) + "\n\n")
    else:
        key = "label_names" if num_classes == 10 else "fine_label_names"
        (directory / ("batches.meta" if num_classes == 10 else "meta")).write_bytes(pickle.dumps({key: class_names}, 2))
    return directory


@pytest.mark.parametrize("num_classes", [10, 100])
@pytest.mark.parametrize("binary", [True, False])
def test_cifar_reader_accepts_archives_and_directories(tmp_path, num_classes, binary):
    directory = write_cifar(tmp_path / "extracted" / "batches", num_classes, binary)
    (tmp_path / "archived").mkdir()
    archive_path = tmp_path / "archived" / f"cifar-{num_classes}-{'binary' if binary else 'python'}.tar.gz"
    with tarfile.open(archive_path, "w:gz") as archive:
        archive.add(directory, "batches")
    for path in directory, directory.parent, archive_path, archive_path.parent:
        dataset = read_dataset(f"cifar{num_classes}", path)
        np.testing.assert_array_equal(dataset.train.inputs.array, IMAGES[:20])
        np.testing.assert_array_equal(dataset.tests["test"].labels, LABELS[20:])
        assert dataset.class_names[-1] == f"class{num_classes - 1}"


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "data_batch_3.* is damaged"),
        (lambda path: path.write_bytes(b""), "data_batch_3.* is empty"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "data_batch_3.* Git LFS"),
        (lambda path: path.unlink(), "data_batch_3 .*is missing"),
    ],
)
def test_cifar_reader_names_a_corrupt_file(tmp_path, binary, corrupt_file, message):
    directory = write_cifar(tmp_path / "batches", 10, binary)
    corrupt_file(next(directory.glob("data_batch_3*")))
    with pytest.raises(UserError, match=message):
        read_dataset("cifar10", directory)


def test_cifar_reader_executes_no_pickled_code(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    directory = write_cifar(tmp_path / "batches", 10, binary=False)
    for content in DirectoryCreator(), np.array([None]):
        (directory / "data_batch_1").write_bytes(pickle.dumps({"data": content}))
        with pytest.raises(UserError, match="not allowed"):
            read_dataset("cifar10", directory)
    assert not (tmp_path / "created").exists()


def test_cifar_n_reader_joins_labels_and_rejects_mismatches(tmp_path):
    def write_label_sets(true_labels):
        label_sets = {"clean_label": true_labels}
        label_sets |= {"worse_label": (true_labels + 1) % 10, "random_label2": (true_labels + 2) % 10}
        with zipfile.ZipFile(tmp_path / "CIFAR-10_human.pt", "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(label_sets, 2))

    write_cifar(tmp_path / "batches", 10, binary=True)
    write_label_sets(LABELS[:20])
    for label_set, shift, rate in ("", 1, 0.4021), ("random2", 2, 0.1812):
        dataset = read_dataset("cifar10n", tmp_path, label_set=label_set)
        np.testing.assert_array_equal(dataset.train.labels, (dataset.true_labels + shift) % 10)
        assert dataset.noise_rate == rate
    with pytest.raises(UserError, match="Did you mean 'worst'"):
        read_dataset("cifar10n", tmp_path, label_set="worse")
    write_label_sets(LABELS[:20][::-1])
    with pytest.raises(UserError, match="different orders"):
        read_dataset("cifar10n", tmp_path)
    with pytest.raises(UserError, match="damaged"):
        cifar.read_human_labels(tmp_path / "batches" / "test_batch.bin", "worse_label")
