"""Downloads public data and writes a benchmark's input files.

CIFAR-10N and CIFAR-100N (Wei et al. 2022) are licensed CC BY-NC 4.0. Embedding needs facebook/dinov2-small.
"""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
from ml_collections import ConfigDict
from PIL import Image
from sklearn.datasets import fetch_openml

import ec_jax
from benchmarks import audit_tables, audit_verified, feature_files, workloads
from ec_jax import runtime
from ec_jax.data import readers
from ec_jax.data.dataset import Dataset, Split
from ec_jax.runtime.process import get_cache_directory

# A commit hash in the URL fixes the content of the files.
_GITHUB = "https://raw.githubusercontent.com"
_BANKING77 = f"{_GITHUB}/PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data"
_LABEL_ERRORS = f"{_GITHUB}/cleanlab/label-errors/6d5d6b31a13216290afc40e5c6319399c4d15c06"
_TORCHMETA = f"{_GITHUB}/tristandeleu/pytorch-meta/ac3c48e5889645a2d05dd9a13b35aa2d986c0bec/torchmeta"
_XLA = f"{_GITHUB}/openxla/xla/0774019d97e77dc433ce97604295f6fc0f5b3b65/xla"

_OPENML_TABLES = {
    "adult": (1590, "default-target"),
    "diamonds": (42225, "cut"),
    "mammography": (310, "default-target"),
    "penguins": (42585, "species"),
    "phoneme": (1489, "default-target"),
    "segment": (36, "default-target"),
    "soybean": (42, "default-target"),
}
"""The `data_id` and `target_column` of every table."""
_HELD_OUT_TABLES = {
    "banana": 1460, "credit_a": 29, "dermatology": 35, "kr_vs_kp": 3, "magic": 1120, "mushroom": 24, "nursery": 26,
    "optdigits": 28, "satimage": 182, "sick": 38, "vowel": 307, "wdbc": 1510,
}  # fmt: skip
"""The OpenML `data_id` of every table that no default was chosen on."""
_MAX_TABLE_ROWS = 10_000
_CIFAR100_FEATURE_ROWS = 20_000


def _download_file(base_url: str, name: str, directory: Path) -> Path:
    """Downloads `base_url/name` to `directory/name`, unless that file exists."""
    path = directory / name
    return Path(pooch.retrieve(f"{base_url}/{name}", None, path.name, path.parent))


def _read_dataset(name: str, source: str, label_set: str = "") -> Dataset:
    return readers.read_dataset(ConfigDict({"name": name, "path": source, "label_set": label_set}))


def _get_images(split: Split) -> np.ndarray:
    return split.inputs[np.arange(len(split.labels))]


def _embed_images(images: np.ndarray) -> np.ndarray:
    return ec_jax.embed(images, model="facebook/dinov2-small", image_size=98)


def _write_packed_jpegs(path: Path, split: Split, quality: int) -> None:
    """Writes the images as RGB JPEGs of 32 x 32 pixels, for `workloads.read_packed_jpegs`, and the `labels`."""
    images = (Image.fromarray(pixels.squeeze()).resize((32, 32)) for pixels in _get_images(split))
    jpegs = [workloads.encode_jpeg(image, quality) for image in images]
    offsets = np.cumsum([0, *map(len, jpegs)])
    np.savez(path, data=np.frombuffer(b"".join(jpegs), np.uint8), offsets=offsets, labels=split.labels)


def _make_cifar10_label_sets(true_labels: np.ndarray, source: str) -> feature_files.LabelSets:
    human = {f"human_{name}": _read_dataset("cifar10n", source, name).train.labels for name in ("aggregate", "worst")}
    synthetic = feature_files.make_noisy_sets(true_labels, symmetric=(40, 80), pairflip=(40,))
    return {"true": true_labels} | human | synthetic


