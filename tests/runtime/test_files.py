"""CSV escaping, and the translation of read errors."""

import json

import pytest

from ec_jax.runtime import files
from ec_jax.runtime.errors import UserError


@pytest.mark.parametrize(("cell", "written"), [("a=1", "a=1"), ("-1.5", "-1.5"), ("-1+A1", "'-1+A1"), ("'=x", "''=x")])
def test_escape_csv_cell_escapes_only_formulas(cell, written):
    assert files.escape_csv_cell(cell) == written


def test_translate_read_errors_names_the_damaged_file(tmp_path):
    path = tmp_path / "a.json"
    path.write_text("{")
    with pytest.raises(UserError, match=r"a\.json is damaged"), files.translate_read_errors(path):
        json.loads(path.read_text())


@pytest.mark.parametrize("error_type", [TypeError, AttributeError])
def test_translate_read_errors_propagates_bugs_unless_their_type_is_listed(error_type, tmp_path):
    path = tmp_path / "a.json"
    path.write_text("{}")
    with pytest.raises(error_type), files.translate_read_errors(path):
        raise error_type
    with pytest.raises(UserError, match="is damaged"), files.translate_read_errors(path, error_type):
        raise error_type
