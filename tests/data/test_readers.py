"""Readers of image files, on small copies of each layout."""

import json
import shutil
import sys
import tarfile

import numpy as np
import pytest
import scipy.io

from ec_jax import cli, config
from ec_jax.data import readers
from ec_jax.data.readers import file_list
from ec_jax.runtime.errors import UserError
from tests import photos


def load_dataset(name, path, **settings):
    data_config = config.base().data
    data_config.update(name=name, path=str(path), **settings)
    return readers.read_dataset(data_config)


def get_labels_by_id(dataset, split="train"):
    examples = dataset.train if split == "train" else dataset.tests[split]
    return {
        name: dataset.class_names[k] if k >= 0 else None for name, k in zip(examples.ids, examples.labels, strict=True)
    }


def summarize_splits(dataset):
    splits = {"train": dataset.train} | dataset.tests
    return {
        name: (get_labels_by_id(dataset, name), split.inputs.fingerprint.tolist()) for name, split in splits.items()
    }


def test_image_folder_labels_images_by_top_level_directory(tmp_path):
    for name in "10/a.JPG", "2/deep/b.png", "train/c.jpeg":
        photos.write_image(tmp_path / name)
    (tmp_path / "2/loop").symlink_to(tmp_path / "2")
    dataset = load_dataset("image_folder", tmp_path)
    assert get_labels_by_id(dataset) == {"10/a.JPG": "10", "2/deep/b.png": "2", "train/c.jpeg": "train"}
    assert dataset.tests == {}


def test_image_folder_handles_splits_with_different_classes(tmp_path):
    for name in "Train/cat/1.jpg", "Train/dog/1.jpg", "TEST/dog/2.jpg", "TEST/ant/3.jpg", "val/4.jpg":
        photos.write_image(tmp_path / name)
    dataset = load_dataset("image_folder", tmp_path)
    assert (dataset.class_names, get_labels_by_id(dataset, "test")) == (
        ("cat", "dog"),
        {"ant/3.jpg": None, "dog/2.jpg": "dog"},
    )
    assert "not evaluated" in dataset.warnings[0]
    with pytest.raises(UserError, match="no class "):
        load_dataset("image_folder", tmp_path / "val")


@pytest.mark.parametrize(
    "text",
    [
        "a/1.jpg big cat\na/my 2.PNG 7\n",
        "path,label\na/1.jpg,big cat\na/my 2.PNG,7.0",
        '\ufeffMy photos\r\n\r\nLabel;File;Size\r\nbig cat;a\\1.jpg;1,5\r\n;;\r\n7;"./a/my 2.PNG";2\r\n',
        "a/1.jpg\tbig cat\t\n\na/my 2.PNG\t7\t\na/1.jpg\tbig cat\n",
        '"a/1.jpg", "big cat"\n"a/my 2.PNG", "7"\n',
    ],
)
def test_read_pairs_accepts_common_list_formats(tmp_path, text):
    (tmp_path / "list").write_bytes(text.encode())
    assert file_list.read_pairs(tmp_path / "list") == {"a/1.jpg": "big cat", "a/my 2.PNG": "7"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.jpg,cat\n,dog\n", "no image path in rows 2"),
        ("1.jpg,cat\n2.jpg,dog,big\n", "more cells than headings in rows 2"),
        ("1.jpg,cat\n1.jpg,dog\n", "both 'cat' and 'dog'"),
        ("1.jpg,cat,3\n", "column `label`"),
        ("1.jpg,cat\n2.jpg,Cat\n", "letter case"),
        ("1.jpg,caf\xe9\n", "UTF-8"),
        ("nothing\n", "lists no images"),
        ("1.jpg,cat\n2.jpg,dog\n", "2 of the 2 images .*No such file"),
    ],
)
def test_file_list_rejects_invalid_lists(tmp_path, text, message):
    (tmp_path / "train.csv").write_bytes(text.encode("latin1"))
    with pytest.raises(UserError, match=message):
        load_dataset("file_list", tmp_path)


def test_file_list_finds_train_and_test_lists_in_a_directory(tmp_path):
    photos.make_class_directories(tmp_path, images_per_class=2)
    (tmp_path / "train.txt").write_text("red/red_00.jpg 10\nblue/blue_00.jpg 9\n")
    (tmp_path / "Test.csv").write_text("red/red_01.jpg,10\n")
    dataset = load_dataset("file_list", tmp_path)
    assert (dataset.class_names, get_labels_by_id(dataset, "test")) == (("9", "10"), {"red/red_01.jpg": "10"})
    assert load_dataset("file_list", tmp_path / "train.txt").tests == {}


WORDNET = ["n01", "n02", "n03"]
VALIDATION = {f"ILSVRC2012_val_0000000{i}.JPEG": name for i, name in [(1, "n03"), (2, "n01"), (4, "n02")]}


