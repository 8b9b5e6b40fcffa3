"""All code that opens configs, checkpoints and audits of older releases, on plain dictionaries and paths.

Audits of format version 1 have no manifest, checksums or example keys. The part of their migration that must run in the
browser is `audit/report/scripts/migrations.js`.
"""

import json
import re
from collections.abc import Container
from pathlib import Path
from typing import Any

ADDED_SINCE_FORMAT_1 = {
    "augment.strong_fraction": 0.0,
    "augment.test_flip": False,
    "method.alignment": 0.0,
    "method.cross_fit_limit": 0,
    "method.folds": 3,
    "method.hard_fraction": 0.0,
    "method.final": "plain",
    "method.patience_fraction": 0.0,
    "model.input_size": 0,
    "train.early_fraction": 0.75,
    "train.early_image_size": 0,
    "train.optimizer": "sgd",
    "train.schedule": "cosine",
    "train.muon.learning_rate": 0.06,
    "train.muon.weight_decay": 1 / 30,
}
"""For each key, the value that reproduces the behaviour of a config without it."""
FORMAT_1_EXAMPLE_COLUMNS = ("id", "given_label", "suggested_label", "flagged")


def find_missing_settings(stored_keys: Container[str], method_keys: Container[str]) -> dict[str, Any]:
    """Returns the added settings absent from `stored_keys`, except `method.*` settings outside `method_keys`."""
    return {
        key: value
        for key, value in ADDED_SINCE_FORMAT_1.items()
        if key not in stored_keys and (not key.startswith("method.") or key.removeprefix("method.") in method_keys)
    }


def upgrade_unverified_checkpoint(arrays: dict[str, Any], format_version: int) -> dict[str, Any] | None:
    """Returns `arrays` in the current layout if the checkpoint predates checksums, and None otherwise.

    Such a checkpoint has format version 1, and stores its only mark, `cut`, at the top level.
    """
    return arrays | {"marks": {"cut": arrays["cut"]}} if format_version == 1 and "cut" in arrays else None


def convert_format_1_examples(columns: dict[str, list[str]]) -> dict[str, Any]:
    """Returns the fields of a manifest, given the `FORMAT_1_EXAMPLE_COLUMNS` of `examples.csv`."""
    classes = sorted({*columns["given_label"], *columns["suggested_label"]} - {""})
    class_index = {name: index for index, name in enumerate(classes)} | {"": -1}
    return {
        "ids": columns["id"],
        "keys": [""] * len(columns["id"]),
        "basis": "",
        "classes": classes,
        "given": [class_index[name] for name in columns["given_label"]],
        "suggested": [class_index[name] for name in columns["suggested_label"]],
        "flagged": [row for row, cell in enumerate(columns["flagged"]) if cell.lower() == "true"],
    }


def is_format_1_table_edited(path: Path) -> bool:
    """Detects an edit without a checksum: format 1 left every verdict empty, and wrote `summary.json` last."""
    if path.name == "sample.csv":
        return not all(line.endswith(b",") for line in path.read_bytes().splitlines()[1:])
    summary_path = path.with_name("summary.json")
    return not summary_path.exists() or path.stat().st_mtime_ns > summary_path.stat().st_mtime_ns


def read_format_1_page(report_path: Path, record: dict[str, Any]) -> dict[str, Any] | None:
    """Returns the browser storage key, classes and rows of a format 1 report, or None if there never was one.

    Once that report has been replaced, the value comes from `record`, the contents of `audit.json`.
    """
    if "stores" in record or not report_path.exists():
        return record.get("first_format_page")
    match = re.search(r'id="data">(.*?)</script>', report_path.read_text("utf-8", "replace"), re.DOTALL)
    if not match:
        return None
    data = json.loads(match[1])
    return {
        "name": f"ec_jax audit {data['fingerprint']}",
        "classes": [entry["label"] for entry in data["classes"]],
        "rows": {card["row"]: [card["id"], card["given"]] for card in (*data["suspects"], *data["sample"])},
    }
