import numpy as np

from ec_jax.runtime.sharding import fetch_arrays
from ec_jax.training import backbone
from ec_jax.training.epoch_loop import Trainer
from tests import toy


def test_simsiam_learns_initializes_next_stage_and_resumes(toy_file, tmp_path, monkeypatch):
    pretrain = {"method__pretrain__epochs": 4, "method__pretrain__batch_size": 32, "method__pretrain__width": 32}
    config = toy.make_config(toy_file, "spr", **pretrain)
    initial_backbones = []
    create_state = Trainer.create_state

    def record_initial_backbone(self):
        state = create_state(self)
        initial_backbones.append((self.run.backbone, backbone.extract_backbone(fetch_arrays(state.best))))
        return state

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "create_state", record_initial_backbone)
        toy.run_training(config, tmp_path / "uninterrupted")
    metrics = toy.read_metrics(tmp_path / "uninterrupted")
    losses = [record["train_loss"] for record in metrics if record["stage"] == "pretraining"]
    assert -1 < losses[-1] < losses[0] - 0.05
    assert initial_backbones[0][0] == {}
    np.testing.assert_equal(*initial_backbones[1])

    checkpointing_config = toy.make_config(toy_file, "spr", checkpoint__seconds=0, **pretrain)
    toy.stop_after_saves(7, checkpointing_config, tmp_path / "resumed", monkeypatch)
    toy.run_training(config, tmp_path / "resumed")
    toy.assert_same_run(tmp_path / "resumed", tmp_path / "uninterrupted")