def write_imagenet(root):
    """Writes ImageNet with a devkit and without validation class directories. Validation image 3 is missing."""
    for k, name in enumerate(WORDNET):
        for i in 9, 10:
            photos.write_image(
                root / f"train/{name}/{name}_{i}.JPEG", photos.encode_image(photos.make_image(seed=(k, i)))
            )
    photos.write_image(root / "train/n01/n01_png.JPEG", photos.encode_image(photos.make_image(), "PNG"))
    for i, name in enumerate(VALIDATION):
        photos.write_image(root / "val" / name, photos.encode_image(photos.make_image(seed=i)))
    devkit = photos.write_image(
        root / "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt", b"1\n2\n2\n3\n"
    ).parent
    synsets = np.array([(1, "n03"), (2, "n01"), (3, "n02")], [("ILSVRC2012_ID", object), ("WNID", object)])
    scipy.io.savemat(devkit / "meta.mat", {"synsets": synsets[:, None]})
    return root


def write_tar(path, files, mode="w"):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for file in files:
            archive.add(file, file.name)
    return path


@photos.needs_tfds
def test_imagenet_reader_gives_the_same_data_for_every_format(tmp_path, capsys):
    unpacked = write_imagenet(tmp_path / "folders")
    archives = tmp_path / "archives"
    kaggle = tmp_path / "kaggle"
    expected = load_dataset("imagenet", unpacked)
    assert (get_labels_by_id(expected, "validation"), get_labels_by_id(expected)["n02_10.JPEG"]) == (VALIDATION, "n02")

    class_archives = [
        write_tar(tmp_path / f"{name}.tar", (unpacked / "train" / name).iterdir()) for name in reversed(WORDNET)
    ]
    write_tar(archives / "ILSVRC2012_img_train.tar", class_archives)
    write_tar(archives / "ILSVRC2012_img_val.tar", (unpacked / "val").iterdir())
    with pytest.raises(UserError, match="devkit"):
        load_dataset("imagenet", archives)
    write_tar(archives / "ILSVRC2012_devkit_t12.tar.gz", [unpacked / "ILSVRC2012_devkit_t12"], "w:gz")
    shutil.copytree(unpacked, kaggle / "ILSVRC/Data/CLS-LOC")
    lines = [f"{name[:-5]},{label} 1 2 3 4 " for name, label in VALIDATION.items()]
    (kaggle / "LOC_val_solution.csv").write_text("\n".join(["ImageId,PredictionString", *lines]))
    convert = ["convert", str(archives), "--layout=imagenet", f"--out={tmp_path}/tfds"]
    assert (cli.main(convert), cli.main(convert)) == (0, 1)
    assert "exists already" in capsys.readouterr().err
    for path in (
        archives,
        kaggle,
        tmp_path / "tfds",
        tmp_path / "tfds/imagenet2012",
        tmp_path / "tfds/imagenet2012/1.0.0",
    ):
        assert summarize_splits(load_dataset("imagenet", path)) == summarize_splits(expected)

    packed = archives / "ILSVRC2012_img_train.tar"
    packed.write_bytes(packed.read_bytes()[:13_000])
    with pytest.raises(UserError, match=r"img_train\.tar is damaged"):
        load_dataset("imagenet", archives)


@photos.needs_tfds
def test_convert_output_is_readable_by_tfds_without_tensorflow(tmp_path):
    source = photos.make_class_directories(tmp_path / "source")
    assert cli.main(["convert", str(source), f"--out={tmp_path}", "--name=colours"]) == 0
    import tensorflow_datasets as tfds

    last_example = tfds.builder_from_directory(tmp_path / "colours/1.0.0").as_data_source("train")[11]
    assert load_dataset("colours", tmp_path).train.ids[11] == last_example["file_name"].decode() == "red/red_03.jpg"
    assert (last_example["label"], last_example["image"].shape) == (2, (30, 40, 3))
    assert "tensorflow" not in sys.modules


