"""Damaged checkpoints, and `ec-jax resume`."""

import json
import shutil

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from ec_jax import cli
from ec_jax.runtime.errors import UserError
from ec_jax.training.outputs.checkpoint import Checkpoints
from ec_jax.training.state import RunState
from tests import toy

pytestmark = pytest.mark.usefixtures("default_allocator")


def list_checkpoints(workdir):
    """Returns the checkpoint directories, newest first."""
    return sorted((workdir / "checkpoints").iterdir(), key=lambda path: -int(path.name))


def zero_page(checkpoint):
    path = max((checkpoint / "arrays").rglob("d/*"), key=lambda path: path.stat().st_size)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(4096))


def change_array(checkpoint):
    """Leaves a checkpoint that Orbax reads without an error."""
    with ocp.StandardCheckpointer() as checkpointer:
        arrays = checkpointer.restore(checkpoint / "arrays")
        checkpointer.save(checkpoint / "arrays", arrays | {"removed_in": arrays["removed_in"] + 1}, force=True)


def change_metadata(checkpoint):
    path = checkpoint / "meta/metadata"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"noise_rate": 0.9}))


def delete_arrays(checkpoint):
    shutil.rmtree(checkpoint / "arrays")


@pytest.mark.parametrize("damage", [zero_page, change_array, change_metadata, delete_arrays])
def test_restore_detects_damage_and_keeps_the_valid_checkpoint(damage, tmp_path):
    manager = Checkpoints(tmp_path / "checkpoints")
    weights = np.random.default_rng(0).random(20_000, np.float32)
    for rate in 0.1, 0.2:
        manager.save_checkpoint(RunState.create_initial(5, rate), {"weights": weights})
    damage(list_checkpoints(tmp_path)[0])
    run, stage, (warning,) = manager.restore_checkpoint()
    assert run.noise_rate == 0.1
    np.testing.assert_array_equal(stage["weights"], weights)
    assert "checkpoints/2 is damaged" in warning
    manager.save_checkpoint(RunState.create_initial(5, 0.3), {"weights": weights})
    assert [path.name for path in list_checkpoints(tmp_path)] == ["3", "1"]
    for checkpoint in list_checkpoints(tmp_path):
        damage(checkpoint)
    with pytest.raises(UserError, match="no older one"):
        manager.restore_checkpoint()


def test_run_warns_and_falls_back_to_the_previous_checkpoint(toy_file, finished, tmp_path, monkeypatch, capsys):
    toy.stop_after_saves(2, toy.make_config(toy_file), tmp_path, monkeypatch)
    change_array(list_checkpoints(tmp_path)[0])
    toy.run_training(toy.make_config(toy_file), tmp_path)
    assert "Using the one before it" in capsys.readouterr().err
    toy.assert_same_run(tmp_path, finished)


def test_damaged_checkpoint_never_overwrites_finished_results(toy_file, finished, tmp_path, capsys):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    weights = dict(np.load(finished / "model.npz"))
    for checkpoint, fails in zip(list_checkpoints(tmp_path), (False, True), strict=True):
        zero_page(checkpoint)
        if fails:
            assert cli.main(["report", str(tmp_path)]) == 1
        else:
            toy.run_training(toy.make_config(toy_file), tmp_path, rewrite=True)
        assert f"{checkpoint} is damaged" in capsys.readouterr().err
        assert toy.read_examples(tmp_path) == toy.read_examples(finished)
        np.testing.assert_equal(dict(np.load(tmp_path / "model.npz")), weights)


def test_resume_uses_stored_settings_and_rejects_changes(toy_file, finished, tmp_path, monkeypatch, capsys):
    run = tmp_path / "my run"
    data = shutil.copy(toy_file, tmp_path / "first.npz")
    toy.stop_after_saves(2, toy.make_config(data), run, monkeypatch)
    with pytest.raises(UserError, match=f"ec-jax resume '{run}'"):
        toy.run_training(toy.make_config(data, train__epochs=6), run)
    data.unlink()
    for arguments, message in [
        (["resume", run], "first.npz does not exist"),
        (["resume", run, "--config.train.epochs=6"], "train.epochs=6 would change the result"),
        (["resume", tmp_path / "none"], "not the directory of a run"),
        (["report", run], "has not finished"),
    ]:
        assert cli.main(list(map(str, arguments))) == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "none").exists()
    devices = jax.devices()
    with toy.share_compiled_steps():
        monkeypatch.setattr("jax.devices", lambda: devices[:1])
        assert cli.main(["resume", str(run), f"--config.data.path={toy_file}"]) == 0
    assert "Test accuracy" in capsys.readouterr().out
    toy.assert_same_run(run, finished)
