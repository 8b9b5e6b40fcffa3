"""A small audited table whose ids and labels resemble spreadsheet formulas, and decisions about it."""

import numpy as np
import pandas as pd

from ec_jax.audit.review.decisions import Decision
from tests.audits import X, Y, run_audit_command

NAMES = np.array(["-ve", "+ve", "=1+1"])
FRAME = pd.DataFrame(X).add_prefix("x").assign(id=[f"-r{i}_" for i in range(120)], label=NAMES[Y])


def create_audit(tmp_path):
    """Audits `FRAME` as `tmp_path / "a.csv"`, and returns the output directory."""
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    run_audit_command(tmp_path / "a.csv", tmp_path / "out", "--sample=20")
    return tmp_path / "out"


def make_decision(manifest, row, answer, label=None, question="label", time=1):
    given = manifest.labels[row]
    return Decision(
        manifest.ids[row], given, question, answer, label or given, time, manifest.keys[row], manifest.basis
    )
