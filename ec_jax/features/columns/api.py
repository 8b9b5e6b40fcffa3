"""Selects the columns of a table that can serve as features, and fits their encoder."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from ec_jax.features.columns import kinds, leaks
from ec_jax.features.columns.encoding import ColumnEncoder, TableEncoder, embed_text_columns
from ec_jax.features.columns.kinds import ParsedColumn
from ec_jax.features.defaults import DEFAULT_TEXT_MODEL
from ec_jax.runtime.errors import UserError, format_items

MAX_CELLS = 2**31
"""The maximum size of the feature matrix."""

_MAX_ONE_HOT_CELLS = 2**28
_TEXT_WIDTH = 384


class EncodedTable(NamedTuple):
    """A table's features, and which columns they come from."""

    features: np.ndarray
    """Finite `float32[n, d]`. Numbers keep their units, dates are days, and free text comes last."""
    used: list[str]
    left_out: dict[str, str]
    """The reason for each unused column, worded to follow its name, as in `has only one value`."""
    caption: str | None
    """The text column with the longest cells, if it is used. The report shows it with each row."""
    notes: list[str]
    encoding: TableEncoder


def _is_informative(embeddings: np.ndarray, codes: np.ndarray) -> bool:
    """Tests by permutation whether the between-class scatter of `embeddings` depends on the labels `codes`."""
    centred = embeddings - embeddings.mean(0)
    _, starts, sizes = np.unique(np.sort(codes), return_index=True, return_counts=True)

    def compute_scatter(labels: np.ndarray) -> float:
        return float((np.square(np.add.reduceat(centred[np.argsort(labels)], starts)).sum(1) / sizes).sum())

    rng = np.random.default_rng(0)
    null_scatters = [compute_scatter(rng.permutation(codes)) for _ in range(20)]
    return bool(compute_scatter(codes) > np.mean(null_scatters) + 4 * np.std(null_scatters))


def _parse_columns(frame: pd.DataFrame, label_name: object, keep: Collection[str]) -> tuple[dict, dict[str, str]]:
    """Returns a `ParsedColumn` for every usable column of `frame`, and a reason for every other, by name."""
    columns: dict[str, ParsedColumn] = {}
    left_out: dict[str, str] = {}
    for number, (header, series) in enumerate(frame.items(), 1):
        name = f"{header} (column {number})" if str(header) in columns or str(header) in left_out else str(header)
        try:
            if name not in keep and leaks.is_named_like_label(name, label_name):
                raise kinds.UnusableColumnError("is named like the labels")
            columns[name] = kinds.infer_column(series)
        except kinds.UnusableColumnError as error:
            left_out[name] = str(error)
    return columns, left_out


def encode_columns(
    frame: pd.DataFrame,
    label_codes: np.ndarray,
    *,
    classes: Collection[object] = (),
    label_name: object = "label",
    keep: Collection[str] = (),
    text_model: str = DEFAULT_TEXT_MODEL,
) -> EncodedTable:
    """Encodes numbers, vectors, dates, categories and free text. `docs/audit.md` has the rules.

    Args:
        frame: the columns, of any dtypes. Messages identify rows by its index.
        label_codes: `int[n]` class indices, with -1 for unlabelled rows.
        classes: the class names, to detect a column with other labels for the same rows.
        label_name: the name of the label column, to detect a column such as `species_old`.
        keep: columns to use even if they seem to leak the label.
        text_model: the sentence model, as a name on huggingface.co or a directory.

    Raises:
        UserError: if no column is usable, a cell is infinite or ambiguous, or the matrix would exceed `MAX_CELLS`.
    """
    if len(frame) != len(label_codes):
        raise UserError(f"The table has {len(frame):,} rows, but there are {len(label_codes):,} labels.")
    columns, left_out = _parse_columns(frame, label_name, keep)
    texts = {name: np.mean(list(map(len, column.names))) for name, column in columns.items() if column.kind == "text"}
    categorical_count = sum(column.kind == "categories" for column in columns.values())
    max_categories = int(np.clip(_MAX_ONE_HOT_CELLS // max(1, len(frame) * categorical_count), 4, kinds.MAX_CATEGORIES))
    encoders = {name: ColumnEncoder.from_column(column, max_categories) for name, column in columns.items()}
    rows = leaks.sample_rows(label_codes)

    def encode_sample(name: str) -> np.ndarray:
        if name in texts:
            return embed_text_columns([columns[name]], rows, text_model)
        return encoders[name].encode_rows(columns[name], rows)

    def drop_column(name: str, reason: str) -> None:
        if name not in keep:
            left_out[name] = reason
            del columns[name]

    notes = []
    # Beside other columns, uninformative text such as names or remarks would add hundreds of noise features.
    for name in texts if len(columns) > 1 else ():
        try:
            if not _is_informative(encode_sample(name), label_codes[rows]) and len(columns) > 1:
                drop_column(name, "is text that says nothing about the labels")
        except UserError as error:
            if len(texts) == len(columns) or text_model != DEFAULT_TEXT_MODEL:
                raise
            drop_column(name, "is text, and the model for it could not be loaded")
            notes.append(f"The text in {name!r} is not used. {error}")
    for name, reason in leaks.find_leaks(columns, encode_sample, label_codes, classes).items():
        drop_column(name, reason)

    if not columns:
        reasons = format_items([f"{name!r} {reason}" for name, reason in left_out.items()]) or "the table has no others"
        raise UserError(f"There are no columns of features to check the labels against: {reasons}.")
    width = sum(encoders[name].width for name in columns) + (0 if texts.keys().isdisjoint(columns) else _TEXT_WIDTH)
    if len(frame) * width > MAX_CELLS:
        raise UserError(
            f"{len(frame):,} rows of {width:,} features are over the limit of {MAX_CELLS:,} values. "
            "Leave out some columns, or audit the rows in parts."
        )
    order = sorted(columns, key=lambda name: texts.get(name, 0))
    encoder = TableEncoder({name: encoders[name] for name in order}, text_model)
    caption = max(texts, key=texts.__getitem__, default=None)
    notes += [f"The column {name!r} {column.note}." for name, column in columns.items() if column.note]
    features = encoder.encode_parsed_columns(columns)
    return EncodedTable(features, list(columns), left_out, caption if caption in columns else None, notes, encoder)
