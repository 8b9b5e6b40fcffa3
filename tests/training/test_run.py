"""Whole runs: their results, their files and the invariants of the loop."""

import json
import math
import shutil

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ec_jax import cli, config_files
from ec_jax.training.epoch_loop import Trainer
from tests import toy


def read_summary(workdir):
    return json.loads((workdir / "summary.json").read_text())


def read_kept_ids(workdir):
    return {row["id"] for row in toy.read_examples(workdir) if row["keep"] == "true"}


def test_quickstart_reaches_its_accuracy_and_noise_targets(tmp_path):
    with toy.enable_optimizations():
        summary = toy.run_training(config_files.load_config("quickstart"), tmp_path)
    assert summary["test_accuracy"] >= 0.93
    assert summary["kept_noise_rate"] <= 0.08 < 0.35 < summary["train_noise_rate"]
    assert summary["warnings"] == []


def test_round_ends_at_the_first_epoch_with_enough_learned_examples(toy_file, tmp_path):
    summary = toy.run_training(toy.make_config(toy_file, method__streak=2, noise__assumed_rate=0.6), tmp_path)
    assert any(record["epochs"] < 5 for record in summary["rounds"])
    for record in summary["rounds"]:
        epochs = [entry for entry in toy.read_metrics(tmp_path) if entry["stage"] == record["name"]]
        reached = [entry["num_learned"] >= entry["num_to_learn"] for entry in epochs]
        assert not any(reached[:-1])
        assert reached[-1] or len(epochs) == 5


def test_cut_without_criteria_removes_the_earliest_learned_examples(toy_file, tmp_path):
    off = {f"method__cut__{name}": 1.0 for name in ("loss", "confidence", "grad_norm")}
    toy.run_training(
        toy.make_config(toy_file, method__rounds=1, method__cut__rate=4.0, method__cut__disagreement=False, **off),
        tmp_path,
    )
    cut, kept = ([row for row in toy.read_examples(tmp_path) if row[key] == "true"] for key in ("cut", "keep"))
    assert len(cut) == round((len(cut) + len(kept)) / 4)
    assert max(int(row["learning_time"]) for row in cut) <= min(int(row["learning_time"]) for row in kept)
    assert (tmp_path / "report.html").read_text().count("<img") == len(toy.read_examples(tmp_path)) - len(kept)


def test_run_agrees_on_one_and_eight_devices(toy_file, finished, tmp_path):
    summary = toy.run_training(toy.make_config(toy_file), tmp_path, num_devices=8)
    assert len(read_kept_ids(tmp_path) ^ read_kept_ids(finished)) <= 2
    assert summary["test_accuracy"] == pytest.approx(read_summary(finished)["test_accuracy"], abs=0.02)
    for key in "train_loss", "validation_loss":
        assert toy.read_metrics(tmp_path)[0][key] == pytest.approx(toy.read_metrics(finished)[0][key], rel=1e-3)


def test_evidence_pass_changes_evidence_but_not_training(toy_file, finished, tmp_path):
    assert toy.run_training(toy.make_config(toy_file, train__evidence="pass"), tmp_path)["kept_noise_rate"] < 0.15
    assert toy.read_metrics(tmp_path)[0]["train_loss"] == toy.read_metrics(finished)[0]["train_loss"]
    margins = [toy.restore_run_state(workdir).columns["mean_margin"] for workdir in (tmp_path, finished)]
    assert (margins[0] != margins[1]).any()


def test_run_ignores_true_labels_and_test_split(finished, tmp_path):
    path = toy.save_dataset(tmp_path / "a.npz", true_labels=np.arange(203) % 4, test_images=None, test_labels=None)
    summary = toy.run_training(toy.make_config(path), tmp_path / "run")
    assert summary["test_accuracy"] is None
    assert summary["kept_noise_rate"] > 0.5
    assert read_kept_ids(tmp_path / "run") == read_kept_ids(finished)
    np.testing.assert_equal(toy.restore_run_state(tmp_path / "run").model, toy.restore_run_state(finished).model)


def test_train_epoch_never_blocks_recompiles_or_visits_removed_examples(toy_file, tmp_path, monkeypatch):
    compiled = []
    steps_by_stage = {}
    train_epoch = Trainer.train_epoch

    def record_compilation(event, *_, **__):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            compiled.append(max(steps_by_stage, default=0))

    def train_epoch_with_checks(self, state):
        steps_by_stage[state.position.stage] = None
        steps = int(np.array(state.train.clock.step))
        donated = jax.tree.leaves(state.train.learner)
        with jax.transfer_guard("disallow"), monkeypatch.context() as patch:
            patch.setattr(jax, "device_get", None)  # On a CPU the guard lets reads through.
            state = train_epoch(self, state)
        assert all(leaf.is_deleted() for leaf in donated)
        steps_by_stage[state.position.stage] = int(np.array(state.train.clock.step)) - steps
        return state

    monkeypatch.setattr(Trainer, "train_epoch", train_epoch_with_checks)
    monkeypatch.setattr("ec_jax.runtime.process.limit_memory_mappings", lambda: None)  # It may drop the programs.
    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    try:
        summary = toy.run_training(toy.make_config(toy_file, train__steps_per_dispatch=4, seed=9), tmp_path)
    finally:
        jax.monitoring.unregister_event_duration_listener(record_compilation)
    assert set(compiled) == {0, 3}  # In the first round, and for the test split after the last stage.
    assert compiled.count(3) <= 3
    sizes = [summary["num_train"], *(record["num_kept"] for record in summary["rounds"])]
    assert list(steps_by_stage.values()) == [math.ceil(size / 16) for size in sizes]


