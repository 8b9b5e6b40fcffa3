"""Files of format version 1 open completely.

Commit 449d900 wrote `format_1.tar.xz` from `toy.save_dataset("toy.npz")` with `toy.SETTINGS`. Never regenerate it.
The runs named `_interrupted` were stopped inside a stage, and those named `_finished` are the same runs without that.
"""

import json
from pathlib import Path

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest

import ec_jax
from ec_jax import cli, config
from ec_jax.storage import workdir
from tests import toy
from tests.stored.archives import assert_resumed_run_matches, assert_same_table, extract_archive, read_summary

pytestmark = pytest.mark.usefixtures("default_allocator")


@pytest.fixture(autouse=True)
def _enter_extracted_archive(tmp_path, monkeypatch):
    extract_archive(1, tmp_path)
    monkeypatch.chdir(tmp_path)


def test_finished_run_rewrites_the_same_results(capsys):
    directory = Path("early_cutting_finished")
    expected = read_summary(directory)
    examples = pd.read_csv(directory / "examples.csv")
    weights = dict(np.load(directory / "model.npz"))
    assert toy.run_training(toy.make_config("toy.npz", method__rounds=2, model__width=4), directory) == expected
    toy.run_training(workdir.read_stored_config(directory), directory, rewrite=True)
    assert "unverified" in capsys.readouterr().err
    assert_same_table(directory / "examples.csv", examples)
    assert {key: read_summary(directory)[key] for key in expected} | {"format_version": 1} == expected
    np.testing.assert_equal(dict(np.load(directory / "model.npz")) | {"about": 0}, weights | {"about": 0})


@pytest.mark.parametrize("name", ["early_cutting", "spr"])
def test_interrupted_run_resumes_to_the_same_result(name):
    assert_resumed_run_matches(name)


def test_checkpoint_without_checksums_never_replaces_the_model():
    path = Path("early_cutting_finished/model.npz")
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {"params.0.head.bias": arrays["params.0.head.bias"] + 1})
    before = path.read_bytes()
    with pytest.raises(ValueError, match="no valid final checkpoint"):
        toy.run_training(workdir.read_stored_config(path.parent), path.parent, rewrite=True)
    assert path.read_bytes() == before


class Perceptron(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        features = nn.relu(nn.BatchNorm(not train)(nn.Dense(8)(x.reshape(len(x), -1))))
        return nn.Dense(4)(features), features


def test_models_predict_the_same():
    images = toy.make_images(61, seed=1)[0]
    ec_jax.predict("early_cutting_finished/model.npz", images).to_csv("new.csv")
    assert_same_table("new.csv", pd.read_csv("predictions.csv"))
    ec_jax.Classifier.load("own_model", model=Perceptron()).predict(images).to_csv("new.csv")
    assert_same_table("new.csv", pd.read_csv("own_model_predictions.csv"))
    assert ec_jax.resume("own_model", model=Perceptron(), quiet=True) == read_summary("own_model")


def test_audit_keeps_its_answers():
    expected = json.loads(Path("audit/verification.json").read_text())
    answers = Path("audit/answers.csv").read_bytes()
    assert cli.main(["verify", "audit"]) == 0
    assert json.loads(Path("audit/verification.json").read_text()) | {"format_version": 1} == expected
    assert cli.main(["audit", "table.csv", "--out=audit", "--sample=20"]) == 0
    assert Path("audit/answers.csv").read_bytes() == answers


def test_default_work_directories_keep_their_names():
    names = {"quickstart": "a03bdf93", "imagenet": "2db5d0b5", "cifar10:knockoffs_spr": "a6e4882a"}
    assert {spec: config.compute_config_digest(ec_jax.load_config(spec)) for spec in names} == names


@pytest.mark.parametrize("run", ["early_cutting_finished", "spr_finished", "own_model"])
def test_stored_config_has_every_current_key(run):
    """A key that is missing here needs a value in `ec_jax.migrations`."""
    stored = workdir.read_stored_config(Path(run))
    assert config.flatten_settings(stored).keys() == config.flatten_settings(config.base(stored.method.name)).keys()
