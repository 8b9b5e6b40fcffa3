"""Locates the splits of an image data set in a directory: as class directories, or as tables."""

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from ec_jax.data import column_roles
from ec_jax.data.cells import split_words
from ec_jax.data.images import locating
from ec_jax.data.images.locating import SPLITS
from ec_jax.data.images.sources import SUFFIXES, is_ignored_name
from ec_jax.data.tables.reader import is_table_file
from ec_jax.runtime.errors import UserError, format_items

SplitLocation = Path | tuple[Path, ...]
"""A directory of class directories, or the files of a table. Only Parquet tables have several shards."""

_SHARD_SUFFIX = re.compile(r"-?\d+-of-\d+.*\.parquet$")
_LABEL_WORDS = {"label", "labels", "classes", "metadata", "annotations", "truth"}
_IGNORED_WORDS = {"readme", "license", "licence", "submission", "info", "infos", "predictions", "unreadable"}
_SUFFIX_RANKS = {".csv": 0, ".tsv": 1, ".txt": 3, ".json": 4}


def make_no_classes_error(directory: Path) -> UserError:
    return UserError(
        f"{directory} has no class folders with images, and no table of labels. Arrange them as {directory}/cat/1.jpg "
        "and so on, or add a labels.csv with lines such as `1.jpg,cat`."
    )


def _list_tables(directory: Path) -> list[tuple[Path, ...]]:
    shards: dict[str, list[Path]] = {}
    names = os.listdir(directory)  # noqa: PTH208 - a Path for each of a million images costs seconds.
    image_stems = {name.rpartition(".")[0] for name in names if name.lower().endswith(SUFFIXES)}
    for name in sorted(name for name in names if name.rpartition(".")[0] not in image_stems):  # Skips captions too.
        if is_table_file(directory / name) and _IGNORED_WORDS.isdisjoint(split_words(name)):
            shards.setdefault(_SHARD_SUFFIX.sub("", name), []).append(directory / name)
    return [tuple(paths) for paths in shards.values()]


def _choose_table(candidates: list[tuple[Path, ...]], split: str) -> tuple[Path, ...] | None:
    """Chooses among the tables of `split`: `train.csv` before `train_labels.csv` before any other."""

    def rank_table(shards: tuple[Path, ...]) -> tuple[bool, bool, int]:
        stem = shards[0].name.lower().partition(".")[0]
        suffix_rank = _SUFFIX_RANKS.get(shards[0].suffix.lower(), 2)
        return stem not in SPLITS[split], _LABEL_WORDS.isdisjoint(split_words(shards[0].name)), suffix_rank

    candidates = sorted(candidates, key=rank_table)
    if len(candidates) > 1 and rank_table(candidates[0]) == rank_table(candidates[1]):
        if split != "train":
            return None
        paths = format_items([shards[0] for shards in candidates])
        raise UserError(f"{paths} could each hold the labels. Give the table itself.")
    return candidates[0] if candidates else None


def _find_split_directories(root: Path) -> dict[str, Path]:
    by_name = {directory.name.lower(): directory for directory in locating.list_subdirectories(root)}
    return {split: by_name[name] for split, names in SPLITS.items() for name in reversed(names) if name in by_name}


def find_split_tables(root: Path) -> dict[str, SplitLocation]:
    """Maps splits to their tables under `root`: those named after the split, or inside the split's directory."""
    directories = _find_split_directories(root)
    tables = _list_tables(root)
    if not tables and (root / "data").is_dir():  # Hugging Face stores Parquet files there.
        tables = _list_tables(root / "data")
    locations: dict[str, SplitLocation] = {}
    for split in SPLITS:
        table = _choose_table([shards for shards in tables if locating.infer_split(shards[0].name) == split], split)
        if not table and split in directories:
            table = _choose_table(_list_tables(directories[split]), split)
        if not table and split == "train":
            table = _choose_table([shards for shards in tables if not locating.infer_split(shards[0].name)], split)
        if table:
            locations[split] = table
    return locations


def is_split_directory(directory: Path) -> bool:
    """Returns whether `directory` mostly holds subdirectories. This tells the split `train` from the class `train`."""
    entries = [path for path in directory.iterdir() if not is_ignored_name(path.name)]
    return sum(path.is_dir() for path in entries) > sum(path.suffix.lower() in SUFFIXES for path in entries)


def _has_two_image_directories(directories: Iterable[Path]) -> bool:
    return len(list(itertools.islice(filter(locating.find_image_files, directories), 2))) == 2


def _is_image_label_table(shards: tuple[Path, ...]) -> bool:
    try:
        table = column_roles.read_table_shards(shards)
        images = column_roles.find_images(table, shards)
        return images is not None and bool(column_roles.find_labels(table, image_column=images.column).columns)
    except UserError:
        return False


def find_splits(root: Path) -> dict[str, SplitLocation]:
    """Maps the splits under `root` to their locations, `train` first. Class directories take precedence over tables."""
    directories = _find_split_directories(root)
    is_nested = "train" in directories and is_split_directory(directories["train"])
    locations: dict[str, SplitLocation] = dict(directories) if is_nested else {"train": root}
    children = locating.list_subdirectories(directories["train"] if is_nested else root)
    if _has_two_image_directories(child for child in children if not locating.is_image_directory_name(child.name)):
        return locations
    # Directories such as `cat_images` and `dog_images` are classes, unless a table labels their files.
    has_class = any(locating.find_image_files(child) for child in children if not locating.is_generic_name(child.name))
    tables = find_split_tables(root)
    if isinstance(train_table := tables.get("train"), tuple):
        if not (has_class and _has_two_image_directories(children)) or _is_image_label_table(train_table):
            locations = {**directories, **tables}
            return {split: locations[split] for split in SPLITS if split in locations}
    elif "train" in directories and not is_nested and not has_class:
        raise make_no_classes_error(directories["train"])
    return locations
