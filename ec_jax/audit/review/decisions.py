"""Review decisions, their file format, and how they are matched to rows. `report/scripts/decisions.js` mirrors this."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ec_jax.audit import identity
from ec_jax.audit.review.manifest import Manifest
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import FORMAT_VERSION, translate_read_errors, write_json

ANSWERS = {"label": ["keep", "change", "remove", ""], "sample": ["right", "wrong", "unsure", ""]}
"""The valid answers to each question. The empty answer retracts an earlier one."""
NOT_A_REVIEW = "{} is not a review. Save one with the button at the top of the audit's report.html."


class Decision(NamedTuple):
    """One answer about one example. The report stores the fields in the browser in this order."""

    id: str
    given: str
    """The example's label at the time of the decision."""
    question: str
    answer: str
    label: str
    """The corrected label. It differs from `given` only if `answer` is `change`."""
    time: float = 0
    """Unix time in milliseconds. The latest answer to a question overrides the others."""
    key: str = ""
    basis: str = ""


class Review(NamedTuple):
    """Decisions, matched to the rows of one manifest."""

    latest: dict[tuple[str, int], Decision]
    """Keyed by question and row."""
    unmatched: list[Decision]
    """Decisions whose example was deleted or relabelled. They are kept in case it is restored."""

    @property
    def num_unmatched(self) -> int:
        return sum(bool(decision.answer) for decision in self.unmatched)

    @property
    def decisions(self) -> list[Decision]:
        return [*self.latest.values(), *self.unmatched]

    def get_answers(self, question: str) -> dict[int, str]:
        """Maps rows to their non-empty answers to `question`."""
        answers = {row: decision.answer for (kind, row), decision in self.latest.items() if kind == question}
        return {row: answer for row, answer in answers.items() if answer}

    def get_reviewed_labels(self) -> dict[int, str | None]:
        """Maps rows to the labels that the reviewer confirmed or chose, or to None for removed rows."""
        right_rows = [row for row, answer in self.get_answers("sample").items() if answer == "right"]
        labels: dict[int, str | None] = {row: self.latest["sample", row].label for row in right_rows}
        for row, answer in self.get_answers("label").items():
            labels[row] = None if answer == "remove" else self.latest["label", row].label
        return labels

    def get_uncorrected_rows(self) -> list[int]:
        """Returns the sampled rows with the verdict `wrong` and no reviewed label."""
        reviewed = self.get_reviewed_labels()
        return [row for row, answer in self.get_answers("sample").items() if answer == "wrong" and row not in reviewed]


def get_review_status(given_label: str, reviewed_label: str | None) -> str:
    if reviewed_label is None:
        return "removed"
    return "kept" if reviewed_label == given_label else "changed"


def match_decisions(decisions: Iterable[Decision], manifest: Manifest) -> Review:
    """Matches each decision to a row by its key, or else by its id where `manifest.basis` allows that."""
    decisions = sorted(decisions, key=lambda decision: decision.time)
    referenced = {name for decision in decisions for name in (decision.key, decision.id)}
    row_by_key = {key: row for row, key in enumerate(manifest.keys) if key and key in referenced}
    row_by_id = {name: row for row, name in enumerate(manifest.ids) if name in referenced}
    labels = manifest.labels
    valid_labels = {*manifest.classes, ""}

    def find_row(decision: Decision) -> int | None:
        if decision.key in row_by_key:
            return row_by_key[decision.key]
        row = row_by_id.get(decision.id)
        if row is None or not decision.key or not manifest.basis:
            return row
        same_content = decision.key.partition("-")[0] == manifest.keys[row].partition("-")[0]
        id_suffices = same_content or manifest.basis != identity.BY_ID_AND_CONTENT
        return row if decision.basis == manifest.basis and id_suffices else None

    latest = {}
    unmatched = {}
    for decision in decisions:
        row = find_row(decision)
        is_current = row is not None and labels[row] in (decision.given, decision.label)
        if row is not None and (decision.answer == "remove" or (is_current and decision.label in valid_labels)):
            matched = decision._replace(id=manifest.ids[row], key=manifest.keys[row], basis=manifest.basis)
            latest[decision.question, row] = matched
        else:
            unmatched[decision.question, decision.key or decision.id] = decision
    return Review(latest, list(unmatched.values()))


def _parse_decision(entry: object) -> Decision | None:
    """Returns None if the JSON value `entry` is not a valid decision."""
    if not isinstance(entry, dict):
        return None
    fields: dict[str, Any] = {name: entry.get(name, Decision._field_defaults.get(name)) for name in Decision._fields}
    valid_time = isinstance(fields["time"], int | float) and 0 <= fields["time"] < 2**53
    valid_types = all(isinstance(value, str) for name, value in fields.items() if name != "time")
    is_valid = valid_time and valid_types and fields["answer"] in ANSWERS.get(fields["question"], [])
    return Decision(**fields) if is_valid else None


def read_decisions(path: Path) -> list[Decision]:
    """Reads a review that the report saved, or an audit's `decisions.json`."""
    with translate_read_errors(path):
        content = json.loads(path.read_bytes())
    match content:
        case {"decisions": list(entries), "format_version": int(version) | float(version)}:
            if version > FORMAT_VERSION:
                raise UserError(f"{path} has format_version {version}, newer than {FORMAT_VERSION}. Upgrade ec_jax.")
        case _:
            raise UserError(NOT_A_REVIEW.format(path))
    decisions = []
    for number, entry in enumerate(entries, 1):
        if (decision := _parse_decision(entry)) is None:
            raise UserError(f"Decision {number} in {path} is not valid: {str(entry)[:200]}. Correct or remove it.")
        decisions.append(decision)
    return decisions


def write_decisions(path: Path, decisions: Iterable[Decision]) -> None:
    write_json(path, {"decisions": [decision._asdict() for decision in decisions]})