@photos.needs_tfds
def test_tfds_reader_loads_a_prepared_set_and_reports_damage(tmp_path):
    import tensorflow_datasets as tfds

    class Shades(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("2.10.0")

        def _info(self):
            features = {"photo": tfds.features.Image(), "kind": tfds.features.ClassLabel(names=list(photos.COLOURS))}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {name: self._generate_examples(name) for name in ("train", "validation", "test")}

        def _generate_examples(self, split):
            for i, (name, colour) in enumerate(list(photos.COLOURS.items()) * 3):
                content = b"broken" if (split, i) == ("train", 4) else photos.encode_image(photos.make_image(colour))
                yield i, {"photo": content, "kind": -1 if split == "test" else name}

    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    Shades(data_dir=tmp_path, file_format="array_record").download_and_prepare(download_config=offline)
    photos.write_image(tmp_path / "shades/2.9.0/dataset_info.json", b"older")
    dataset = load_dataset("tfds:shades", tmp_path)
    ((location, _),) = dataset.unreadable
    assert sorted([*dataset.train.ids, int(location.split()[1])]) == list(range(9))
    assert list(dataset.tests) == ["validation"]
    np.testing.assert_array_equal(2 - dataset.train.inputs[np.arange(8)].mean((1, 2)).argmax(1), dataset.train.labels)

    with pytest.raises(UserError, match="no prepared TFDS data set 'food101'"):
        load_dataset("tfds:food101", tmp_path)
    shard = next(tmp_path.glob("shades/2.10.0/*train.array_record*"))
    shard.write_bytes(shard.read_bytes()[:1000])
    with pytest.raises(UserError, match=r"shard .* is damaged"):
        load_dataset("shades", tmp_path)
    shard.unlink()
    with pytest.raises(UserError, match=r"shard .* is missing"):
        load_dataset("shades", tmp_path)
    info = tmp_path / "shades/2.10.0/dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fileFormat": "tfrecord"}))
    with pytest.raises(UserError, match="not stored as ArrayRecord"):
        load_dataset("shades", tmp_path)


def test_webvision_reader_joins_imagenet_on_wordnet_ids(tmp_path):
    synsets = ["n02", "n01", *(f"n9{k}" for k in range(48)), "n03"]
    photos.write_image(tmp_path / "info/synsets.txt", "".join(f"{name} a name, another\n" for name in synsets).encode())
    lists = {
        "train_filelist_google.txt": ("", {"google/q0001/a.jpg": 1, "google/q0002/b.jpg": 1, "google/q0003/c.jpg": 0}),
        "val_filelist.txt": ("val_images_256", {"val000001.jpg": 0}),
    }
    for list_name, (directory, pairs) in lists.items():
        lines = [f"{name} {label}\n" for name, label in (pairs | {"absent.jpg": 50}).items()]
        (tmp_path / "info" / list_name).write_text("".join(lines))
        for name in pairs:
            photos.write_image(tmp_path / directory / name)
    assert "imagenet_path" in load_dataset("webvision", tmp_path).warnings[0]
    dataset = load_dataset("webvision", tmp_path, imagenet_path=str(write_imagenet(tmp_path / "elsewhere")))
    assert (dataset.train.labels.tolist(), len(dataset.class_names), dataset.unreadable) == ([1, 1, 0], 50, [])
    assert get_labels_by_id(dataset, "webvision") == {"val000001.jpg": "n02"}
    assert get_labels_by_id(dataset, "ilsvrc12") == {
        name: label for name, label in VALIDATION.items() if label != "n03"
    }
    photos.write_image(tmp_path / "imagenet/val/1/x.JPEG")
    assert get_labels_by_id(load_dataset("webvision", tmp_path), "ilsvrc12") == {"x.JPEG": "n01"}


@pytest.mark.parametrize(("annotations", "images"), [("", "images"), ("annotations", "")])
def test_clothing1m_reader_uses_noisy_train_and_clean_test_labels(tmp_path, annotations, images):
    lists = {
        "noisy_label_kv": "images/0/a.jpg 0\nimages/0/b.jpg 13\nimages/0/c.jpg 1",
        "clean_label_kv": "images/0/b.jpg 12\nimages/0/c.jpg 2",
        "noisy_train_key_list": "images/0/b.jpg\nimages/0/a.jpg",
        "clean_test_key_list": "images/0/c.jpg",
        "clean_val_key_list": "images/0/b.jpg",
    }
    for name, text in lists.items():
        photos.write_image(tmp_path / annotations / f"{name}.txt", text.encode())
    for name in "abc":
        photos.write_image(tmp_path / images / f"0/{name}.jpg")
    dataset = load_dataset("clothing1m", tmp_path)
    assert get_labels_by_id(dataset) == {"images/0/a.jpg": "T-shirt", "images/0/b.jpg": "Underwear"}
    assert get_labels_by_id(dataset, "test") == {"images/0/c.jpg": "Knitwear"}


def test_animal10n_reader_loads_both_releases(tmp_path):
    for name in "training/9_img_2.jpg", "training/1_img_1.jpg", "testing/0_img_3.jpg":
        photos.write_image(tmp_path / "Images" / name)
    assert get_labels_by_id(load_dataset("animal10n", tmp_path / "Images")) == {
        "1_img_1.jpg": "lynx",
        "9_img_2.jpg": "guinea pig",
    }
    pixels = np.asarray(photos.make_image(size=(64, 64)))
    for name in "data_batch_1.bin", "test_batch.bin":
        photos.write_image(
            tmp_path / "binary" / name, bytes([0, 0, 1, 2, 0, 0, 0, 3]) + pixels.transpose(2, 0, 1).tobytes()
        )
    dataset = load_dataset("animal10n", tmp_path / "binary")
    assert get_labels_by_id(dataset) == {258: "coyote"}
    np.testing.assert_array_equal(dataset.train.inputs[0], pixels)
