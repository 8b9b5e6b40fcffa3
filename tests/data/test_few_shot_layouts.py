"""The directory layouts of the published few-shot data sets."""

import pickle

import numpy as np
import pytest

from ec_jax import config
from ec_jax.data import readers
from tests import photos


def write_release(root, kind):
    """Writes a data set in the layout `kind`, with the base classes c0 and c2 and the novel class c3."""
    splits = {"train": ["c0", "c2"], "test": ["c3"]}
    pixels = np.asarray(photos.make_image(size=(8, 8)))
    if kind in ("cub", "cifar_fs", "csv"):
        for k in range(4):
            photos.write_image(root / ("data" if kind == "cifar_fs" else "images") / f"c{k}/1.jpg")
    for split, names in splits.items():
        if kind == "cifar_fs":
            photos.write_image(root / f"splits/bertinetto/{split}.txt", "\n".join(names).encode())
        elif kind == "csv":
            (root / f"{split}.csv").write_text("filename,label\n" + "".join(f"{name}/1.jpg,{name}\n" for name in names))
        elif kind == "gidaris":
            suffix = "train_phase_train" if split == "train" else split
            content = {"data": np.stack([pixels] * len(names)), "labels": names}
            (root / f"miniImageNet_category_split_{suffix}.pickle").write_bytes(pickle.dumps(content, 2))
        elif kind == "ren":
            content = {
                "image_data": np.stack([pixels] * len(names)),
                "class_dict": {n: [np.int64(i)] for i, n in enumerate(names)},
            }
            (root / f"mini-imagenet-cache-{split}.pkl").write_bytes(pickle.dumps(content, 2))
        elif kind == "tiered":
            image = np.frombuffer(photos.encode_image(photos.make_image(), "PNG"), np.uint8)[:, None]
            (root / f"{split}_images_png.pkl").write_bytes(pickle.dumps([image] * len(names), 2))
            labels = {"label_specific": np.arange(len(names)), "label_specific_str": names}
            (root / f"{split}_labels.pkl").write_bytes(pickle.dumps(labels, 2))


@pytest.mark.parametrize("kind", ["cub", "cifar_fs", "csv", "gidaris", "ren", "tiered"])
def test_few_shot_reader_returns_base_and_novel_classes(tmp_path, kind):
    write_release(tmp_path, kind)
    data_config = config.base().data
    data_config.update(name="few_shot", path=str(tmp_path))
    dataset = readers.read_dataset(data_config)
    assert dataset.class_names == ("c0", "c2")
    assert dataset.train.labels.tolist() == [0, 1]
    assert dataset.novel.labels.tolist() == [0]
