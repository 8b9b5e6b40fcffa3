"""`ec_jax.run_audit`."""

import json

import numpy as np

import ec_jax
from tests import audits


def test_run_audit_returns_the_summary_and_escapes_notebook_html(tmp_path):
    summary = ec_jax.run_audit(audits.write_csv(tmp_path / "a.csv", audits.make_table_rows()), tmp_path / "out")
    assert summary == {key: json.loads((tmp_path / "out/summary.json").read_text())[key] for key in summary}
    assert summary.to_dataframe()["id"].str.startswith("@").all()
    names = np.array(["<b>", "b", "c", "d"])[audits.Y]
    for result in summary, ec_jax.find_label_errors(audits.X, names):
        assert "&lt;b&gt;" in result._repr_html_()
        assert "<b>" not in result._repr_html_()
