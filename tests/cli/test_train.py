"""The training command and the shipped configs."""

import pytest

from ec_jax import config_files, main, methods
from ec_jax.config import validate_config
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.training.build import build_stages
from tests import toy


@pytest.fixture(autouse=True)
def _isolate_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ec_jax.runtime.process.reuse_freed_memory", lambda: None)


@pytest.mark.parametrize("name", config_files.list_shipped_configs())
def test_build_stages_accepts_every_method_with_every_config(name):
    for method in methods.list_methods():
        config = config_files.load_config(f"configs/{name}.py:{method}")
        validate_config(config)
        stages = build_stages(config, Preprocessing((8, 8, 1), (0.0,), (1.0,)), 10, 0.4, "tpu")
        assert (stages[-1].epochs, stages[-1].pretrains) == (config.train.epochs, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config=quickstrat", "Did you mean 'quickstart'"),
        ("--config=mine/quickstart.py", "no config file"),
        ("--config=quickstart:early_cuting", "Did you mean 'early_cutting'"),
        ("--config.noise.rat=0.2", "Did you mean 'noise.rate'"),
        ("--config.noise.rate=40", "noise.rate must be at least 0 and below 1"),
        ("--config.noise.rate=nan", "noise.rate must be"),
        ("--config.noise.rate=some", "noise.rate"),
        ("--config.noise.kind=Symmetric", "Did you mean 'symmetric'"),
        ("--config.train.epochs=0", "train.epochs must be at least 1"),
        ("--config.train.batch_size=20", "multiple of 8"),
        ("--config.method.cut.loss=10", "method.cut.loss must be"),
        ("--config.method.rounds=0", "method.rounds must be"),
        ("--config.method.name=cross_entropy", "after the config"),
        ("--config.model.name=resnet", "Unknown model.name"),
        ("--config.data.name=npz", "data.path"),
        ("--config.data.name=cifar10 --config.data.path=nowhere", "nowhere does not exist"),
        ("--config.augment.shift=8", "out of view"),
        ("--epochs=3", "epochs"),
        ("stray", "Unexpected argument"),
    ],
)
def test_main_rejects_invalid_arguments_without_writing_files(arguments, message, capsys, tmp_path):
    assert main.main(["--config=quickstart", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_main_suggests_the_key_for_a_typo_in_a_config_file(tmp_path, capsys):
    text = config_files.list_shipped_configs()["quickstart"].read_text()
    (tmp_path / "mine.py").write_text(text.replace("train.epochs", "train.epoch"))
    assert main.main(["--config=mine.py"]) == 1
    assert 'Did you mean "epochs"' in capsys.readouterr().err


def test_main_derives_the_default_workdir_from_the_config(toy_file, tmp_path, capsys):
    arguments = [
        *toy.make_overrides(toy_file, "cross_entropy", train__epochs=1),
        "--config",
        "configs/npz.py:cross_entropy",
    ]
    for extra_arguments, is_complete in ([], False), ([], True), (["--config.seed", "1"], False):
        assert main.main(arguments + extra_arguments) == 0
        output = capsys.readouterr()
        assert "Test accuracy" in output.out
        assert ("already complete" in output.err) == is_complete
    assert len(list(tmp_path.glob("runs/npz-cross_entropy-*/report.html"))) == 2
