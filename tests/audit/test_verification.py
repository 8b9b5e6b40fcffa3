"""`ec-jax verify` and its confidence bound."""

import json
import math

import pandas as pd
import pytest

from ec_jax import cli
from ec_jax.audit.verification import compute_upper_bound
from tests.audits import X, make_table_rows, run_audit_command, write_csv

pytestmark = pytest.mark.usefixtures("default_allocator")


@pytest.mark.parametrize(
    ("population_size", "sample_size", "confidence"), [(40, 10, 0.95), (25, 25, 0.9), (60, 7, 0.8)]
)
def test_upper_bound_has_nominal_coverage_and_is_tight(population_size, sample_size, confidence):
    def compute_probability(num_wrong, num_observed):
        count = math.comb(num_wrong, num_observed) * math.comb(population_size - num_wrong, sample_size - num_observed)
        return count / math.comb(population_size, sample_size)

    bounds = [compute_upper_bound(count, sample_size, population_size, confidence) for count in range(sample_size + 1)]
    for num_wrong in range(population_size + 1):
        covering_counts = [count for count, bound in enumerate(bounds) if bound >= num_wrong]
        assert sum(compute_probability(num_wrong, count) for count in covering_counts) >= confidence - 1e-12
    for num_observed, bound in enumerate(bounds):
        assert sum(compute_probability(bound, count) for count in range(num_observed + 1)) > 1 - confidence


def test_verify_reads_filled_sample_that_new_audit_preserves(tmp_path, capsys):
    table = write_csv(tmp_path / "a.csv", make_table_rows())
    directory = tmp_path / "out"
    kept_ids = {row["id"] for row in run_audit_command(table, directory, "--sample=30") if row["flagged"] == "false"}
    assert cli.main(["verify", str(directory)]) == 1
    sample = pd.read_csv(directory / "sample.csv").assign(verdict=["Wrong", "unsure", ""] + ["right"] * 27)
    assert set(sample.id) < kept_ids
    sample[::-1].to_csv(directory / "sample.csv", sep=";", index=False)
    edited = (directory / "sample.csv").read_bytes()
    run_audit_command(table, directory, "--sample=30")
    assert (directory / "sample.csv").read_bytes() == edited

    other_table = write_csv(tmp_path / "b.csv", make_table_rows(id=range(120), x0=X[:, 1]))
    assert cli.main(["audit", str(other_table), "--out", str(directory)]) == 1
    assert "holds answers" in capsys.readouterr().err

    assert cli.main(["verify", str(directory)]) == 0
    result = json.loads((directory / "verification.json").read_text())
    assert result["num_wrong"] == 1
    assert result["num_answered"] == 28
    assert result["max_wrong"] == compute_upper_bound(3, 30, len(kept_ids), 0.95)

    sample.assign(id=range(30)).to_csv(tmp_path / "other.csv", index=False)
    assert cli.main(["verify", str(directory), str(tmp_path / "other.csv")]) == 1
    assert "not in this audit's sample" in capsys.readouterr().err
