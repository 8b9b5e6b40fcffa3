"""Image classification sets that TensorFlow Datasets has prepared as ArrayRecord, read without TensorFlow.

Only the files are read: nothing is downloaded, and no builder's code runs.
"""

import os
from typing import TYPE_CHECKING, Any

from etils import epath
from ml_collections import ConfigDict

from ec_jax.data.dataset import Dataset
from ec_jax.data.images import listings
from ec_jax.data.images.listings import ScannedSplit
from ec_jax.data.images.records import Keys, RecordSource
from ec_jax.data.images.scanning import scan_images
from ec_jax.runtime.errors import UserError, format_items

if TYPE_CHECKING:
    from tensorflow_datasets.core import DatasetInfo

_NAME_KEYS = ("file_name", "image/filename", "filename", "id")
_TEST_SPLITS = ("test", "validation")


def get_data_directory(path: str) -> epath.Path:
    return epath.Path(path or os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()


def locate_dataset(path: str, name: str) -> epath.Path | None:
    """Returns the directory of the newest version of the data set `name`, or None.

    `path` may be the TFDS data directory, or the directory of the data set, of one config or of one version.
    """
    root = get_data_directory(path)
    if (root / "dataset_info.json").exists():
        return root
    directory = root if root.name == name.rpartition("/")[2] else root / name
    for pattern in "*/dataset_info.json", "*/*/dataset_info.json":
        versions = [info.parent for info in directory.glob(pattern) if info.parent.name.replace(".", "").isdigit()]
        configs = sorted({version.parent.name for version in versions})
        if len(configs) > 1:
            raise UserError(f"{directory} has configs {format_items(configs)}. Name one: tfds:{name}/{configs[0]}.")
        if versions:
            return max(versions, key=lambda version: [int(part) for part in version.name.split(".")])
    return None


def _find_feature_keys(info: "DatasetInfo") -> tuple[str, str]:
    """Returns the keys of the image feature and the label feature."""
    from tensorflow_datasets.core import features

    keys = []
    top_level = info.features if isinstance(info.features, features.FeaturesDict) else {}
    for kind, default_key in (features.Image, "image"), (features.ClassLabel, "label"):
        candidates = [key for key, feature in top_level.items() if isinstance(feature, kind)]
        for preferred in *(info.supervised_keys or ()), default_key:
            candidates = [preferred] if preferred in candidates else candidates
        if len(candidates) != 1:
            raise UserError(f"{info.data_dir} is not an image classification set: it has no single {kind.__name__}.")
        keys += candidates
    return keys[0], keys[1]


def _get_class_names(info: "DatasetInfo") -> list[str]:
    return info.features[_find_feature_keys(info)[1]].names


def _open_shards(info: "DatasetInfo", split: str) -> RecordSource:
    """Opens the shards of `split`, and raises a `UserError` if one is missing or damaged."""
    keys = Keys(*_find_feature_keys(info), next((key for key in _NAME_KEYS if key in info.features), ""))
    files = info.splits[split].file_instructions
    records = RecordSource(f"{info.data_dir} ({split})", keys, [], [], len(files))
    for file in files:
        if not (path := epath.Path(file.filename)).exists():
            raise UserError(f"The shard {path} is missing. Copy or prepare the data set again.")
        stat = path.stat()
        records.shards += [(str(path.resolve()), stat.length, stat.mtime)] * file.take
        records.positions += range(file.skip, file.skip + file.take)
        try:
            records.read_record(-1)
        except (RuntimeError, IndexError, ValueError) as error:
            raise UserError(f"The shard {path} is damaged ({error}). Copy or prepare it again.") from error
    return records


def import_tfds() -> Any:
    """Returns the module `tensorflow_datasets`, or raises a `UserError` with installation instructions."""
    try:
        import tensorflow_datasets
    except ModuleNotFoundError as error:
        raise UserError(
            f"TFDS cannot be imported ({error}). It is installed with ec_jax on Python 3.11 to 3.14; on a later one, "
            "run `pip install tensorflow-datasets` if a build is available, or use directories of images."
        ) from error
    return tensorflow_datasets


def read_dataset_info(directory: epath.Path) -> "DatasetInfo":
    """Returns the metadata of a prepared data set, which must be stored as ArrayRecord."""
    tfds = import_tfds()
    try:
        info = tfds.builder_from_directory(directory).info
    except Exception as error:  # TFDS propagates its parsers' exceptions, of any type.
        raise UserError(f"Cannot read the TFDS metadata in {directory} ({error!s:.200}). Prepare it again.") from error
    if info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise UserError(
            f"{directory} is not stored as ArrayRecord. Prepare it with `tfds build --file_format=array_record`, "
            "or from image files with `ec-jax convert`."
        )
    return info


def check_split(info: "DatasetInfo", split: str, workers: int) -> ScannedSplit | None:
    """Returns the readable images of `split`, or None if the split is absent or its labels are withheld."""
    if split not in info.splits or not info.splits[split].num_examples:
        return None
    records = _open_shards(info, split)
    if all(records.read_item(index).label < 0 for index in (0, len(records) // 2, len(records) - 1)):
        return None
    metadata = scan_images(records, workers)
    names = [name for index, name in enumerate(metadata.names) if index not in metadata.problems]
    ids = metadata.names if all(names) and len(set(names)) == len(names) else range(len(records))
    class_names = _get_class_names(info)
    labels = [class_names[code] if 0 <= code < len(class_names) else "" for code in metadata.labels.tolist()]
    return listings.drop_unreadable(records.location, records, metadata, ids, labels, workers)


def read_tfds(data: ConfigDict, name: str) -> Dataset:
    if not (directory := locate_dataset(data.path, name)):
        raise UserError(
            f"{get_data_directory(data.path)} contains no prepared TFDS data set {name!r}. Correct data.path, or "
            f"prepare it with `tfds build {name} --file_format=array_record`."
        )
    info = read_dataset_info(directory)
    if not (train := check_split(info, "train", data.workers)):
        raise UserError(f"{directory} has no labelled split named train. It has: {format_items(list(info.splits))}.")
    if unlabelled_ids := train.ids[train.labels == ""].tolist():
        raise UserError(f"These training examples of {directory} have no label: {format_items(unlabelled_ids)}.")
    tests = {split: scanned for split in _TEST_SPLITS if (scanned := check_split(info, split, data.workers))}
    return listings.assemble_dataset(train, tests, _get_class_names(info))
