"""Implements `ec-jax clean`. The report applies the same `CleaningPlan` in `export.js`, and saves the same bytes."""

import collections
import contextlib
import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ec_jax.audit.review.decisions import Review, get_review_status, match_decisions, read_decisions
from ec_jax.audit.review.directory import collect_decisions, compute_checksum, read_audit
from ec_jax.audit.review.manifest import Manifest
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import append_bytes, escape_csv_cell, open_atomic, translate_write_errors

_SAFE_TEXT = re.compile(r"[-+/]+|\+\d+(\.\d+)?|[-+@](?![A-Za-z]{1,3}\d+$)\d*[^\W\d][\w ./-]*")
"""Signs, and words such as `-ve`. Without brackets, bars or an equals sign, a spreadsheet cannot execute them."""
_MAX_SHEET_ROWS = 2**20 - 1
_RULES = (
    ("suggest", "suspect", "suggested"),
    ("fill", "unlabelled", "suggested"),
    ("drop", "suspect", "dropped"),
    ("leaks", "leak", "dropped"),
    ("blanks", "blank", "dropped"),
    ("outliers", "outlier", "dropped"),
)

Outcome = tuple[str | None, str]
"""A row's output label, or None if the row is omitted, and its status."""


class CleaningPlan(NamedTuple):
    """The rules and columns of the cleaned file, as JSON-serialisable data that does not depend on the review."""

    row_sets: dict[str, Sequence[int]]
    rules: Sequence[tuple[str, str, str]]
    """An option, the row set that it applies to, and the status that it assigns. Later rules override earlier ones."""
    header: list[str]
    """Four fixed columns, and then the three kinds below."""
    sparse_columns: dict[str, dict[int, str]]
    flag_columns: list[str]
    """Names in `row_sets`."""
    manifest_columns: list[str]
    """Names of `Manifest` fields."""


def create_cleaning_plan(manifest: Manifest) -> CleaningPlan:
    row_sets = {"suspect": manifest.flagged, "outlier": manifest.outliers, "blank": manifest.blanks}
    flags = list(row_sets)
    row_sets["leak"] = [row for row, _ in manifest.leaks]
    row_sets["unlabelled"] = [row for row, code in enumerate(manifest.given) if code < 0]
    sparse = {"duplicate_of": manifest.duplicate_of, "also_in": dict(manifest.leaks)}
    fields = {name: field for name, field in (("path", "paths"), ("position", "positions")) if getattr(manifest, field)}
    header = ["id", "label", "status", "original_label", *sparse, *flags, *fields]
    return CleaningPlan(row_sets, _RULES, header, sparse, flags, list(fields.values()))


def escape_formula(text: str) -> str:
    """Escapes `text` only if a spreadsheet could execute it, so that other ids and labels still join to the input."""
    return text if _SAFE_TEXT.fullmatch(text) else escape_csv_cell(text)


def _compute_outcomes(
    manifest: Manifest, plan: CleaningPlan, review: Review, options: Collection[str]
) -> list[Outcome]:
    """Applies the rules that `options` enables, then the review, which overrides them, then deduplication."""
    given = manifest.labels
    class_names = [*manifest.classes, ""]
    outcomes: list[Outcome] = [(label, "unreviewed") for label in given]
    for option, row_set, status in plan.rules:
        for row in plan.row_sets[row_set] if option in options else ():
            label = None if status == "dropped" else class_names[manifest.suggested[row]]
            if label != given[row]:
                outcomes[row] = label, status
    reviewed = review.get_reviewed_labels()
    for row, label in reviewed.items():
        outcomes[row] = label, get_review_status(given[row], label)
    for group in manifest.duplicates if "duplicates" in options else ():
        seen_labels = {reviewed[row] for row in group if row in reviewed}
        for row in group:  # Duplicates with different labels are all kept, since the correct label is unknown.
            if row not in reviewed and outcomes[row][0] in seen_labels:
                outcomes[row] = None, "dropped"
            seen_labels.add(outcomes[row][0])
    return outcomes


