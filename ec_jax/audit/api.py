"""`ec-jax audit` as a Python function."""

import html
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ec_jax.audit.loading import AuditInput
from ec_jax.audit.run import AuditOptions, audit_dataset
from ec_jax.runtime.errors import make_unknown_name_error
from ec_jax.runtime.files import PathLike, unescape_csv_cell

if TYPE_CHECKING:
    import pandas as pd

OPTION_NAMES = (*AuditInput._fields[1:], *AuditOptions._fields)


class AuditSummary(dict[str, Any]):
    """The contents of `summary.json`. A notebook displays the main results and the ten highest-scoring examples."""

    def __init__(self, summary: dict[str, Any], output_directory: Path) -> None:
        super().__init__(summary)
        self.output_directory = output_directory.absolute()

    def to_dataframe(self, num_rows: int | None = None) -> "pd.DataFrame":
        """Reads the first `num_rows` rows of `examples.csv`, by descending score. Ids and labels are strings."""
        import pandas as pd

        converters = dict.fromkeys(("id", "given_label", "suggested_label", "duplicate_of"), unescape_csv_cell)
        return pd.read_csv(self.output_directory / "examples.csv", converters=converters, nrows=num_rows)

    def _repr_html_(self) -> str:
        lines = [f"Flagged {self['num_flagged']:,} labels. The fraction that is wrong is {self['noise_statement']}."]
        if "model" in self:
            lines.append(describe_model(self["model"]))
        lines += [*self["warnings"], f"The report is {self.output_directory / 'report.html'}."]
        return "".join(f"<p>{html.escape(line)}</p>" for line in lines) + self.to_dataframe(10).to_html(index=False)


def describe_model(model: dict[str, Any]) -> str:
    """Formats the `model` entry of a summary: the model's type and its estimated accuracy."""
    return (
        "The model is {description}. Its accuracy on true labels is about {estimate:.0%}, and likely between {low:.0%} "
        "and {high:.0%}; it agrees with {agreement:.1%} of held-out labels as they are given."
    ).format(**model, **model["accuracy"])


def parse_audit_options(source: PathLike, options: dict[str, Any]) -> tuple[AuditInput, AuditOptions]:
    """Validates the keyword `options` of `run_audit`, and splits them into the two records that an audit takes."""
    values: dict[str, Any] = {"source": os.fspath(source)} | options
    for name, value in options.items():
        if name not in OPTION_NAMES:
            raise make_unknown_name_error("option", name, OPTION_NAMES)
        if isinstance(value, os.PathLike):
            values[name] = os.fspath(value)
        elif name.endswith("_columns") and isinstance(value, str):
            values[name] = [value]
    input_values = {name: values.pop(name) for name in AuditInput._fields if name in values}
    return AuditInput(**input_values), AuditOptions(**values)


def run_audit(source: PathLike, out: PathLike = "audit", **options: Any) -> AuditSummary:
    """Runs `ec-jax audit`, and returns the contents of its `summary.json`.

    Args:
        source: a directory of images, a table, a `.npy` file of features, or a TFDS name.
        out: the output directory.
        **options: the command's options, such as `label_column="species"` for `--label-column species`.

    Example:
        >>> import ec_jax
        >>> ec_jax.run_audit("photos", "audit").to_dataframe().head()  # doctest: +SKIP
    """
    audit_input, audit_options = parse_audit_options(source, options)
    output_directory = Path(out).expanduser()
    return AuditSummary(audit_dataset(audit_input, output_directory, audit_options), output_directory)
