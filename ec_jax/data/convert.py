"""Converts image files to ArrayRecord shards with TFDS metadata."""

import functools
import itertools
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ec_jax.data.dataset import Dataset, Split
from ec_jax.data.images import workers
from ec_jax.data.images.collection import EncodedImages
from ec_jax.data.readers.tfds import import_tfds
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import PathLike, translate_write_errors
from ec_jax.runtime.progress import create_progress_bar

_VERSION = "1.0.0"
_EXAMPLES_PER_SHARD = 4096
_EXAMPLES_PER_WRITE = 512
_MAX_TASK_SIZE = 16


def resolve_output_directory(data_dir: PathLike, name: str) -> Path:
    """Returns the directory for `convert_dataset`, and checks that it does not exist."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise UserError(f"--name must have only lower-case letters, digits and underscores, got {name!r}.")
    if "://" in str(data_dir):
        raise UserError(f"--out must be a local directory, got {data_dir}. Convert locally, then copy the result.")
    import_tfds()  # Fail early if TFDS is not installed.
    directory = Path(data_dir).expanduser().absolute() / name / _VERSION
    if directory.exists():
        raise UserError(f"{directory} exists already. Remove it, or choose another --out or --name.")
    return directory


def _generate_examples(split: Split, max_side: int) -> Iterator[dict[str, object]]:
    images = split.inputs
    assert isinstance(images, EncodedImages)
    with workers.acquire_pool(images.workers, len(images) if max_side else 0) as pool:
        size = min(pool.choose_task_size(len(images)), _MAX_TASK_SIZE)
        subsets = map(images.extract_rows, np.split(np.arange(len(images)), range(size, len(images), size)))
        blocks = pool.run_in_order(functools.partial(subset.read_downscaled, max_side) for subset in subsets)
        for content, label, name in zip(itertools.chain.from_iterable(blocks), split.labels, split.ids, strict=True):
            yield {"image": content, "label": int(label), "file_name": str(name).encode(errors="surrogateescape")}


def _write_shards(splits: dict[str, Split], class_names: tuple[str, ...], name: str, path: Path, max_side: int) -> None:
    tfds = import_tfds()
    label = tfds.features.ClassLabel(names=class_names)
    features = {"image": tfds.features.Image(), "label": label, "file_name": tfds.features.Text()}
    info = tfds.core.DatasetInfo(
        builder=tfds.core.DatasetIdentity(name, tfds.core.Version(_VERSION), str(path), __name__),
        features=tfds.features.FeaturesDict(features),
        supervised_keys=("image", "label"),
    )
    writer = tfds.core.SequentialWriter(info, _EXAMPLES_PER_SHARD, file_format="array_record")
    try:
        writer.initialize_splits(list(splits))
        for key, split in splits.items():
            bar = iter(create_progress_bar(key, _generate_examples(split, max_side), total=len(split.labels), delay=3))
            while block := list(itertools.islice(bar, _EXAMPLES_PER_WRITE)):
                writer.add_examples({key: block})
        writer.close_all()
    except RuntimeError as error:  # ArrayRecord reports a full disk as a RuntimeError.
        raise OSError(str(error)) from error


def convert_dataset(dataset: Dataset, directory: Path, max_side: int = 0) -> None:
    """Writes all splits to `directory` atomically. Only images with a side over `max_side` pixels are re-encoded."""
    splits = {"train": dataset.train} | dataset.tests
    if not all(isinstance(split.inputs, EncodedImages) for split in splits.values()):
        raise UserError("This data set is held in memory, so ArrayRecord would not make it faster.")
    with translate_write_errors(directory):
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent, prefix="incomplete.") as temporary:
            staging = Path(temporary, _VERSION)
            staging.mkdir()
            _write_shards(splits, dataset.class_names, directory.parent.name, staging, max_side)
            staging.rename(directory)
