"""What an audit found, and its conversion to `examples.csv` and `summary.json` (formats in `docs/audit.md`)."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ec_jax.audit.loading import AuditDataset
from ec_jax.audit.problems.other_splits import OtherSplit
from ec_jax.audit.problems.search import DataProblems
from ec_jax.audit.review.decisions import Review
from ec_jax.audit.review.manifest import Manifest
from ec_jax.detection.result import LabelErrors
from ec_jax.runtime.errors import format_items
from ec_jax.runtime.files import write_csv

_ROWS_PER_BLOCK = 65_536


class Findings(NamedTuple):
    """Everything that an audit's output files show."""

    dataset: AuditDataset
    label_errors: LabelErrors
    """Refers to the input's labels, before corrections."""
    problems: DataProblems
    other_splits: list[OtherSplit]
    review: Review
    review_status: np.ndarray
    rows_by_score: np.ndarray
    """All row indices, by descending score."""

    @property
    def unreadable(self) -> list[tuple[str, str]]:
        return [] if self.dataset.images is None else self.dataset.images.unreadable


def add_findings_to_manifest(manifest: Manifest, findings: Findings) -> Manifest:
    problems = findings.problems
    class_index = {name: index for index, name in enumerate(manifest.classes)}
    other_names = [name for split in findings.other_splits for name in split.names]
    outliers = np.flatnonzero(problems.outlier)
    return manifest._replace(
        suggested=[class_index.get(name, -1) for name in findings.label_errors.suggested.tolist()],
        flagged=np.flatnonzero(findings.label_errors.flagged).tolist(),
        duplicates=problems.duplicates,
        leaks=[(row, other_names[index]) for row, index in problems.leaks.items()],
        outliers=outliers[np.argsort(-problems.outlier_score[outliers], kind="stable")].tolist(),
        blanks=np.flatnonzero(problems.blank).tolist(),
    )


def _densify_column(cells: dict[int, str], num_rows: int) -> np.ndarray:
    column = np.full(num_rows, "", object)
    column[list(cells)] = list(cells.values())
    return column


def _format_cells(values: np.ndarray) -> list[object]:
    if values.dtype == bool:
        return np.where(values, "true", "false").tolist()
    return (values.astype(float).round(4) if values.dtype.kind == "f" else values).tolist()


def write_examples(path: Path, manifest: Manifest, findings: Findings) -> None:
    errors = findings.label_errors
    num_rows = len(manifest.ids)
    columns = {
        "id": np.array(manifest.ids, object),
        "given_label": errors.given,
        "suggested_label": errors.suggested,
        "score": errors.score,
        "flagged": errors.flagged,
        **({} if errors.trusted is None else {"trusted": errors.trusted}),
        "duplicate_of": _densify_column(manifest.duplicate_of, num_rows),
        "conflict": findings.problems.conflict,
        "also_in": _densify_column(dict(manifest.leaks), num_rows),
        "outlier": findings.problems.outlier,
        "outlier_score": findings.problems.outlier_score,
        "blank": findings.problems.blank,
        "review": findings.review_status,
    }

    def iter_rows() -> Iterator[tuple[object, ...]]:
        for start in range(0, num_rows, _ROWS_PER_BLOCK):  # Formatting in blocks bounds the memory use.
            rows = findings.rows_by_score[start : start + _ROWS_PER_BLOCK]
            yield from zip(*(_format_cells(values[rows]) for values in columns.values()), strict=True)

    write_csv(path, list(columns), iter_rows())


def summarize_findings(findings: Findings, source: str) -> dict[str, Any]:
    """Returns the contents of `summary.json`, without the fitted model."""
    dataset, errors, problems, _, review, status, _ = findings
    warnings = [*dataset.warnings, *errors.warnings]
    if findings.unreadable:
        paths = format_items([f"{path} ({problem})" for path, problem in findings.unreadable])
        warnings.append(f"Unreadable images were left out; unreadable.csv lists them all: {paths}.")
    counts = {f"num_{name}": int(np.sum(status == name)) for name in ("kept", "changed", "removed")}
    return {
        "source": Path(source).absolute().name,
        "num_examples": len(dataset.ids),
        "num_flagged": int(errors.flagged.sum()),
        "num_unlabelled": int(errors.unlabelled.sum()),
        "num_trusted": None if errors.trusted is None else int(errors.trusted.sum()),
        "num_unreadable": len(findings.unreadable),
        "noise_rate": round(errors.noise_rate, 6),
        "noise_range": [round(bound, 6) for bound in errors.noise_range],
        "noise_statement": errors.noise_statement,
        "evidence": {name: round(weight, 3) for name, weight in errors.evidence.items()},
        "columns": None if dataset.columns is None else dataset.columns._asdict(),
        "informative": errors.informative,
        "classes": [entry._asdict() for entry in errors.classes],
        "confusions": [entry._asdict() for entry in errors.confusions[:100]],
        "warnings": warnings,
        "num_duplicates": sum(len(group) - 1 for group in problems.duplicates),
        "num_conflicts": sum(bool(problems.conflict[group[0]]) for group in problems.duplicates),
        "num_in_other_splits": len(problems.leaks),
        "num_outliers": int(problems.outlier.sum()),
        "num_blank": int(problems.blank.sum()),
        "review": counts | {"num_wrong": len(review.get_uncorrected_rows()), "num_unmatched": review.num_unmatched},
    }
