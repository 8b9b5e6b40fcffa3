"""The config key `data.labels`, which trains on the output of `ec-jax clean`."""

import numpy as np
import pytest

from ec_jax import config_files
from ec_jax.data.task import prepare_task
from tests import audits, toy


def test_label_file_replaces_labels_and_drops_unlisted_examples(toy_file, tmp_path):
    rows = [["id", "label"], *([i, i % 2] for i in range(30, 0, -1)), [40, "'=new"]]
    path = audits.write_csv(tmp_path / "labels.csv", rows)
    task = prepare_task(toy.make_config(toy_file, noise__kind="none", data__labels=path))
    assert task.train.ids.tolist() == [*range(1, 31), 40]
    assert [task.class_names[code] for code in task.train.labels] == ["1", "0"] * 15 + ["=new"]
    np.testing.assert_array_equal(task.train.inputs.array[-1, ..., 0], toy.make_images()[0][40])


def test_label_file_with_unknown_id_is_rejected(tmp_path):
    path = audits.write_csv(tmp_path / "labels.csv", [["id", "label"], ["x", 1]])
    with pytest.raises(ValueError, match="names no training example"):
        prepare_task(config_files.load_config("quickstart", [f"--config.data.labels={path}"]))
