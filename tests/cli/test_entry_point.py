"""Parsing of `--config.KEY=VALUE` overrides by the `ec-jax` command."""

import pytest

from ec_jax import cli
from ec_jax.cli import experiments


def test_main_passes_overrides_with_spaces_to_the_subcommand(monkeypatch):
    calls = []
    monkeypatch.setattr(experiments, "_run_study", calls.append)
    overrides = ["--config.data.path=my data", "--config.fewshot.shots=(1, 5)"]
    assert cli.main(["study", "harm", overrides[0], "--config=npz", overrides[1]]) == 0
    (args,) = calls
    assert (args.names, args.config, args.overrides) == (["harm"], "npz", overrides)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report run --config.seed 1", "write --config.seed=VALUE"),
        ("report run --seed=1", "unrecognized arguments: --seed=1"),
        ("predict run images --config.seed=1", "unrecognized arguments: --config.seed=1"),
    ],
)
def test_main_rejects_invalid_overrides(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments.split())
    assert message in capsys.readouterr().err
