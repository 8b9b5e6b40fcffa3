"""`ec-jax clean`. `test_report.py` compares its output with the report's."""

import pandas as pd
import pytest

from ec_jax import cli
from ec_jax.audit.review.cleaning import escape_formula
from tests.audit.reviews import FRAME, create_audit

pytestmark = pytest.mark.usefixtures("default_allocator")


def test_clean_output_joins_to_input_and_is_not_overwritten_after_edit(tmp_path, capsys):
    directory = create_audit(tmp_path)
    path = tmp_path / "new/cleaned.csv"
    for target in path, path, path.with_suffix(".xlsx"):
        assert cli.main(["clean", str(directory), "--out", str(target)]) == 0
    assert "120 rows" in capsys.readouterr().out
    for table, formula in (pd.read_csv(path), "'=1+1"), (pd.read_excel(path.with_suffix(".xlsx")), "=1+1"):
        joined = FRAME.merge(table, on="id", validate="1:1")
        assert joined.label_y.tolist() == FRAME.label.replace("=1+1", formula).tolist()
        assert joined.position.tolist() == list(range(120))
    edited = path.read_text() + "added,-ve\n"
    path.write_text(edited)
    assert cli.main(["clean", str(directory), "--out", str(path)]) == 1
    assert path.read_text() == edited
    assert "was edited" in capsys.readouterr().err


@pytest.mark.parametrize("text", ["=a", "-2+3", "+SUM(1)", "@x|y!z", "-A1", "-1-1", "\t=1", "-a\n=1", "'=a"])
def test_escape_formula_prefixes_executable_text(text):
    assert escape_formula(text) == f"'{text}"
