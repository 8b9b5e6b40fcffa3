"""Files of format version 2 open completely.

Commit 6ef579a wrote `format_2.tar.xz`, which must never be regenerated. Its runs use Muon on `toy.npz`. The review in
`audit/decisions.json` has been used by a second audit, and the one in `audit/review-second.json` has not. The model of
images has a DINOv2 of width 12 with random weights.
"""

import json
import shutil
from pathlib import Path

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
    extract_archive(2, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("method", ["relabel", "early_cutting"])
def test_finished_run_rewrites_the_same_results(method):
    directory = Path(f"{method}_finished")
    summary = read_summary(directory)
    examples = pd.read_csv(directory / "examples.csv")
    weights = dict(np.load(directory / "model.npz"))
    assert ec_jax.resume(directory, quiet=True) == summary
    toy.run_training(workdir.read_stored_config(directory), directory, rewrite=True)
    assert_same_table(directory / "examples.csv", examples)
    assert {key: read_summary(directory)[key] for key in summary} | {"format_version": 2} == summary
    np.testing.assert_equal(dict(np.load(directory / "model.npz")) | {"about": 0}, weights | {"about": 0})


@pytest.mark.parametrize("method", ["relabel", "early_cutting"])
def test_interrupted_run_resumes_to_the_same_result(method):
    assert_resumed_run_matches(method)


@pytest.mark.parametrize("method", ["relabel", "early_cutting"])
def test_stored_config_has_every_current_key(method):
    stored = workdir.read_stored_config(Path(f"{method}_finished"))
    assert config.flatten_settings(stored).keys() == config.flatten_settings(config.base(method)).keys()


def test_run_model_predicts_the_same():
    ec_jax.predict("relabel_finished", toy.make_images(61, seed=1)[0], probabilities=True).to_csv("actual.csv")
    assert_same_table("actual.csv", pd.read_csv("relabel_predictions.csv"))


@pytest.mark.parametrize(("kind", "source"), [("table", "new.csv"), ("image", "new_photos")])
def test_fitted_model_predicts_the_same(kind, source):
    shutil.rmtree("backbone")  # The model holds the backbone's weights itself.
    ec_jax.predict(f"{kind}_model", source, probabilities=True).to_csv("actual.csv")
    assert_same_table("actual.csv", pd.read_csv(f"{kind}_predictions.csv"))


def test_reviewed_audit_verifies_and_cleans_the_same():
    expected = json.loads(Path("audit/verification.json").read_text())
    assert cli.main(["verify", "audit"]) == 0
    assert json.loads(Path("audit/verification.json").read_text()) | {"format_version": 2} == expected
    assert cli.main(["clean", "audit", "--out=actual.csv"]) == 0
    assert Path("actual.csv").read_bytes() == Path("cleaned.csv").read_bytes()


def test_new_audit_keeps_every_decision():
    assert cli.main(["audit", "table.csv", "--out=audit", "--sample=20"]) == 0
    assert cli.main(["clean", "audit", "--out=actual.csv"]) == 0
    actual, expected = (pd.read_csv(name)[["id", "label", "status"]] for name in ("actual.csv", "cleaned.csv"))
    pd.testing.assert_frame_equal(actual, expected)