def prepare_cifar10(output_directory: Path, source: str) -> None:
    """cifar10_{train,test}_jpeg.npz and cifar10_labels.npz, for `safety`, `gpu`, `fit` and `data_problems`."""
    dataset = _read_dataset("cifar10", source)
    label_sets = _make_cifar10_label_sets(dataset.train.labels, source)
    np.savez(output_directory / "cifar10_labels.npz", allow_pickle=False, **label_sets)
    for name, split in ("train", dataset.train), ("test", dataset.tests["test"]):
        _write_packed_jpegs(output_directory / f"cifar10_{name}_jpeg.npz", split, quality=75)


def prepare_cifar10_features(output_directory: Path, source: str) -> None:
    """cifar10_features.npz, for `audit`, `fit`, `false_selection`, `path`, `few_shot` and `data_problems --rows`."""
    train = _read_dataset("cifar10", source).train
    label_sets = _make_cifar10_label_sets(train.labels, source)
    features = _embed_images(_get_images(train))
    np.savez(output_directory / "cifar10_features.npz", allow_pickle=False, features=features, **label_sets)


def prepare_cifar100(output_directory: Path, source: str) -> None:
    """cifar100.npz, for `safety`."""
    dataset = _read_dataset("cifar100", source)
    arrays: dict[str, np.ndarray] = {}
    for prefix, split in ("", dataset.train), ("test_", dataset.tests["test"]):
        arrays |= {f"{prefix}images": _get_images(split), f"{prefix}labels": split.labels}
    np.savez(output_directory / "cifar100.npz", allow_pickle=False, **arrays)


def prepare_cifar100_features(output_directory: Path, source: str) -> None:
    """cifar100_features.npz, of the first 20,000 training images, for `audit`."""
    dataset = _read_dataset("cifar100n", source)
    assert dataset.true_labels is not None
    label_sets = {"true": dataset.true_labels, "human_fine": dataset.train.labels}
    label_sets |= feature_files.make_noisy_sets(dataset.true_labels, symmetric=(10, 40), pairflip=(20,))
    arrays = {name: labels[:_CIFAR100_FEATURE_ROWS] for name, labels in label_sets.items()}
    arrays["features"] = _embed_images(_get_images(dataset.train)[:_CIFAR100_FEATURE_ROWS])
    np.savez(output_directory / "cifar100_features.npz", allow_pickle=False, **arrays)


def prepare_cifar100_balanced(output_directory: Path, source: str) -> None:
    """cifar100_balanced.npz, with features of 100 images per class, to which `false_selection` adds its own noise."""
    train = _read_dataset("cifar100", source).train
    indices = np.flatnonzero(pd.Series(train.labels).groupby(train.labels).cumcount() < 100)
    features = _embed_images(_get_images(train)[indices])
    np.savez(output_directory / "cifar100_balanced.npz", features=features, true=train.labels[indices])


def prepare_cifar_fs(output_directory: Path, source: str) -> None:
    """cifar_fs_features.npz, of the 20 novel classes (Bertinetto et al. 2019), for `ec-jax study conditions`."""
    path = _download_file(f"{_TORCHMETA}/datasets/assets/cifar100", "cifar-fs/test.json", get_cache_directory("data"))
    dataset = _read_dataset("cifar100", source)
    novel_classes = [dataset.class_names.index(name) for _superclass, name in json.loads(path.read_text())]
    splits = dataset.train, dataset.tests["test"]
    labels = np.concatenate([split.labels for split in splits])
    is_novel = np.isin(labels, novel_classes)
    features = _embed_images(np.concatenate([_get_images(split) for split in splits])[is_novel])
    np.savez(output_directory / "cifar_fs_features.npz", features=features, labels=labels[is_novel])


def prepare_fashion_mnist(output_directory: Path, source: str) -> None:
    """fashion_mnist_jpeg.npz, for `data_problems`."""
    train = _read_dataset("fashion_mnist", source).train
    _write_packed_jpegs(output_directory / "fashion_mnist_jpeg.npz", train, quality=90)


