"""Episode sampling and few-shot runs."""

import json

import numpy as np
import pytest

from ec_jax import config_files
from ec_jax.runtime.errors import UserError
from ec_jax.training import episodes
from tests import photos, toy

_, LABELS, _ = toy.make_clusters(600, classes=6, width=24, spread=1.0, noise=0)
CONFIG = config_files.load_config("fewshot", ["--config.fewshot.episodes=12", "--config.fewshot.unlabeled=15"])
SUPPORT, QUERIES, UNLABELED = episodes.sample_episodes(CONFIG, LABELS, 1)


def test_sample_episodes_returns_disjoint_balanced_sets():
    for support, queries, unlabeled in zip(SUPPORT, QUERIES, UNLABELED, strict=True):
        assert len({*support, *queries, *unlabeled}) == 5 + 75 + 75
        assert sorted(LABELS[queries]) == sorted(LABELS[unlabeled]) == sorted(np.repeat(LABELS[support], 15))


def test_find_usable_classes_rejects_too_few_examples():
    with pytest.raises(UserError, match="5 novel classes of 35 examples"):
        episodes.find_usable_classes(CONFIG, LABELS[:100])


def test_few_shot_run_trains_on_base_classes_and_reuses_saved_features(tmp_path):
    for split, names in ("train", ("cyan", "olive")), ("test", photos.COLOURS):
        for k, name in enumerate(names):
            for i in range(8):
                image = photos.make_image(photos.COLOURS.get(name, (150 * k, 150, 150 - 150 * k)), (8, 8), i)
                photos.write_image(tmp_path / f"data/{split}/{name}/{i}.jpg", photos.encode_image(image))
    sizes = ["fewshot.ways=3", "fewshot.shots=(2,)", "fewshot.queries=4", "fewshot.episodes=10"]

    def run_training(name, *overrides):
        flags = [f"--config.{override}" for override in (*sizes, *overrides)]
        return toy.run_training(config_files.load_config("fewshot", flags), tmp_path / name)

    small = "data.image_size=8", "augment.shift=1", "model.width=2", "train.epochs=2", "train.batch_size=8"
    records = run_training("trained", f"data.path={tmp_path}/data", *small)["fewshot"]
    assert [record["classifier"] for record in records] == ["support_only", "ICIR", "ICIC"]
    assert all(record["accuracy"] > 0.7 and record["interval"] < 0.2 for record in records)
    assert "ICIR" in (tmp_path / "trained/report.html").read_text()
    run_training("saved", f"fewshot.features={tmp_path}/trained/features.npz")
    assert json.loads((tmp_path / "saved/summary.json").read_text())["fewshot"] == records
