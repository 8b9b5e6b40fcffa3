"""ImageNet-1k (Russakovsky et al. 2015) from TFDS, from directories or from the original archives.

In every format the classes are WordNet ids and an example's id is its file name.
"""

import io
import sys
import tarfile
from pathlib import Path, PurePosixPath

from ml_collections import ConfigDict

from ec_jax.data import tables
from ec_jax.data.dataset import Dataset
from ec_jax.data.images.listings import ImageListing, ScannedSplit, assemble_dataset, scan_listing
from ec_jax.data.images.locating import find_image_files
from ec_jax.data.images.sources import FileSource, TarSource
from ec_jax.data.readers import tfds
from ec_jax.data.readers.dataset_files import find_file, find_subdirectory, require_directory, require_file
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import translate_read_errors

_TFDS_NAME = "imagenet2012"
_DEVKIT_LABELS = "ILSVRC2012_validation_ground_truth.txt"
_DEVKIT = "ILSVRC2012_devkit_t12.tar.gz"
_KAGGLE_LABELS = "LOC_val_solution.csv"


def _read_devkit_labels(path: Path) -> list[str]:
    """Returns the WordNet ids of all validation images. `path` is the devkit archive or its unpacked label file."""
    from scipy.io import loadmat

    file_names = (_DEVKIT_LABELS, "meta.mat")
    if path.suffix == ".gz":
        contents = {}
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if name in file_names and (file := archive.extractfile(member)):
                    contents[name] = file.read()
    else:
        contents = {name: require_file(path.parent, name).read_bytes() for name in file_names}
    synsets = loadmat(io.BytesIO(contents["meta.mat"]), squeeze_me=True)["synsets"]
    wordnet_ids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
    return [wordnet_ids[int(line)] for line in contents[_DEVKIT_LABELS].split()]


def _read_validation_labels(root: Path, file_names: list[str]) -> list[str]:
    """Returns the WordNet ids of validation images outside class directories, from Kaggle's table or the devkit."""
    path = find_file(root, _KAGGLE_LABELS, _DEVKIT, _DEVKIT_LABELS, max_depth=0)
    if not path and (devkit := find_subdirectory(root, _DEVKIT.lower().removesuffix(".tar.gz"), "devkit")):
        path = find_file(devkit, _DEVKIT_LABELS)
    if not path:
        raise UserError(f"The validation images in {root} have no labels. Add {_DEVKIT} or {_KAGGLE_LABELS} there.")
    stems = [PurePosixPath(name).stem for name in file_names]
    with translate_read_errors(path, TypeError):
        if path.suffix == ".csv":
            table = tables.read_table(path, ["PredictionString"], ["ImageId"])
            columns = [table.get_strings(table.require_column(name)) for name in ("ImageId", "PredictionString")]
            boxes = dict(zip(*columns, strict=True))
            return [boxes[stem].split()[0] for stem in stems]
        labels = _read_devkit_labels(path)
        # Index by the number in the file name: indexing by position would shift every label after a missing file.
        return [labels[int(stem.rpartition("_")[2]) - 1] for stem in stems]


def _list_split(root: Path, split: str) -> ImageListing | None:
    """Lists the split `train` or `val` from a directory or a tar file. Returns None if `root` has neither."""
    kaggle_root = root / "ILSVRC/Data/CLS-LOC"
    directory_names = (split, f"ilsvrc2012_img_{split}", "validation" if split == "val" else "training")
    source: FileSource | TarSource
    if path := find_subdirectory(kaggle_root if kaggle_root.is_dir() else root, *directory_names):
        source = FileSource(path, find_image_files(path))
    elif path := find_file(root, f"ILSVRC2012_img_{split}.tar", max_depth=0):
        with translate_read_errors(path):
            source = TarSource(path)
    else:
        return None
    names = list(source.names)
    if split == "val" and names and not any("/" in name for name in names):
        classes = _read_validation_labels(root, names)
    elif unlabelled := next((name for name in names if "/" not in name), None):
        raise UserError(f"{path}/{unlabelled} is not in a class directory. Move it into one, or remove it.")
    else:
        classes = [sys.intern(name.partition("/")[0]) for name in names]
    ids = [name.rpartition("/")[2] for name in names]
    return ImageListing(str(path), source, ids if len(set(ids)) == len(ids) else names, classes)


def read_validation_split(path: str, num_workers: int) -> ScannedSplit | None:
    """Returns the validation split, or None if `path` has none."""
    if directory := tfds.locate_dataset(path, _TFDS_NAME):
        return tfds.check_split(tfds.read_dataset_info(directory), "validation", num_workers)
    listing = _list_split(require_directory(path), "val")
    return scan_listing(listing, num_workers) if listing else None


def read_imagenet(data: ConfigDict) -> Dataset:
    if tfds.locate_dataset(data.path, _TFDS_NAME):
        return tfds.read_tfds(data, _TFDS_NAME)
    root = require_directory(data.path)
    if not (train := _list_split(root, "train")):
        raise UserError(
            f"data.path={root} is not ImageNet. Expected train/ with class directories, ILSVRC2012_img_train.tar, "
            f"or {_TFDS_NAME}/ from TFDS. For class directories alone, set data.name=image_folder."
        )
    validation = read_validation_split(data.path, data.workers)
    tests = {"validation": validation} if validation else {}
    warnings = [] if validation else [f"{root} has no val/ or ILSVRC2012_img_val.tar, so nothing is evaluated."]
    return assemble_dataset(scan_listing(train, data.workers), tests, warnings=warnings)