def _write_table(directory: Path, name: str, frame: pd.DataFrame, target: pd.Series) -> None:
    """Writes a random sample of the rows, and their published labels and label sets with injected errors."""
    indices = np.random.default_rng(0).permutation(len(frame))[:_MAX_TABLE_ROWS]
    classes, published = np.unique(target.to_numpy(str)[indices], return_inverse=True)
    label_sets = {"published": published} | audit_tables.inject_errors(published)
    labels = pd.DataFrame({column: classes[codes] for column, codes in label_sets.items()})
    directory.mkdir(exist_ok=True)
    frame.iloc[indices].to_csv(directory / f"{name}.csv.gz", index=False)
    labels.to_csv(directory / f"{name}.labels.csv.gz", index=False)


def prepare_tables(output_directory: Path, source: str) -> None:
    """tables/, from OpenML and banking77 (Casanueva et al. 2020), for `audit --tables` and `fit --tables`."""
    cache = get_cache_directory("data")
    for name, (data_id, target_column) in _OPENML_TABLES.items():
        table = fetch_openml(data_id=data_id, target_column=target_column, as_frame=True, data_home=cache)
        _write_table(output_directory / "tables", name, table.data, table.target)
    queries = pd.read_csv(_download_file(_BANKING77, "train.csv", cache / "banking77"))
    _write_table(output_directory / "tables", "banking77", queries[["text"]], queries["category"])


def prepare_held_out_tables(output_directory: Path, source: str) -> None:
    """held-out-tables/, from OpenML, for `audit --tables`."""
    for name, data_id in _HELD_OUT_TABLES.items():
        table = fetch_openml(data_id=data_id, as_frame=True, data_home=get_cache_directory("data"))
        _write_table(output_directory / "held-out-tables", name, table.data, table.target)


def prepare_label_errors(output_directory: Path, source: str) -> None:
    """label-errors/, from cleanlab/label-errors (Northcutt et al. 2021), for `audit --verified`."""
    for test_set in audit_verified.TEST_SETS:
        for name in audit_verified.list_files(test_set):
            _download_file(_LABEL_ERRORS, name, output_directory / "label-errors")


def prepare_h100(output_directory: Path, source: str) -> None:
    """h100_sxm.txtpb, XLA's description of an NVIDIA H100, for `unattached`."""
    _download_file(f"{_XLA}/backends/gpu/target_config/specs", "h100_sxm.txtpb", output_directory)


INPUTS: dict[str, Callable[[Path, str], None]] = {
    "cifar10": prepare_cifar10,
    "cifar10-features": prepare_cifar10_features,
    "cifar100": prepare_cifar100,
    "cifar100-features": prepare_cifar100_features,
    "cifar100-balanced": prepare_cifar100_balanced,
    "cifar-fs": prepare_cifar_fs,
    "fashion-mnist": prepare_fashion_mnist,
    "tables": prepare_tables,
    "held-out-tables": prepare_held_out_tables,
    "label-errors": prepare_label_errors,
    "h100": prepare_h100,
}


def main(argv: Sequence[str] | None = None) -> None:
    epilog = "\n".join(f"{name:18} {function.__doc__}" for name, function in INPUTS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="+", choices=INPUTS, metavar="NAME", help="one of the inputs listed below")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the output directory")
    parser.add_argument(
        "--source", default="", metavar="DIR", help="the original CIFAR or Fashion-MNIST files; default: download them"
    )
    args = parser.parse_args(argv)
    runtime.configure()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.names:
        try:
            INPUTS[name](args.out, args.source)
        except (ec_jax.UserError, OSError) as error:
            message = str(error).replace("--config.data.path", "--source").replace("data.path", "--source")
            sys.exit(f"Could not prepare {name}: {message}")
        print(f"In {args.out}: {INPUTS[name].__doc__}")
