"""Replacing the audit in an output directory."""

import json

import pandas as pd
import pytest

from ec_jax import cli
from tests.audit.reviews import FRAME, create_audit
from tests.audits import run_audit_command

pytestmark = pytest.mark.usefixtures("default_allocator")


def test_audit_preserves_edited_files_and_verdicts_when_rows_and_sample_grow(tmp_path):
    directory = create_audit(tmp_path)
    sample = pd.read_csv(directory / "sample.csv").assign(verdict=["wrong"] + ["right"] * 19)
    sample.to_csv(directory / "sample.csv", index=False)
    pd.read_csv(directory / "examples.csv").assign(note="edited").to_csv(directory / "examples.csv")
    (directory / "model.npz").write_text("a model")
    expected = [(directory / name).read_bytes() for name in ("sample.csv", "examples.csv", "model.npz")]
    pd.concat([FRAME[:1].assign(id="new", x0=FRAME.x0[0] + 0.5), FRAME]).to_csv(tmp_path / "a.csv", index=False)
    for _ in range(2):
        run_audit_command(tmp_path / "a.csv", directory, "--sample=30")
    actual = [(directory / name).read_bytes() for name in ("sample.edited.csv", "examples.edited.csv", "model.npz")]
    assert actual == expected
    assert len(list(directory.glob("*edited*"))) == 2
    assert cli.main(["verify", str(directory)]) == 0
    result = json.loads((directory / "verification.json").read_text())
    assert [result[key] for key in ("sample_size", "num_answered", "num_wrong")] == [30, 20, 1]
