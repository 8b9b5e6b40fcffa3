"""`configs/imagenet.py`: run at a small size, and lowered at full size."""

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, AxisType

from benchmarks import unattached
from ec_jax import cli, config_files, models
from ec_jax.recipes.optimizer import StepCounter, create_optimizer
from ec_jax.runtime.sharding import Devices
from tests import photos, toy


@photos.needs_tfds
def test_imagenet_config_gives_the_same_run_from_directories_and_tfds(tmp_path, monkeypatch):
    monkeypatch.setitem(models.RESNET_LAYOUTS, "resnet50", ((1, 1, 1, 1), True))  # Reduces the depth.
    directory = photos.make_train_and_val(tmp_path / "folders", images_per_class=8, size=(500, 375))
    assert cli.main(["convert", str(directory), "--layout=imagenet", f"--out={tmp_path}/tfds"]) == 0
    sizes = ["train.epochs=1", "train.batch_size=4", "model.width=2", "data.image_size=32"]
    for data_format in "folders", "tfds":
        overrides = [f"--config.{setting}" for setting in (*sizes, f"data.path={tmp_path / data_format}")]
        summary = toy.run_training(
            config_files.load_config("configs/imagenet.py", overrides), tmp_path / f"from_{data_format}"
        )
        assert summary["num_kept"] < summary["num_train"] == 22
        assert len(summary["rounds"]) == 3
    toy.assert_same_run(tmp_path / "from_folders", tmp_path / "from_tfds")


def test_imagenet_fast_config_streams_to_several_devices_and_resumes_exactly(tmp_path, monkeypatch):
    directory = photos.make_train_and_val(tmp_path / "folders", images_per_class=8)
    sizes = "train.epochs=3 train.batch_size=8 model.name=small_cnn model.width=4 data.image_size=8"
    overrides = [f"--config.{setting}" for setting in (*sizes.split(), f"data.path={directory}")]
    config = config_files.load_config("imagenet_fast:relabel", overrides)
    toy.run_training(config, tmp_path / "uninterrupted", num_devices=2)
    toy.stop_after_steps(5, config, tmp_path / "resumed", monkeypatch, num_devices=2)
    toy.run_training(config, tmp_path / "resumed", num_devices=2)
    toy.assert_same_run(tmp_path / "resumed", tmp_path / "uninterrupted")


def test_imagenet_learning_rate_scales_with_batch_size():
    def compute_learning_rates(batch_size):
        sgd = create_optimizer(config_files.load_config("imagenet", [f"--config.train.batch_size={batch_size}"]).train)
        return [float(sgd.schedule(StepCounter(*np.array([step, 1000, 150])))) for step in (0, 5000, 150_000)]

    assert compute_learning_rates(256) == pytest.approx([0.1, 0.1, 1e-5], rel=0.01)
    assert compute_learning_rates(4096) == pytest.approx([0.1, 1.6, 16e-5], rel=0.01)
    assert compute_learning_rates(64) == pytest.approx([0.025, 0.025, 0.25e-5], rel=0.01)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_imagenet_programs_lower_for_64_devices(platform):
    config = config_files.load_config("imagenet", ["--config.train.batch_size=4096"])
    devices = Devices(AbstractMesh((64,), ("data",), (AxisType.Auto,)), platform)
    modules = {}
    programs = unattached.build_round_programs(config, unattached.IMAGENET, devices)
    for name, (function, arguments) in programs.items():
        exported = jax.export.export(function, platforms=[platform])(*arguments)
        assert (exported.nr_devices, exported.platforms) == (64, (platform,))
        modules[name] = exported.mlir_module()
    assert "stablehlo.convolution" in modules["train"]
    assert "4096x112x112x64xbf16" in modules["train"]
    assert "stablehlo.sort" not in modules["select"]
    assert sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(programs["select"][1])) < 70e6
