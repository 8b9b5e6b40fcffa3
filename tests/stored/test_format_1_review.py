"""Audits of format version 1."""

import json
from pathlib import Path

import pandas as pd
import pytest

from ec_jax import cli
from tests.audits import run_audit_command
from tests.stored.archives import extract_archive

pytestmark = pytest.mark.usefixtures("default_allocator")


def test_format_1_audit_can_be_cleaned_and_keeps_its_sample(tmp_path, monkeypatch):
    extract_archive(1, tmp_path)
    monkeypatch.chdir(tmp_path)
    assert cli.main(["clean", "audit"]) == 0
    assert pd.read_csv("cleaned_labels.csv").status.value_counts().to_dict() == {"unreviewed": 102, "kept": 18}
    run_audit_command("table.csv", Path("audit"), "--sample=20")
    assert cli.main(["verify", "audit"]) == 0
    assert json.loads(Path("audit/verification.json").read_text())["num_answered"] == 19
    assert list(Path("audit").glob("*edited*")) == []