def test_tensorboard_reads_the_metrics(finished):
    events = EventAccumulator(str(finished / "tensorboard")).Reload().Scalars("train_loss/final")
    expected = [record["train_loss"] for record in toy.read_metrics(finished) if record["stage"] == "final"]
    assert [event.value for event in events] == pytest.approx(expected)


def test_run_keeps_rare_classes_and_escapes_names(tmp_path):
    names = np.array(["<script>alert(1)</script>", "=1+1", "rare", "-3"])
    images, labels = toy.make_images()
    labels = np.r_[labels[:200] % 2, 2, 2, 3]
    ids = [f"@{i}<b>" for i in range(203)]
    path = toy.save_dataset(
        tmp_path / "a.npz", images=images, labels=names[labels], ids=ids, test_images=None, test_labels=None
    )
    summary = toy.run_training(
        toy.make_config(path, noise__kind="none", noise__assumed_rate=0.3), tmp_path / "run", charts=True
    )
    assert summary["kept_noise_rate"] is None
    assert {entry["name"] for entry in summary["classes"] if entry["num_kept"]} == set(names)
    rows = toy.read_examples(tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text()
    assert {row["given_label"] for row in rows} == {names[0], "'=1+1", "rare", "-3"}
    assert all(row["id"].startswith("'@") for row in rows)
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script", "&lt;b><", 'src="http', "<link"))
    assert page.count("<svg") == 4
    removed = sum(row["keep"] == row["cut"] == "false" for row in rows)
    assert f"{removed} examples were removed because the network learned them late" in page
    assert ("<th>Removed" in page, "<th>Wrong labels left" in page, "unknown" in page) == (True, False, False)


def test_estimated_noise_rate_is_accurate_after_resuming(tmp_path, monkeypatch):
    images, labels = toy.make_images(403)
    config = toy.make_config(
        toy.save_dataset(tmp_path / "a.npz", images=images, labels=labels), noise__estimate=True, method__rounds=2
    )
    toy.stop_after_saves(1, config, tmp_path / "run", monkeypatch)
    summary = toy.run_training(config, tmp_path / "run")
    assert summary["noise_rate_estimated"]
    assert summary["assumed_noise_rate"] == pytest.approx(summary["train_noise_rate"], abs=0.05)
    assert summary["num_kept"] / summary["num_train"] == pytest.approx(1 - summary["assumed_noise_rate"], abs=0.03)
    assert summary["kept_noise_rate"] < 0.05


def test_run_keeps_all_examples_of_clean_data(toy_file, tmp_path):
    summary = toy.run_training(toy.make_config(toy_file, noise__kind="none"), tmp_path)
    assert (summary["assumed_noise_rate"], summary["num_kept"]) == (0, summary["num_train"])
    assert {record["stage"] for record in toy.read_metrics(tmp_path)} == {"round 1", "final"}


@pytest.mark.usefixtures("default_allocator")
def test_report_command_rewrites_the_report(finished, tmp_path):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    (tmp_path / "report.html").write_text("lost")
    assert cli.main(["report", str(tmp_path)]) == 0
    assert (tmp_path / "report.html").read_text().count("<svg") == 4
    assert read_kept_ids(tmp_path) == read_kept_ids(finished)


def test_zero_noise_rate_skips_all_rounds(toy_file, tmp_path):
    summary = toy.run_training(toy.make_config(toy_file, noise__rate=0.0), tmp_path)
    assert (summary["num_kept"], summary["rounds"]) == (summary["num_train"], [])


def test_run_warns_about_random_labels(tmp_path):
    path = toy.save_dataset(tmp_path / "a.npz", labels=np.random.default_rng(5).integers(4, size=203))
    summary = toy.run_training(toy.make_config(path, data__validation_fraction=0.4), tmp_path / "run")
    assert summary["num_kept"] > 50
    assert "could not be told apart" in summary["warnings"][0]


def test_run_warns_if_a_weak_model_estimates_no_noise(toy_file, tmp_path, monkeypatch):
    monkeypatch.setattr("ec_jax.training.noise_rate.estimate_noise_rate", lambda *_: 0.0)
    summary = toy.run_training(toy.make_config(toy_file, noise__estimate=True), tmp_path)
    assert summary["num_kept"] == summary["num_train"]
    assert "cannot rule wrong ones out" in summary["warnings"][0]


@pytest.mark.parametrize("warm", [False, True])
def test_warm_start_begins_with_the_previous_best_weights(toy_file, tmp_path, monkeypatch, warm):
    starts = toy.record_stage_starts(toy.make_config(toy_file, method__warm_start=warm), tmp_path, monkeypatch)
    assert starts == {"round 1": False, "round 2": warm, "round 3": warm, "final": warm}


@pytest.mark.parametrize(("deliver", "epoch"), [("best", 2), ("last", 5)])
def test_run_delivers_the_best_or_the_last_epoch(toy_file, tmp_path, monkeypatch, deliver, epoch):
    weights = toy.mock_validation_accuracies([0.3, 0.9, 0.5, 0.4, 0.2], monkeypatch)
    config = toy.make_config(toy_file, "cross_entropy", train__deliver=deliver)
    assert toy.run_training(config, tmp_path)["delivered_epoch"] == epoch
    np.testing.assert_equal(toy.restore_run_state(tmp_path).model, weights[epoch - 1])
