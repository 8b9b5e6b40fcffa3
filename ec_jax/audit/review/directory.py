"""Reads an audit's output directory, and replaces its contents without losing decisions or edited tables."""

import contextlib
import hashlib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ec_jax.audit.review.decisions import ANSWERS, NOT_A_REVIEW, Decision, Review, read_decisions, write_decisions
from ec_jax.audit.review.manifest import MANIFEST_FILE, Manifest, read_manifest, write_manifest
from ec_jax.data import labels, tables
from ec_jax.migrations import is_format_1_table_edited
from ec_jax.runtime.errors import UserError, format_items
from ec_jax.runtime.files import read_json, translate_write_errors, write_csv, write_json

_DECISIONS_FILE = "decisions.json"
_EDITABLE_FILES = ("examples.csv", "sample.csv", "unreadable.csv")
_GENERATED_FILES = (*_EDITABLE_FILES, MANIFEST_FILE, "report.html", "summary.json", "verification.json")
_REVIEW_FILE_PATTERN = re.compile(r"review[^a-z]")
_SAMPLE_COLUMNS = ("id", "given_label", "verdict")
_VERDICT_ALIASES = {"correct": "right", "ok": "right", "incorrect": "wrong", "?": "unsure"}


class StoredAudit(NamedTuple):
    """An audit on disk. `record` is the contents of its `audit.json`."""

    directory: Path
    record: dict[str, Any]
    manifest: Manifest


def compute_checksum(path: Path) -> str:
    with translate_write_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def read_audit(directory: Path) -> StoredAudit:
    if not (directory / "audit.json").exists():
        raise UserError(f"{directory} has no audit.json. Pass the --out directory of `ec-jax audit`.")
    return StoredAudit(directory, read_json(directory / "audit.json"), read_manifest(directory))


def read_previous_audit(directory: Path, input_paths: Sequence[Path]) -> StoredAudit | None:
    """Returns the audit in `directory`, if any. Raises `UserError` if a new audit would overwrite any other file."""
    for path in (directory / name for name in ("audit.json", _DECISIONS_FILE, *_GENERATED_FILES)):
        if path.exists() and any(source.exists() and source.samefile(path) for source in input_paths):
            raise UserError(f"The audit would overwrite its input {path}. Choose another --out.")
    if not (directory / "audit.json").exists():
        if names := [name for name in _GENERATED_FILES if (directory / name).exists()]:
            raise UserError(f"--out={directory} contains {format_items(names)} but no audit. Choose another --out.")
        return None
    if (directory / MANIFEST_FILE).exists() or (directory / "examples.csv").exists():
        return read_audit(directory)
    # The audit was interrupted or its tables were deleted, so only the sampled rows are known.
    record = read_json(directory / "audit.json")
    ids = [name for name, _ in record["sample"]]
    codes = list(range(len(ids)))
    manifest = Manifest(ids, [""] * len(ids), "", [label for _, label in record["sample"]], codes, codes)
    return StoredAudit(directory, record, manifest)


def _read_verdict_table(path: Path, audit: StoredAudit) -> list[Decision]:
    """Reads `sample.csv` or `answers.csv`, and validates it against the sample of `audit`."""
    manifest = audit.manifest
    table = tables.read_table(path, ["verdict"], ["id", "given_label"])
    id_column, label_column, verdict_column = map(table.require_column, _SAMPLE_COLUMNS)
    ids = table.get_strings(id_column).tolist()
    verdicts = [_VERDICT_ALIASES.get(cell.lower(), cell.lower()) for cell in table.get_strings(verdict_column)]
    table_ids = set(ids)
    sample_ids = {name.strip() for name, _ in audit.record["sample"]}
    rows = {name.strip(): row for row, name in enumerate(manifest.ids) if name.strip() in table_ids}
    # Verdicts on a previous audit's sample still count, although a few of their rows may have left the sample.
    mostly_overlaps = 2 * len(table_ids & sample_ids) >= min(len(table_ids), len(sample_ids))
    valid_ids = rows.keys() if mostly_overlaps else rows.keys() & sample_ids
    classes = labels.parse_label_cells([*manifest.classes, ""])
    relabelled = [
        name in rows and classes[manifest.given[rows[name]]].lower() != label.lower()
        for name, label in zip(ids, labels.parse_label_cells(table.get_strings(label_column)), strict=True)
    ]
    for column, invalid, message in (
        (id_column, [name not in valid_ids for name in ids], "is not in this audit's sample"),
        (id_column, table.frame[id_column].duplicated(), "repeats an id"),
        (label_column, relabelled, "is not the label that was audited"),
        (verdict_column, [verdict not in ANSWERS["sample"] for verdict in verdicts], "is not right, wrong or unsure"),
    ):
        if np.any(invalid):
            raise table.make_cell_error(column, np.asarray(invalid), message)
    given = manifest.labels
    time = path.stat().st_mtime_ns // 10**6
    return [
        Decision(manifest.ids[row], given[row], "sample", verdict, given[row], time, manifest.keys[row], manifest.basis)
        for row, verdict in zip((rows[name] for name in ids), verdicts, strict=True)
        if verdict
    ]


