"""Writes the results of a comparison's finished runs as Markdown, CSV and a plot."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ec_jax.config import flatten_settings
from ec_jax.experiments.comparison.table import Cell, ComparisonTable
from ec_jax.runtime import charts
from ec_jax.runtime.files import open_atomic, read_json, translate_write_errors, write_csv

Record = dict[str, Any]


def is_finished(workdir: Path) -> bool:
    return (workdir / "summary.json").exists() and (workdir / "timing.json").exists()


def _read_metrics(workdir: Path, cell: Cell) -> Record:
    summary = read_json(workdir / "summary.json")
    timing = read_json(workdir / "timing.json")
    if cell.row.classifier:
        accuracies = [entry["accuracy"] for entry in summary["fewshot"] if entry["classifier"] == cell.row.classifier]
    else:
        accuracies = [test[cell.column.metric] for test in summary["tests"].values()]
    noise_rate = summary.get("kept_noise_rate")
    rounds = summary.get("rounds", [])
    mislabelled_counts = [entry["num_cut_mislabelled"] for entry in rounds]
    return {
        "accuracy": 100 * accuracies[cell.column.test_index] if cell.column.test_index < len(accuracies) else None,
        "noise_left": None if noise_rate is None else 100 * noise_rate,
        "kept": summary.get("num_kept"),
        "cut": sum(entry["num_cut"] for entry in rounds),
        "cut_mislabelled": None if None in mislabelled_counts else sum(mislabelled_counts),
        "seconds": timing["epochs"] + timing["selection"],
        "selection_seconds": timing["selection"],
    }


def _summarize_cell(cell: Cell) -> Record:
    """Returns the CSV row of `cell`: its metrics averaged over the finished seeds, and the published values."""
    runs = [_read_metrics(workdir, cell) for workdir in cell.runs if is_finished(workdir)]
    record: Record = {"setting": cell.column.label, "method": cell.row.label, "seeds": len(runs)}
    for name in "accuracy", "noise_left", "kept", "cut", "cut_mislabelled", "seconds", "selection_seconds":
        values = [run[name] for run in runs if run[name] is not None]
        record[name] = round(statistics.fmean(values), 2) if values else None
        if name == "accuracy":
            record["accuracy_std"] = round(statistics.stdev(values), 2) if len(values) > 1 else None
    record |= {"published_accuracy": cell.published, "published_note": cell.row.note}
    return record | {f"published_{name}": value for name, value in cell.selection._asdict().items()}


def _format_duration(seconds: float) -> str:
    if seconds < 1000:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _format_record(record: Record) -> dict[str, str]:
    """Returns the cells of a Markdown row, by column header."""

    def format_fields(**templates: str) -> str:
        return "".join(template.format(record[key]) for key, template in templates.items() if record[key] is not None)

    return {
        "Method": record["method"],
        "Accuracy, %": format_fields(accuracy="{:.1f}", accuracy_std=" ± {:.1f}"),
        "Published": "; ".join(filter(None, [format_fields(published_accuracy="{:g}"), record["published_note"]])),
        "Kept": format_fields(kept="{:,.0f}"),
        "Noise left, %": format_fields(noise_left="{:.1f}"),
        "Published noise left": format_fields(published_noise_left="{:g}"),
        "Cut (wrong)": format_fields(cut="{:.0f}", cut_mislabelled=" ({:.0f})") if record["cut"] else "",
        "Published cut": format_fields(published_cut="{}", published_cut_mislabelled=" ({})"),
        "Time": _format_duration(record["seconds"]) if record["seeds"] else "",
        "Selecting": _format_duration(record["selection_seconds"]) if record["selection_seconds"] else "",
        "Seeds": str(record["seeds"]),
    }


def _describe_setup(cells: Sequence[Cell]) -> str:
    """Describes the training setup common to the `cells` of one column, or lists the settings that differ."""
    configs = [next(iter(cell.runs.values())) for cell in cells]
    settings = [flatten_settings(config) for config in configs]
    keys = [key for key in settings[0] if not key.startswith(("method.", "fewshot."))]
    if differing := [key for key in keys if any(other.get(key) != settings[0][key] for other in settings[1:])]:
        return f"The config gives these methods different settings for {', '.join(differing)}."
    if "fewshot" in configs[0] and configs[0].fewshot.features:
        return "Every row uses the same saved features."
    model = configs[0].model
    train = configs[0].train
    description = (
        f"Every row trains {model.name} from {model.weights or 'scratch'}, with {train.optimizer} at a learning rate "
        f"of {train.learning_rate:g}, batches of {train.batch_size} and {train.epochs} epochs for a full stage."
    )
    for cell, cell_settings in zip(cells, settings, strict=True):
        if epochs := cell_settings.get("method.pretrain.epochs"):
            description += f" {cell.row.label} first pretrains for {epochs} epochs."
    return description


def _format_markdown(table: ComparisonTable, cells: Sequence[Cell], records: Sequence[Record]) -> Iterator[str]:
    yield f"# {table.title}\n"
    if table.source:
        yield f"Published figures: {table.source}. A method with no seeds has not run yet.\n"
    for start in range(0, len(cells), len(table.rows)):
        column = slice(start, start + len(table.rows))
        rows = [_format_record(record) for record in records[column]]
        headers = [header for header in rows[0] if any(row[header] for row in rows)]
        yield f"## {cells[start].column.label}\n\n{_describe_setup(cells[column])}\n"
        yield f"| {' | '.join(headers)} |\n{'|---' * len(headers)}|"
        yield from (f"| {' | '.join(row[header] for header in headers)} |" for row in rows)
        yield ""


def _plot_accuracies(table: ComparisonTable, records: Sequence[Record], path: Path) -> None:
    num_rows = len(table.rows)
    keys = ("accuracy", "accuracy_std", "published_accuracy")
    values = np.array([[record[key] for key in keys] for record in records], float)  # None becomes NaN.
    with charts.save_figure(path, (2.6 + 3.2 * len(table.columns), 1.3 + 0.27 * num_rows)) as figure:
        panels = figure.subplots(1, len(table.columns), sharey=True, squeeze=False)[0]
        for axes, column, column_values in zip(panels, table.columns, np.split(values, len(panels)), strict=True):
            mean, std, published = column_values.T
            axes.errorbar(mean, range(num_rows), xerr=std, fmt="o", label="ec_jax")
            if not np.isnan(published).all():
                axes.plot(published, range(num_rows), "D", fillstyle="none", label="published")
                axes.legend()
            axes.set(title=column.label, xlabel="test accuracy, %")
            axes.grid(axis="y", alpha=0.3)
        labels = [row.label for row in table.rows]
        panels[0].set(yticks=range(num_rows), yticklabels=labels, ylim=(num_rows - 0.5, -0.5))


def write_results(table: ComparisonTable, cells: Sequence[Cell], stem: Path) -> str:
    """Writes `stem` with the suffixes `.md`, `.csv` and `.png`, and returns the Markdown."""
    records = [_summarize_cell(cell) for cell in cells]
    markdown = "\n".join(_format_markdown(table, cells, records))
    with translate_write_errors(stem.parent):
        stem.parent.mkdir(parents=True, exist_ok=True)
    with open_atomic(stem.with_suffix(".md")) as file:
        file.write(markdown)
    write_csv(stem.with_suffix(".csv"), list(records[0]), [list(record.values()) for record in records])
    _plot_accuracies(table, records, stem.with_suffix(".png"))
    return markdown
