"""The manifest lists all examples of an audit. Both the report and `ec-jax clean` read it."""

import gzip
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ec_jax.data import tables
from ec_jax.migrations import FORMAT_1_EXAMPLE_COLUMNS, convert_format_1_examples
from ec_jax.runtime.files import FORMAT_VERSION, open_atomic, translate_read_errors

MANIFEST_FILE = "roster.json.gz"


class Manifest(NamedTuple):
    """Lists in input order. The field names are the file's JSON keys, and those from `flagged` on hold row indices."""

    ids: list[str]
    keys: list[str]
    """See `identity.make_keys`, also for `basis`. Both are empty in an audit of format 1."""
    basis: str
    classes: list[str]
    given: list[int]
    """The input's labels as indices into `classes`, or -1 for unlabelled rows."""
    suggested: list[int]
    paths: list[str] | None = None
    """The path of each image, if a table listed image files."""
    positions: list[int] | None = None
    """Each example's zero-based row in the input table or array."""
    flagged: Sequence[int] = ()
    duplicates: Sequence[list[int]] = ()
    """See `DataProblems.duplicates`."""
    leaks: Sequence[tuple[int, str]] = ()
    """Each row that is also in another split, and its name there."""
    outliers: Sequence[int] = ()
    """Sorted by descending outlier score. Includes the blank images."""
    blanks: Sequence[int] = ()

    @property
    def labels(self) -> list[str]:
        names = [*self.classes, ""]
        return [names[code] for code in self.given]

    @property
    def label_by_id(self) -> dict[str, str]:
        return dict(zip(self.ids, self.labels, strict=True))

    @property
    def duplicate_of(self) -> dict[int, str]:
        """Maps each redundant row to the id of the first row in its group of duplicates."""
        return {row: self.ids[group[0]] for group in self.duplicates for row in group[1:]}


def compress_json(value: object) -> bytes:
    return gzip.compress(json.dumps(value, separators=(",", ":")).encode(), 1, mtime=0)


def write_manifest(directory: Path, manifest: Manifest) -> None:
    with open_atomic(directory / MANIFEST_FILE, binary=True) as file:
        file.write(compress_json({"format_version": FORMAT_VERSION} | manifest._asdict()))


def read_manifest(directory: Path) -> Manifest:
    """Reads the manifest of the audit in `directory`, or converts `examples.csv` if there is none."""
    if (path := directory / MANIFEST_FILE).exists():
        with translate_read_errors(path, TypeError):
            fields = json.loads(gzip.decompress(path.read_bytes()))
            return Manifest(*(fields[name] for name in Manifest._fields))
    table = tables.read_table(directory / "examples.csv", ["given_label"], ["id", "suggested_label", "flagged"])
    columns = {name: table.get_strings(table.require_column(name)).tolist() for name in FORMAT_1_EXAMPLE_COLUMNS}
    return Manifest(**convert_format_1_examples(columns))
