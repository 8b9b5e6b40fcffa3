"""Finds the image files that a table's cells refer to.

A cell may be a path, a name with or without its suffix, or an annotation tool's path or URL. Nothing is downloaded.
"""

import collections
import contextlib
import itertools
import operator
import os
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ec_jax.data import labels
from ec_jax.data.cells import split_words
from ec_jax.data.images.sources import SUFFIXES, FileSource, is_ignored_name, list_images
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import PathLike

SPLITS = {"train": ("train", "training"), "test": ("test", "testing"), "validation": ("val", "valid", "validation")}
"""The words that denote each split in the names of files and directories."""

_IMAGE_WORDS = re.compile(r"(jpe?g)?(image|img|photo|pic|picture|jpe?g|png|file|upload)s?|media")
_TABLE_WORDS = re.compile(r"(annotation|label|list|split|export|table|csv)s?|meta(data)?")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_SAMPLE_SIZE = 32


def infer_split(name: str) -> str | None:
    return next((split for word in split_words(name) for split, names in SPLITS.items() if word in names), None)


def is_image_directory_name(name: str) -> bool:
    """Returns whether `name` suggests images of any class, as `train` and `images_part_1` do."""
    return bool(infer_split(name)) or any(map(_IMAGE_WORDS.fullmatch, split_words(name)))


def is_generic_name(name: str) -> bool:
    """Returns whether every word of `name` denotes images or a split, unlike in `cat_images`."""
    return all(map(is_image_directory_name, split_words(name) or [""]))


def find_image_files(directory: Path) -> list[str]:
    """Like `list_images`, but raises a `UserError` if a directory cannot be listed."""
    try:
        return list_images(directory)
    except OSError as error:
        raise UserError(f"Cannot list {error.filename}: {error.strerror}.") from error


def list_subdirectories(directory: Path) -> list[Path]:
    try:
        with os.scandir(directory) as entries:
            return sorted(Path(entry) for entry in entries if entry.is_dir() and not is_ignored_name(entry.name))
    except OSError as error:
        raise UserError(f"Cannot list {directory}: {error.strerror}.") from error


def _parse_path(path: str) -> tuple[list[str], str]:
    """Returns the normalised components of `path`, from the file's stem upwards, and its suffix."""
    *parents, name = path.casefold().split("/")
    stem, suffix = name.rsplit(".", 1) if name.endswith(SUFFIXES) else (name, "")
    stem = labels.normalise_label(stem)
    # A spreadsheet drops the leading zeros of `007`.
    return [stem.lstrip("0") if stem.isdigit() else stem, *map(labels.normalise_text, reversed(parents))], suffix


class _PathMatch(NamedTuple):
    """A file that a cell may refer to. The fields before `path` rank it, in order of priority."""

    common_depth: int
    """The number of trailing path components that equal the cell's."""
    split_score: int
    """1 if the path names the table's split, -1 if it names another, and otherwise 0."""
    same_suffix: bool
    same_spelling: bool
    path: str


