"""MNIST (LeCun et al.) and Fashion-MNIST (Xiao et al.) from idx files, and scikit-learn's small digits."""

import gzip
import math
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from ec_jax.data.dataset import Dataset, Split, make_array_split
from ec_jax.data.readers.dataset_files import check_size, download_file, require_file, require_path
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import translate_read_errors
from ec_jax.runtime.streams import create_rng

_DIGITS_FILE = "sklearn/datasets/data/digits.csv.gz"
_DIGITS = tuple("0123456789")
_DIGIT_ASYMMETRIC_TARGETS = {7: 1, 2: 7, 3: 8, 5: 6, 6: 5}
_CLOTHES = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
_CLOTHES_ASYMMETRIC_TARGETS = {9: 7, 7: 5, 2: 6, 3: 4, 4: 3}

_DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
_BASE_URLS = {
    "mnist": "https://storage.googleapis.com/cvdf-datasets/mnist",
    "fashion_mnist": "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
}
_CHECKSUMS = {
    "mnist": {
        "train-images-idx3-ubyte": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "train-labels-idx1-ubyte": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "t10k-images-idx3-ubyte": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "t10k-labels-idx1-ubyte": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    },
    "fashion_mnist": {
        "train-images-idx3-ubyte": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "train-labels-idx1-ubyte": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "t10k-images-idx3-ubyte": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "t10k-labels-idx1-ubyte": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    },
}


def _read_idx(path: Path, ndim: int) -> np.ndarray:
    with translate_read_errors(path), (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        if file.read(4) != bytes([0, 0, 8, ndim]):
            raise ValueError(f"expected an idx file of uint8 with ndim={ndim}")
        shape = np.frombuffer(file.read(4 * ndim), ">u4", ndim).tolist()
        check_size(path, math.prod(shape))
        return np.frombuffer(file.read(math.prod(shape) + 1), np.uint8).reshape(shape)


def _locate_file(dataset_name: str, path: str, name: str) -> Path:
    if path:
        return require_file(require_path(path), name, f"{name}.gz", name.replace("-idx", ".idx"))
    return download_file(f"{_BASE_URLS[dataset_name]}/{name}.gz", _CHECKSUMS[dataset_name][name], dataset_name)


def _read_split(dataset_name: str, path: str, prefix: str) -> Split:
    image_path = _locate_file(dataset_name, path, f"{prefix}-images-idx3-ubyte")
    label_path = _locate_file(dataset_name, path, f"{prefix}-labels-idx1-ubyte")
    images = _read_idx(image_path, 3)
    labels = _read_idx(label_path, 1)
    if len(images) != len(labels) or not len(labels) or labels.max() > 9:
        raise UserError(
            f"{label_path} must contain one label from 0 to 9 for each of the {len(images):,} images in "
            f"{image_path}. Download both again."
        )
    return make_array_split(images[..., None], labels)


def read_mnist(data: ConfigDict) -> Dataset:
    train, test = (_read_split("mnist", data.path, prefix) for prefix in ("train", "t10k"))
    return Dataset(train, {"test": test}, _DIGITS, train.labels, 0.0, _DIGIT_ASYMMETRIC_TARGETS)


def read_fashion_mnist(data: ConfigDict) -> Dataset:
    path = data.path or (str(_DEBIAN_FASHION_MNIST) if _DEBIAN_FASHION_MNIST.is_dir() else "")
    train, test = (_read_split("fashion_mnist", path, prefix) for prefix in ("train", "t10k"))
    return Dataset(train, {"test": test}, _CLOTHES, train.labels, 0.0, _CLOTHES_ASYMMETRIC_TARGETS)


def read_digits(data: ConfigDict) -> Dataset:
    """Reads 1,797 handwritten digits of 8 x 8 pixels (Alpaydin and Kaynak). A fixed 20% are the test split."""
    if data.path:
        raise UserError(f"data.path={data.path} is unused, as data.name=digits is built in. Set data.name too.")
    # This is the file that `load_digits` reads. Importing scikit-learn to call that would take a second.
    table = np.loadtxt(str(distribution("scikit-learn").locate_file(_DIGITS_FILE)), np.int64, delimiter=",")
    digits = make_array_split(np.round(table[:, :-1].reshape(-1, 8, 8, 1) * 255 / 16).astype(np.uint8), table[:, -1])
    test_rows, train_rows = np.split(create_rng(0, "digits").permutation(len(digits.labels)), [360])
    train = digits.select_rows(np.sort(train_rows))
    test = digits.select_rows(np.sort(test_rows))
    return Dataset(train, {"test": test}, _DIGITS, train.labels, 0.0, _DIGIT_ASYMMETRIC_TARGETS)
