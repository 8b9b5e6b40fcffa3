"""The stages of `build_rounds`, run through Early Cutting."""

import pytest

from tests import toy


def test_final_relabel_stage_restores_correct_labels_that_rounds_removed(toy_file, tmp_path):
    summary = toy.run_training(toy.make_config(toy_file, method__final="relabel", noise__assumed_rate=0.6), tmp_path)
    *_, last_round, final = summary["rounds"]
    assert last_round["num_kept"] < 0.45 * summary["num_train"]
    assert final["num_kept"] == pytest.approx((1 - summary["train_noise_rate"]) * summary["num_train"], abs=8)
    assert summary["kept_noise_rate"] < 0.05


def test_round_stops_early_when_validation_accuracy_plateaus(toy_file, tmp_path, monkeypatch):
    toy.mock_validation_accuracies([0.5, 0.6, 0.4, 0.5] + [0.1] * 5, monkeypatch)
    config = toy.make_config(toy_file, method__rounds=1, method__streak=9, method__patience_fraction=0.4)
    (record,) = toy.run_training(config, tmp_path)["rounds"]
    assert (record["epochs"], record["best_epoch"]) == (4, 2)
