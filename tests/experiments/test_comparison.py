"""`ec-jax compare`."""

import csv
import json
import statistics

import pytest

from ec_jax import cli, config_files
from ec_jax.experiments.comparison import grid, published
from tests import toy

pytestmark = pytest.mark.usefixtures("default_allocator")


def test_compare_tabulates_runs_and_skips_finished_ones(toy_file, tmp_path, monkeypatch, capsys):
    arguments = [
        "compare",
        "table10",
        "--config=npz",
        "--columns=2",
        "--methods=cross_entropy",
        "--seeds",
        "0",
        "1",
        "--jobs=2",
        f"--out={tmp_path}",
    ]
    arguments += toy.make_overrides(toy_file, "cross_entropy", train__epochs=1)
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    assert cli.main(arguments) == 0
    summaries = [json.loads(path.read_text()) for path in tmp_path.glob("runs/*/summary.json")]
    accuracies = [100 * summary["test_accuracy"] for summary in summaries]
    (row,) = csv.DictReader((tmp_path / "table10.csv").read_text().splitlines())
    expected = [statistics.mean(accuracies), statistics.stdev(accuracies), 90.87, 2]
    assert [float(row[key]) for key in ("accuracy", "accuracy_std", "published_accuracy", "seeds")] == pytest.approx(
        expected, abs=0.01
    )
    assert (tmp_path / "table10.png").read_bytes().startswith(b"\x89PNG")
    text = (tmp_path / "table10.md").read_text()
    assert f"| Cross-entropy | {float(row['accuracy']):.1f} ± " in text
    monkeypatch.setattr(grid, "_execute_runs", lambda runs, num_jobs: runs.items())
    capsys.readouterr()
    assert cli.main(arguments) == 0
    assert text in capsys.readouterr().out


@pytest.mark.parametrize("name", published.TABLES)
def test_create_cells_gives_distinct_cells_for_every_published_table(name, tmp_path):
    table = published.TABLES[name]
    assert {len(row.published) for row in table.rows} <= {0, len(table.columns)}
    assert {len(row.selections) for row in table.rows} <= {0, len(table.columns)}
    cells = grid.create_cells(table, tmp_path, [0], [])
    distinct_cells = {(*cell.runs, cell.row.classifier, cell.column.test_index, cell.column.metric) for cell in cells}
    assert len(distinct_cells) == len(cells) > 0


@pytest.mark.parametrize("name", [name for name in published.TABLES if name.startswith("spr")])
def test_spr_table_rows_use_the_published_spr_setup(name, tmp_path):
    table = published.TABLES[name].select_cells([], [1])
    configs = [
        config
        for cell in grid.create_cells(table, tmp_path, [0], ["--config.model.width=8"])
        for config in cell.runs.values()
    ]
    expected = config_files.load_config(f"{table.columns[0].config}:spr", ["--config.model.width=8"])
    assert [config.method.name for config in configs] == [row.method for row in table.rows]
    for config in configs:
        assert all(config[section] == expected[section] for section in ("model", "train", "data", "augment"))


def test_compare_prints_published_selections_and_differing_settings(tmp_path, capsys):
    assert cli.main(["compare", "table1", "--columns=4", "--no-run", f"--out={tmp_path}"]) == 0
    assert "| With the cut | 84.31 | 12.06 | 300 (274) |" in capsys.readouterr().out
    assert cli.main(["compare", "--config=cifar100", "--methods", "spr", "gce", "--no-run", f"--out={tmp_path}"]) == 0
    assert "different settings for model.name" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare tabel2", "Did you mean 'table2'"),
        ("compare table2 --columns 9", "1: symmetric 20%"),
        ("compare --config quickstart --noise symmetric", "needs a rate"),
        ("compare --config quickstart --methods gce --config.method.rounds=2", "None of these methods"),
    ],
)
def test_compare_rejects_invalid_arguments_before_any_run(arguments, message, tmp_path, capsys):
    assert cli.main([*arguments.split(), f"--out={tmp_path}/out"]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