class ImageFinder:
    """Searches for the images of `table`: in `directory` if that is given, and otherwise near the table."""

    def __init__(self, table: Path, directory: Path | None = None) -> None:
        self.root = directory or table.parent
        self._has_explicit_root = directory is not None
        parent = table.absolute().parent.name
        self._split = infer_split(table.name) or (is_generic_name(parent) and infer_split(parent)) or "train"
        self._stem = table.name.partition(".")[0].casefold()
        self._indexes: dict[bool, dict[str, list[str]]] = {}

    def _list_nearby_images(self) -> list[str]:
        """Returns the images in `root`, and in nearby directories whose names suggest images."""
        files = [name for name in os.listdir(self.root) if name.lower().endswith(SUFFIXES)]  # noqa: PTH208
        files = [name for name in files if not is_ignored_name(name)]
        children = list_subdirectories(self.root)
        nearby = [path for path in children if is_image_directory_name(path.name) or path.name.casefold() == self._stem]
        if _TABLE_WORDS.fullmatch(self.root.absolute().name.casefold()):
            nearby += [path for path in list_subdirectories(self.root / "..") if is_generic_name(path.name)]
        for directory in nearby:
            with contextlib.suppress(OSError):  # It may be unrelated to the table.
                files += [f"{directory.relative_to(self.root).as_posix()}/{name}" for name in list_images(directory)]
        return files

    def _get_stem_index(self, exhaustive: bool) -> dict[str, list[str]]:
        if exhaustive not in self._indexes:
            index = self._indexes[exhaustive] = collections.defaultdict(list)
            for path in find_image_files(self.root) if exhaustive else self._list_nearby_images():
                index[_parse_path(path.rpartition("/")[2])[0][0]].append(path)
        return self._indexes[exhaustive]

    def _rank_matches(self, cell: str, index: dict[str, list[str]]) -> list[_PathMatch]:
        """Returns the files that `cell` may refer to, best first."""
        decoded = unquote(cell if cell.lower().endswith(SUFFIXES) else cell.partition("?")[0]).replace("?d=", "")
        parent, _, name = decoded.rpartition("/")
        for spelling in cell, decoded, f"{parent}/{_UPLOAD_PREFIX.sub('', name)}":
            components, suffix = _parse_path(spelling)
            paths = index.get(components[0])
            if not cell or not paths:
                continue
            matches = []
            for path in [cell] if cell in paths else paths:
                path_components, path_suffix = _parse_path(path)
                common = sum(itertools.takewhile(bool, map(operator.eq, components, path_components)))
                split = next(filter(None, map(infer_split, path.split("/")[:-1])), None)
                split_score = {self._split: 1, None: 0}.get(split, -1)
                same_spelling = path.rpartition("/")[2].startswith(spelling.rpartition("/")[2])
                matches.append(_PathMatch(common, split_score, suffix == path_suffix, same_spelling, path))
            return sorted(matches, reverse=True)
        return []

    def _match_cells(self, cells: Sequence[str], exhaustive: bool, allow_other_split: bool) -> list[str] | None:
        index = self._get_stem_index(exhaustive)
        sample = [self._rank_matches(cell, index) for cell in cells[:: 1 + len(cells) // _SAMPLE_SIZE]]
        best = [matches[0] for matches in sample if matches]
        if 2 * len(best) < len(sample):
            return None
        # A missing file must not be replaced by one of the same name from another directory or split.
        min_depth = statistics.median_low(match.common_depth for match in best)
        min_split_score = statistics.median_low(match.split_score for match in best)
        if min_split_score < 0 and not allow_other_split:
            return None
        paths = []
        for cell in cells:
            required = min(min_depth, cell.count("/") + 1)
            matches = [match for match in self._rank_matches(cell, index) if match.common_depth >= required]
            matches = [match for match in matches if match.split_score >= min_split_score or match.common_depth > 1]
            if len(matches) > 1 and matches[0][:-1] == matches[1][:-1]:
                raise UserError(
                    f"{cell!r} could be {self.root / matches[1].path} or {self.root / matches[0].path}. Write more of "
                    "the path into the table or, for an audit, name the image directory with --images."
                )
            paths.append(matches[0].path if matches else cell)
        return paths

    def find_paths(self, cells: Sequence[str], *, thorough: bool) -> list[str] | None:
        """Returns each cell's path relative to `root`, or None if most match no image. Unmatched cells are unchanged.

        Only with `thorough` are all directories below `root` searched.
        """
        sample = [cell for cell in cells[:: 1 + len(cells) // _SAMPLE_SIZE] if cell]
        num_files = sum(cell.lower().endswith(SUFFIXES) and os.path.isfile(self.root / cell) for cell in sample)  # noqa: PTH113
        if num_files == len(sample) > 0:
            return list(cells)
        if 2 * num_files > len(sample) and any(Path(cell).is_absolute() for cell in sample):
            return list(cells)
        paths = None
        if not self._has_explicit_root:
            paths = self._match_cells(cells, exhaustive=False, allow_other_split=not thorough)
        if not paths and (thorough or self._has_explicit_root):
            paths = self._match_cells(cells, exhaustive=True, allow_other_split=True)
        return paths or (list(cells) if num_files else None)


def resolve_image_files(images: PathLike | Sequence[PathLike]) -> FileSource:
    """Returns the source for a directory, which is searched recursively, for one file or for a list of files."""
    if not isinstance(images, str | os.PathLike):
        if not len(images) or not all(isinstance(path, str | os.PathLike) for path in images):
            raise UserError(
                "images must be a directory, a file, a non-empty list of files or one array, got a "
                f"{type(images).__name__} of length {len(images)}. Stack a list of arrays."
            )
        return FileSource(Path(), [os.fspath(path) for path in images])
    path = Path(images).expanduser()
    if path.is_file():
        return FileSource(path.parent, [path.name])
    if not (names := find_image_files(path)):
        raise UserError(f"{path} holds no images.")
    return FileSource(path, names)
