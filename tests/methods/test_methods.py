"""Contracts that all methods, or a group of them, must satisfy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ec_jax import methods
from tests import toy
from tests.methods.helpers import build_method_stages


@pytest.mark.parametrize("method", methods.list_methods())
def test_method_learns_resumes_exactly_and_writes_consistent_files(toy_file, tmp_path, monkeypatch, method):
    config = toy.make_config(toy_file, method)
    if method == "me_momentum":
        config.train.epochs *= 2  # Its stages are a third as long.
    summary = toy.run_training(config, tmp_path / "uninterrupted")
    rows = toy.read_examples(tmp_path / "uninterrupted")
    metrics = toy.read_metrics(tmp_path / "uninterrupted")
    for step_count in 27, 20:  # The first interruption is within an epoch, after the selector has been updated.
        toy.stop_after_steps(step_count, config, tmp_path / "resumed", monkeypatch)
    toy.run_training(config, tmp_path / "resumed")
    toy.assert_same_run(tmp_path / "resumed", tmp_path / "uninterrupted")

    kept = [row for row in rows if row["keep"] == "true"]
    assert summary["test_accuracy"] > 0.8
    assert (summary["num_train"], summary["num_kept"]) == (len(rows), len(kept))
    assert summary["kept_noise_rate"] == np.mean([row["given_label"] != row["true_label"] for row in kept])
    assert sum(row["cut"] == "true" for row in rows) == sum(record["num_cut"] for record in summary["rounds"])
    accuracies = [record["validation_accuracy"] for record in metrics if record["stage"] == metrics[-1]["stage"]]
    assert summary["validation_accuracy"] == accuracies[summary["delivered_epoch"] - 1] == max(accuracies)
    size = len(rows)
    for record in summary["rounds"] if "rounds" in config.method else ():
        expected_count = size * 0.7 ** (1 / config.method.rounds)
        assert record["num_kept"] + record["num_cut"] == pytest.approx(expected_count, abs=2)
        size = record["num_kept"]
    # VoG finds hard examples, which are not necessarily the mislabelled ones.
    assert summary["kept_noise_rate"] < 0.15 or not summary["rounds"] or method == "vog"


@pytest.mark.parametrize("method", ["co_teaching", "vog", "misdetect", "small_loss", "early_cutting_spr"])
def test_method_estimates_unknown_noise_rate_and_uses_it(method, toy_file, tmp_path, monkeypatch):
    monkeypatch.setattr("ec_jax.training.noise_rate.estimate_noise_rate", lambda *_: 0.3)
    config = toy.make_config(toy_file, method, noise__estimate=True, train__epochs=2)
    summary = toy.run_training(config, tmp_path)
    assert (summary["assumed_noise_rate"], summary["noise_rate_estimated"]) == (0.3, True)
    if summary["rounds"]:
        assert summary["num_kept"] / summary["num_train"] == pytest.approx(0.7, abs=0.04)
    else:
        assert toy.read_metrics(tmp_path)[0]["stage"] == "estimate"


@pytest.mark.parametrize(
    ("method", "signal", "value"), [("rlm_plus", "agreed", True), ("self_filtering_plus", "agreeing_logit", 5.0)]
)
def test_mixmatch_method_keeps_labels_of_small_class_that_is_never_predicted(method, signal, value):
    selector = build_method_stages(method)[0].selector
    labels = np.arange(40) // 32
    evidence = {signal: jnp.array((labels == 0) & (np.arange(40) > 1)) * value, "loss": jnp.arange(40.0)}
    state, _ = jax.jit(selector.observe)(selector.init(40), evidence, toy.make_selector_context(labels), 5)
    assert np.flatnonzero(~state.labelled).tolist() == [0, 1, 38, 39]  # Both classes lose two labels.
