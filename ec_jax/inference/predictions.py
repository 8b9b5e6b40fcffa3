"""The result of `predict`, for every kind of model."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import PathLike, escape_csv_cell, write_csv

if TYPE_CHECKING:
    import pandas as pd

_CSV_BLOCK_SIZE = 4096


class PredictOptions(NamedTuple):
    top_k: int = 1
    probabilities: bool = False
    embeddings: bool = False


@dataclasses.dataclass(eq=False)
class Predictions:
    """One entry per example, in input order or, for a directory, sorted by path."""

    ids: list[str]
    """For a directory, the relative paths; for files, the paths as given; otherwise a table's ids or row numbers."""
    labels: list[str | None]
    """The predicted class names; None for an unreadable image."""
    confidence: np.ndarray
    """The probability of the predicted class, or NaN."""
    problems: list[str]
    """The error message for an unreadable image, or an empty string."""
    class_names: tuple[str, ...]
    top_labels: np.ndarray
    """`[n, top_k]`: class names by descending probability."""
    top_confidence: np.ndarray
    """`[n, top_k]`: their probabilities."""
    probabilities: np.ndarray | None = None
    """`float32[n, classes]` in the order of `class_names`, if requested."""
    embeddings: np.ndarray | None = None
    """`float32[n, width]`, the inputs of the model's last layer, if requested."""
    warnings: tuple[str, ...] = ()
    """Messages about what was skipped or assumed in reading a table."""

    def _get_columns(self) -> dict[str, np.ndarray]:
        columns = {"id": np.array(self.ids, object), "predicted_label": self.top_labels[:, 0]}
        columns |= {"confidence": self.confidence, "problem": np.array(self.problems, object)}
        for k in range(1, self.top_labels.shape[1]):
            columns |= {f"label_{k + 1}": self.top_labels[:, k], f"confidence_{k + 1}": self.top_confidence[:, k]}
        if self.probabilities is not None:
            columns |= {f"p_{name}": self.probabilities[:, k] for k, name in enumerate(self.class_names)}
        return columns

    def to_csv(self, path: PathLike) -> None:
        """Writes `id`, `predicted_label`, `confidence` and `problem`, then the top classes and all probabilities."""
        columns = self._get_columns()

        def generate_rows() -> Iterator[tuple[object, ...]]:
            for start in range(0, len(self.ids), _CSV_BLOCK_SIZE):
                block = (_format_cells(column[start : start + _CSV_BLOCK_SIZE]) for column in columns.values())
                yield from zip(*block, strict=True)

        write_csv(Path(path), list(map(escape_csv_cell, columns)), generate_rows())

    def to_dataframe(self) -> "pd.DataFrame":
        """Returns the columns of `to_csv`, without rounding."""
        import pandas as pd

        return pd.DataFrame(self._get_columns())

    def _repr_html_(self) -> str:
        return self.to_dataframe().to_html(index=False, max_rows=10, max_cols=12, show_dimensions=True)


def _format_cells(values: np.ndarray) -> list[object]:
    if values.dtype.kind == "f":
        values = np.where(np.isnan(values), None, values.astype(float).round(4))  # type: ignore[call-overload]
    return values.tolist()


def collect_predictions(
    blocks: Iterable[tuple[np.ndarray, np.ndarray | None]],
    ids: list[str],
    problems: dict[int, str],
    class_names: Sequence[str],
    options: PredictOptions,
) -> Predictions:
    """Concatenates `blocks` of (probabilities, embeddings), which omit the rows in `problems`."""
    if options.top_k < 1:
        raise UserError(f"top_k must be >= 1, got {options.top_k}.")
    k = min(options.top_k, len(class_names))
    remaining_rows = np.delete(np.arange(len(ids)), list(problems))
    top_classes = np.full((len(ids), k), -1)
    top_probs = np.full((len(ids), k), np.nan)
    optional: dict[str, Any] = {}
    for probabilities, embeddings in blocks:
        rows, remaining_rows = np.split(remaining_rows, [len(probabilities)])
        order = probabilities.argmax(1)[:, None] if k == 1 else np.argsort(-probabilities, kind="stable")[:, :k]
        top_classes[rows] = order
        top_probs[rows] = np.take_along_axis(probabilities, order, 1)
        for field, block in ("probabilities", probabilities), ("embeddings", embeddings):
            if block is not None and getattr(options, field):
                if field not in optional:
                    optional[field] = np.full((len(ids), block.shape[1]), np.nan, np.float32)
                optional[field][rows] = block
    top_labels = np.array([*class_names, None], object)[top_classes]
    labels = top_labels[:, 0].tolist()
    messages = [problems.get(row, "") for row in range(len(ids))]
    return Predictions(ids, labels, top_probs[:, 0], messages, tuple(class_names), top_labels, top_probs, **optional)
