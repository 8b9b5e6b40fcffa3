"""The result of `find_label_errors`."""

import dataclasses
import html
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ec_jax.data.labels import EncodedLabels
from ec_jax.detection.decision import LabelEstimate
from ec_jax.detection.estimator import MIN_CLASS_SIZE
from ec_jax.runtime.errors import format_items

if TYPE_CHECKING:
    import pandas as pd

    from ec_jax.features.columns import EncodedTable

_MAX_POINT_ERROR = 0.03
"""A noise rate whose range lies within this much of it is stated as one number."""


class ClassRecord(NamedTuple):
    """Statistics of the examples that have one given label."""

    label: Any
    size: int
    num_flagged: int
    noise_rate: float | None
    """The estimated fraction of these examples that are mislabelled, or None if the class could not be scored."""


class Confusion(NamedTuple):
    """The number of flagged examples that have one pair of given and suggested labels."""

    given: Any
    suggested: Any
    size: int


@dataclasses.dataclass(frozen=True, repr=False)
class LabelErrors:
    """The result of `find_label_errors`. Arrays follow the order of the input, and labels keep the caller's values.

    Attributes:
        given: `[n]`, the labels that were passed in.
        flagged: `bool[n]`, whether each label is probably wrong.
        score: `float[n]`, the estimated probability that each label is wrong.
        suggested: `[n]`, the most probable class for a flagged or unlabelled example, and the given label for the rest.
        noise_rate: the estimated fraction of wrong labels, which is the mean `score` of the labelled rows.
        noise_range: the lowest and highest rate that the data allow. It contains `noise_rate`.
        unlabelled: `bool[n]`, the rows without a label. They score 0, are not flagged, and have a suggested label.
        evidence: the name of each model that scored the labels, and its weight in the blend.
        informative: False if the input predicts the labels no better than random guessing. Then nothing is flagged, and
            `noise_rate` is that of random labels.
        classes: a `ClassRecord` for each given label.
        confusions: the flagged examples counted by given and suggested label, with the largest count first.
        warnings: messages about anything that could not be scored.
        trusted: `bool[n]`, the examples that Knockoffs-SPR selects as correctly labelled, or None without `q`.
        index: the index of the input, if that was a pandas object.
        columns_used: the columns of a data frame that served as features.
        columns_left_out: the frame's other columns, with the reason for each.

    Examples:

    >>> import numpy as np
    >>> from ec_jax import find_label_errors
    >>> labels = np.arange(300) % 3
    >>> features = np.eye(3)[labels] + 0.1 * np.random.default_rng(0).standard_normal((300, 3))
    >>> labels[4] = 2
    >>> result = find_label_errors(features, labels)
    >>> result.confusions
    [Confusion(given=2, suggested=1, size=1)]
    >>> int(result.to_dataframe().index[0])
    4
    """

    given: np.ndarray
    flagged: np.ndarray
    score: np.ndarray
    suggested: np.ndarray
    noise_rate: float
    noise_range: tuple[float, float]
    unlabelled: np.ndarray
    evidence: dict[str, float]
    informative: bool
    classes: list[ClassRecord]
    confusions: list[Confusion]
    warnings: list[str]
    trusted: np.ndarray | None = None
    index: Any = None
    columns_used: list[str] = dataclasses.field(default_factory=list)
    columns_left_out: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def noise_statement(self) -> str:
        """The noise rate in words, such as `about 9.8%` or `between 0% and 23%, because the classes overlap`."""
        low, high = self.noise_range
        if not self.informative:
            return "unknown, because the labels cannot be predicted"
        if max(high - self.noise_rate, self.noise_rate - low) <= _MAX_POINT_ERROR:
            return f"about {self.noise_rate:.1%}"
        return f"between {math.floor(100 * low)}% and {math.ceil(100 * high)}%, because the classes overlap"

    @property
    def noise_rate_by_class(self) -> dict[Any, float | None]:
        """The estimated fraction of wrong labels for each given label, or None where it could not be scored."""
        return {record.label: record.noise_rate for record in self.classes}

    def to_dataframe(self) -> "pd.DataFrame":
        """Returns a table with a row for each example, sorted by descending score and indexed like the input."""
        import pandas as pd

        columns = {
            "given_label": self.given,
            "suggested_label": self.suggested,
            "score": self.score,
            "flagged": self.flagged,
        }
        if self.trusted is not None:
            columns["trusted"] = self.trusted
        return pd.DataFrame(columns, index=self.index).sort_values("score", ascending=False, kind="stable")

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{html.escape(line)}</p>" for line in repr(self).splitlines())
        return lines + self.to_dataframe().head(10).to_html()

    def __repr__(self) -> str:
        unlabelled = int(self.unlabelled.sum())
        lines = []
        if self.informative:
            flagged = f"{self.flagged.sum():,} of {len(self.flagged) - unlabelled:,} labels flagged"
            amount, _, reason = self.noise_statement.partition(", ")
            explanation = f" The rate is a range, {reason}." if reason else ""
            lines.append(f"{flagged}; {amount} seem wrong.{explanation}")
        if unlabelled:
            lines.append(f"Unlabelled rows, which are not judged: {unlabelled:,}.")
        if self.columns_left_out:
            reasons = [f"{name!r} {reason}" for name, reason in self.columns_left_out.items()]
            lines.append(f"Columns left out: {format_items(reasons)}.")
        return "\n".join([*lines, *self.warnings])


def _list_warnings(estimate: LabelEstimate, records: list[ClassRecord]) -> list[str]:
    if not estimate.informative:
        return [
            "Right and wrong labels could not be told apart, so nothing is flagged, and the noise rate is unknown. "
            "The features may say too little about the classes, the labels may be random or in another order than "
            "the rows, or there may be too few rows."
        ]
    if small := [record.label for record in records if record.noise_rate is None]:
        return [
            f"Classes with under {MIN_CLASS_SIZE} distinct examples are not judged; check them yourself: "
            f"{format_items(small)}."
        ]
    return []


def build_label_errors(estimate: LabelEstimate, given: EncodedLabels, table: "EncodedTable | None") -> LabelErrors:
    """Translates `estimate` from class indices back to the caller's labels."""
    classes, codes, values = given
    names = classes.tolist()
    flagged = estimate.flagged
    summands = None, flagged, estimate.score, estimate.scored
    totals = (np.bincount(codes + 1, weights, len(classes) + 1)[1:].tolist() for weights in summands)
    records = [
        ClassRecord(name, size, int(flag_count), score_sum / size if scored_count else None)
        for name, size, flag_count, score_sum, scored_count in zip(names, *totals, strict=True)
        if size
    ]
    keys, counts = np.unique((codes.astype(int) * len(names) + estimate.alternative_class)[flagged], return_counts=True)
    pairs = zip(keys.tolist(), counts.tolist(), strict=True)
    confusions = [Confusion(names[key // len(names)], names[key % len(names)], count) for key, count in pairs]
    return LabelErrors(
        given=np.array(values),
        flagged=flagged,
        score=estimate.score,
        suggested=np.where(flagged | (codes < 0), classes[estimate.alternative_class], values),
        noise_rate=estimate.noise_rate,
        noise_range=estimate.noise_range,
        unlabelled=codes < 0,
        evidence=estimate.evidence,
        informative=estimate.informative,
        classes=records,
        confusions=sorted(confusions, key=lambda confusion: -confusion.size),
        warnings=[*(table.notes if table else ()), *_list_warnings(estimate, records)],
        columns_used=table.used if table else [],
        columns_left_out=table.left_out if table else {},
    )
