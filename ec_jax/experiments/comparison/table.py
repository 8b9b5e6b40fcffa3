"""The definition of a comparison: a table with one row per method and one column per experimental setting."""

import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from ec_jax import methods
from ec_jax.data import noise
from ec_jax.runtime.errors import UserError, make_unknown_name_error

_NO_OVERRIDES: Mapping[str, Any] = types.MappingProxyType({})


class PublishedSelection(NamedTuple):
    """The noise rate after a selection in percent, and the counts of cut and of mislabelled cut examples."""

    noise_left: float | None = None
    cut: int | None = None
    cut_mislabelled: int | None = None


class Row(NamedTuple):
    """One method in a comparison. `label` is the name to display, and `overrides` are config values by dotted key."""

    label: str
    method: str
    published: Sequence[float | None] = ()
    """The published accuracy in percent for each column, or None where there is none."""
    overrides: Mapping[str, Any] = _NO_OVERRIDES
    classifier: str = ""
    """In a few-shot table, the classifier to report: `support_only`, `ICIR` or `ICIC`."""
    note: str = ""
    """Any other published result, such as the training time."""
    selections: Sequence[PublishedSelection] = ()
    """The published selection for each column, if the source gives them."""


class Setting(NamedTuple):
    """One column, such as a data set with one kind of label noise. `label` and `overrides` are as in `Row`."""

    label: str
    config: str
    overrides: Mapping[str, Any] = _NO_OVERRIDES
    test_index: int = 0
    """The index of the test split to report or, in a few-shot table, an index into `fewshot.shots`."""
    metric: str = "top1"


class Cell(NamedTuple):
    """One method in one setting, with its published results. `runs` maps each seed's work directory to its config."""

    row: Row
    column: Setting
    published: float | None
    selection: PublishedSelection
    runs: dict[Path, ConfigDict]


class ComparisonTable(NamedTuple):
    """A comparison. `source` cites its published results.

    Some configs choose the network or schedule by method. If `reference_method` is set, every row uses the config's
    settings for that method, except for those under `method`.
    """

    title: str
    source: str
    columns: Sequence[Setting]
    rows: Sequence[Row]
    reference_method: str = ""

    def select_cells(self, method_names: Sequence[str], column_numbers: Sequence[int]) -> "ComparisonTable":
        """Keeps the rows of `method_names` and the 1-based `column_numbers`. An empty sequence keeps all."""
        valid_names = {row.method for row in self.rows}
        if unknown_names := [name for name in method_names if name not in valid_names]:
            raise make_unknown_name_error("method for this table", unknown_names[0], valid_names)
        if invalid := [number for number in column_numbers if not 1 <= number <= len(self.columns)]:
            choices = "; ".join(f"{number}: {column.label}" for number, column in enumerate(self.columns, 1))
            raise UserError(f"--columns must be among {choices}. Got {invalid[0]}.")
        indices = [number - 1 for number in column_numbers] or range(len(self.columns))

        def select_columns(values: Sequence[Any]) -> list[Any]:
            return [values[i] for i in indices] if values else []

        rows = [
            row._replace(published=select_columns(row.published), selections=select_columns(row.selections))
            for row in self.rows
            if not method_names or row.method in method_names
        ]
        return self._replace(columns=select_columns(self.columns), rows=rows)

    def replace_config(self, config: str) -> "ComparisonTable":
        """Returns the comparison with `config` in every column, for example to run it at a smaller scale."""
        columns = [column._replace(config=config) for column in self.columns]
        return self._replace(title=f"{self.title}, with {config} in place of the published config", columns=columns)


def create_noise_column(config: str, kind: str, rate: float, label_prefix: str = "") -> Setting:
    """Creates a column that adds synthetic label noise of `kind` at `rate` to `config`."""
    return Setting(f"{label_prefix}{kind} {rate:.0%}", config, {"noise.kind": kind, "noise.rate": rate})


def create_custom_table(config: str, method_names: Sequence[str], noise_specs: Sequence[str]) -> ComparisonTable:
    """Creates a table of `method_names` (all if empty), with one column per noise spec, such as `symmetric:0.4`."""
    columns = []
    for spec in noise_specs:
        kind, _, rate = spec.partition(":")
        if kind not in noise.KINDS:
            raise make_unknown_name_error("kind of noise", kind, noise.KINDS)
        try:
            columns.append(create_noise_column(config, kind, 0.0 if kind == "none" and not rate else float(rate)))
        except ValueError:
            raise UserError(f"--noise {spec} needs a rate, as in {kind}:0.4.") from None
    rows = [Row(name, name) for name in method_names or methods.list_methods()]
    return ComparisonTable(config, "", columns or [Setting(config, config)], rows)
