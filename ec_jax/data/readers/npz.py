"""Reads a data set from arrays, in memory or saved with `numpy.savez`."""

import zipfile
from collections.abc import Mapping

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from ec_jax.data import labels
from ec_jax.data.arrays import validate_images, validate_vectors
from ec_jax.data.dataset import Dataset, Split
from ec_jax.data.inputs import InMemoryInputs
from ec_jax.data.readers import dataset_files
from ec_jax.runtime.errors import UserError, format_items
from ec_jax.runtime.files import translate_read_errors

_ALIASES = {
    "images": ("images", "train_images", "features", "train_features", "x_train", "train_x", "x"),
    "labels": ("labels", "train_labels", "y_train", "train_y", "y"),
    "test_images": ("test_images", "test_features", "x_test", "test_x"),
    "test_labels": ("test_labels", "y_test", "test_y"),
    "true_labels": ("true_labels",),
    "ids": ("ids",),
}


def read_npz(data: ConfigDict) -> Dataset:
    path = dataset_files.require_path(data.path)
    if path.is_dir():
        raise UserError(f"data.path={path} is a directory. For data.name=npz, set it to the .npz file.")
    with translate_read_errors(path, TypeError):
        with zipfile.ZipFile(path) as archive:
            dataset_files.check_size(path, sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as saved:
            return build_dataset(saved, str(path), keep_unlabelled=bool(data.labels))


def _resolve_aliases(saved: Mapping[str, ArrayLike], path: str) -> dict[str, np.ndarray]:
    """Returns the arrays by role, a key of `_ALIASES`. Raises a `UserError` if a required role is missing."""
    arrays = {}
    for role, aliases in _ALIASES.items():
        keys = [key for key in saved if key.lower() in aliases]
        # If there are both images and features, the features are assumed to be derived, and are ignored.
        keys = [key for key in keys if "features" not in key.lower()] or keys
        if len(keys) > 1:
            raise UserError(f"{path} has both {keys[0]} and {keys[1]}. Keep one of them.")
        try:
            if keys:
                arrays[role] = np.asarray(saved[keys[0]])
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise UserError(
                f"{keys[0]} in {path} contains Python objects, which are never loaded. Save it as numbers "
                "or strings, as with .astype(str)."
            ) from error
    required = ["images", "labels"]
    if "test_images" in arrays or "test_labels" in arrays:
        required += ["test_images", "test_labels"]
    if missing := [role for role in required if role not in arrays]:
        raise UserError(f"{path} has no array named {missing[0]}. It contains: {format_items(list(saved))}.")
    return arrays


def _check_shapes(arrays: dict[str, np.ndarray], sources: dict[str, str]) -> None:
    for role, array in arrays.items():
        owner = "test_images" if role.startswith("test") else "images"
        num_rows = len(arrays[owner])
        if array.shape[:1] != (num_rows,):
            raise UserError(f"{sources[role]} has shape {array.shape}, but {sources[owner]} has {num_rows:,} rows.")
    train_shape = arrays["images"].shape[1:]
    test_shape = arrays.get("test_images", arrays["images"]).shape[1:]
    if test_shape != train_shape:
        raise UserError(f"{sources['test_images']} are {test_shape}, but those for training are {train_shape}.")


def _validate_ids(ids: np.ndarray, path: str) -> np.ndarray:
    ids = np.strings.decode(ids, "utf-8") if ids.dtype.kind == "S" else ids
    values, counts = np.unique(ids, return_counts=True)
    if ids.ndim != 1 or counts.max() > 1:
        repeated = format_items(values[counts > 1].tolist())
        raise UserError(f"ids in {path} must name each row once, got shape {ids.shape}. Repeated: {repeated}.")
    return ids


def _filter_split(inputs: np.ndarray, codes: np.ndarray, ids: np.ndarray, keep: np.ndarray) -> Split:
    split = Split(InMemoryInputs(inputs), codes, ids)
    return split if keep.all() else split.select_rows(np.flatnonzero(keep))


def build_dataset(saved: Mapping[str, ArrayLike], path: str, *, keep_unlabelled: bool = False) -> Dataset:
    """Builds a data set of images or feature vectors from the arrays in `saved`. Messages refer to them as `path`.

    Rows with the placeholder label `-1` are dropped. `keep_unlabelled` keeps such training rows for `data.labels`.
    """
    arrays = _resolve_aliases(saved, path)
    # A matrix named `images` contains flattened images, whose shape cannot be inferred.
    is_vectors = arrays["images"].ndim == 2 and not any(key.lower() in ("images", "train_images") for key in saved)
    sources = {role: f"{role.replace('images', 'features') if is_vectors else role} in {path}" for role in arrays}
    validate_inputs = validate_vectors if is_vectors else validate_images
    arrays |= {role: validate_inputs(arrays[role], sources[role]) for role in arrays if "images" in role}
    _check_shapes(arrays, sources)

    names = {role: labels.convert_to_names(arrays[role], sources[role]) for role in arrays if "labels" in role}
    # Only the training labels determine whether -1 is a placeholder, because a test split may lack some classes.
    has_placeholder = labels.has_placeholder(set(map(labels.normalise_label, set(names["labels"].tolist()))))
    keep = {role: ~np.isin(values, ["-1", "-1.0"] if has_placeholder else []) for role, values in names.items()}
    class_names = labels.list_classes(names["labels"][keep["labels"]])
    codes = {role: labels.encode_labels(names[role], class_names, sources[role]) for role in names if keep[role].any()}
    keep["labels"] |= keep_unlabelled
    warnings: list[str] = []
    for role in sorted(keep.keys() - {"true_labels"}):
        warnings += labels.format_unlabelled_warning(int((~keep[role]).sum()), sources[role])

    ids = _validate_ids(arrays.get("ids", np.arange(len(arrays["images"]))), path)
    train = _filter_split(arrays["images"], codes["labels"], ids, keep["labels"])
    tests = {}
    if "test_labels" in codes:
        test_ids = np.arange(len(arrays["test_images"]))
        tests["test"] = _filter_split(arrays["test_images"], codes["test_labels"], test_ids, keep["test_labels"])
    true_labels = codes["true_labels"][keep["labels"]] if "true_labels" in codes else None
    return Dataset(train, tests, class_names, true_labels, warnings=tuple(warnings))