def collect_decisions(
    directory: Path, audit: StoredAudit | None, extra_paths: Sequence[Path] = ()
) -> tuple[list[Decision], list[str]]:
    """Returns the decisions in `directory` and `extra_paths`, and the checksums of all verdict tables imported so far.

    A verdict table is imported only once, since it identifies rows by id alone and ids can change between audits.
    """
    paths = [directory / _DECISIONS_FILE]
    paths += sorted(path for path in directory.glob("*.json") if _REVIEW_FILE_PATTERN.match(path.name))
    if audit:
        if _is_table_edited(audit, "sample.csv"):
            paths.append(directory / "sample.csv")
        paths.append(directory / "answers.csv")
    decisions = []
    imported_checksums = list(audit.record.get("absorbed", ())) if audit else []
    for path in [*filter(Path.exists, paths), *extra_paths]:
        if path.suffix.lower() == ".json" or not path.is_file():
            decisions += read_decisions(path)
        elif not audit:
            raise UserError(NOT_A_REVIEW.format(path))
        elif (checksum := compute_checksum(path)) not in imported_checksums:
            decisions += _read_verdict_table(path, audit)
            imported_checksums.append(checksum)
    return decisions, imported_checksums


def _is_table_edited(audit: StoredAudit, name: str) -> bool:
    if not (path := audit.directory / name).exists():
        return False
    if "checksums" not in audit.record:
        return is_format_1_table_edited(path)
    return compute_checksum(path) != audit.record["checksums"].get(name)


def _back_up_table(path: Path) -> str:
    """Renames `path` to an unused name, such as `examples.edited.csv`, and returns a warning that says so."""
    names = (f"{path.stem}.edited{number if number > 1 else ''}{path.suffix}" for number in itertools.count(1))
    name = next(name for name in names if not path.with_name(name).exists())
    path.rename(path.with_name(name))
    return f"{path.name} was edited after the last audit, so it is kept as {name}."


@contextlib.contextmanager
def replace_audit(audit: StoredAudit, review: Review, previous: StoredAudit | None) -> Iterator[list[str]]:
    """Stores `audit` over `previous`, and yields warnings. The `with` block writes the remaining tables.

    The decisions are written first, so that an interruption at any point loses none.
    """
    directory, record, manifest = audit
    warnings = []
    if review.num_unmatched:
        warnings.append(
            f"{review.num_unmatched:,} decisions are about examples that have since been deleted, replaced or "
            f"relabelled. They stay in {_DECISIONS_FILE}, and have no effect."
        )
    if review.decisions:
        write_decisions(directory / _DECISIONS_FILE, review.decisions)
    same_sample = previous is not None and all(previous.record[key] == record[key] for key in ("sample", "num_kept"))
    edited = [name for name in _EDITABLE_FILES if previous and _is_table_edited(previous, name)]
    with translate_write_errors(directory):
        for name in ("summary.json", *_EDITABLE_FILES, "verification.json"):
            if same_sample and name in ("sample.csv", "verification.json"):
                continue
            if name in edited:
                warnings.append(_back_up_table(directory / name))
            (directory / name).unlink(missing_ok=True)
    # A filled-in sample.csv that is retained gets no checksum, so that it still counts as edited.
    sample_retained = (directory / "sample.csv").exists()
    record["checksums"] = {"sample.csv": None} if sample_retained and "sample.csv" in edited else {}
    write_json(directory / "audit.json", record)
    write_manifest(directory, manifest)
    if not sample_retained:
        write_csv(directory / "sample.csv", _SAMPLE_COLUMNS, ([*entry, ""] for entry in record["sample"]))
    yield warnings
    checksums = {name: compute_checksum(directory / name) for name in _EDITABLE_FILES if (directory / name).exists()}
    write_json(directory / "audit.json", record | {"checksums": checksums | record["checksums"]})


def is_same_dataset(first: Manifest, second: Manifest) -> bool:
    """Returns whether most examples of the smaller manifest are in the other, by key or by id and label."""
    min_size = min(len(first.ids), len(second.ids))
    if 2 * len(set(first.keys) & set(second.keys)) >= min_size:
        return True
    return len(first.label_by_id.items() & second.label_by_id.items()) >= 0.8 * min_size
