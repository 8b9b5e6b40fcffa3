import gzip

import numpy as np
import pytest

from ec_jax.runtime.errors import UserError
from tests.data.helpers import IMAGES, LABELS, read_dataset


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_mnist_reader_parses_idx_files_and_names_invalid_ones(tmp_path, suffix):
    for prefix in "train", "t10k":
        for name, array in ("images-idx3", IMAGES[..., 0]), ("labels-idx1", LABELS.astype(np.uint8)):
            content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
            (tmp_path / f"{prefix}-{name}-ubyte{suffix}").write_bytes(gzip.compress(content) if suffix else content)
    for name in "mnist", "fashion_mnist":
        dataset = read_dataset(name, tmp_path)
        np.testing.assert_array_equal(dataset.train.inputs.array, IMAGES[..., :1])
        np.testing.assert_array_equal(dataset.tests["test"].labels, LABELS)
    path = tmp_path / f"t10k-images-idx3-ubyte{suffix}"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"t10k-images.* is damaged"):
        read_dataset("mnist", tmp_path)
    path.unlink()
    with pytest.raises(UserError, match="holds no t10k-images"):
        read_dataset("mnist", tmp_path)