def _iter_table_rows(manifest: Manifest, plan: CleaningPlan, outcomes: list[Outcome]) -> Iterator[list[str]]:
    given = manifest.labels
    flag_sets = [set(plan.row_sets[name]) for name in plan.flag_columns]
    dense_columns = [getattr(manifest, field) for field in plan.manifest_columns]
    yield plan.header
    for row, (label, status) in enumerate(outcomes):
        if label is not None:
            cells = [manifest.ids[row], label, status, given[row]]
            cells += [column.get(row, "") for column in plan.sparse_columns.values()]
            cells += ["true" if row in rows else "false" for rows in flag_sets]
            yield cells + [str(column[row]) for column in dense_columns]


def _write_csv(path: Path, rows: Iterable[list[str]]) -> None:
    with open_atomic(path) as file:
        file.write("\ufeff")  # Excel needs the byte order mark to detect UTF-8.
        csv.writer(file).writerows(map(escape_formula, row) for row in rows)


def _write_workbook(path: Path, rows: Iterable[list[str]]) -> None:
    """Stores every cell with the string type, so that none needs escaping."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, Cell, WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("labels")

    def make_text_cell(value: str) -> Cell:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", value).encode(errors="backslashreplace").decode())
        cell.data_type = "s"
        return cell

    for row in rows:
        sheet.append([make_text_cell(value) if value else None for value in row])
    with open_atomic(path, binary=True) as file:
        workbook.save(file)


def _write_table(path: Path, rows: Iterable[list[str]], checksum_log: Path) -> None:
    """Writes `rows` to `path`. An existing file is replaced only if `checksum_log` shows it to be unedited output."""
    write_rows = {".csv": _write_csv, ".xlsx": _write_workbook}.get(path.suffix.lower())
    if write_rows is None:
        raise UserError(f"--out must end in .csv or .xlsx, got {path}.")
    checksums = checksum_log.read_text().split() if checksum_log.exists() else []
    if path.exists() and path.stat().st_size and compute_checksum(path) not in checksums:
        raise UserError(f"{path} was edited, or was not written by this command. Move it, or choose another --out.")
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_rows(path, rows)
    with contextlib.suppress(UserError):  # The audit's directory may be read-only.
        append_bytes(checksum_log, f"{compute_checksum(path)}\n".encode())


def write_cleaned_labels(
    directory: Path, review_paths: Sequence[Path], output_path: Path, options: Collection[str]
) -> collections.Counter[str]:
    """Writes the labels of the audit in `directory`, corrected by its decisions and `review_paths`, to `output_path`.

    `options` selects the treatment of unreviewed rows: `duplicates` and any options of `_RULES`. Returns the number of
    rows with each status, of `uncorrected` wrong labels that remain, and of `unmatched` decisions.
    """
    audit = read_audit(directory)
    manifest = audit.manifest
    review = match_decisions(collect_decisions(directory, audit, review_paths)[0], manifest)
    for path in (path for path in review_paths if path.suffix.lower() == ".json"):
        file_review = match_decisions(read_decisions(path), manifest)
        if file_review.num_unmatched and not file_review.latest:
            raise UserError(f"No decision in {path} is about an example of the audit in {directory}.")
    if output_path.suffix.lower() == ".xlsx" and len(manifest.ids) > _MAX_SHEET_ROWS:
        raise UserError(f"--out={output_path} can hold {_MAX_SHEET_ROWS:,} rows, got {len(manifest.ids):,}. Use .csv.")
    uncorrected = review.get_uncorrected_rows()
    plan = create_cleaning_plan(manifest)
    plan.row_sets["suspect"] = [*manifest.flagged, *uncorrected]
    outcomes = _compute_outcomes(manifest, plan, review, options)
    _write_table(output_path, _iter_table_rows(manifest, plan, outcomes), directory / ".cleaned")
    counts = collections.Counter(status for _, status in outcomes)
    counts["uncorrected"] = sum(outcomes[row][1] == "unreviewed" for row in uncorrected)
    counts["unmatched"] = review.num_unmatched
    return counts
