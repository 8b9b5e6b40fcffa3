"""Runs that are killed, run out of disk space or started twice."""

import json
import shutil
import subprocess
import time

import numpy as np
import pytest

from ec_jax.runtime import locking
from ec_jax.runtime.errors import UserError
from tests import toy


def read_file_contents(workdir):
    return {path: path.read_bytes() for path in workdir.rglob("*") if path.is_file() and path.name != ".lock"}


def test_run_is_identical_after_sigkill_at_any_point(toy_file, finished, tmp_path):
    def count_epochs():
        return (tmp_path / "metrics.jsonl").read_text().count("\n")

    conditions = [
        lambda: (tmp_path / "config.json").exists(),
        lambda: count_epochs() >= 3 and any(tmp_path.glob("checkpoints/*tmp*/arrays*")),  # In the middle of a save.
        lambda: count_epochs() >= 10,  # At the end of a round.
        lambda: (tmp_path / "examples.csv").exists(),
    ]
    command = toy.make_command(toy_file, tmp_path, checkpoint__seconds=0)
    for is_reached in conditions:
        with subprocess.Popen(command, env=toy.make_environment(), stderr=subprocess.DEVNULL) as process:
            while True:
                assert process.poll() is None
                try:
                    if is_reached():
                        break
                except FileNotFoundError:
                    pass
                time.sleep(0.002)
            process.kill()
    subprocess.run(command, env=toy.make_environment(), check=True, capture_output=True)
    toy.assert_same_run(tmp_path, finished)


def test_run_resumes_inside_an_epoch(toy_file, finished, tmp_path, monkeypatch):
    monkeypatch.setattr("ec_jax.training.epoch_loop._STEPS_BETWEEN_POLLS", 5)
    toy.stop_after_saves(5, toy.make_config(toy_file, checkpoint__seconds=0), tmp_path, monkeypatch)
    assert (toy.restore_run_state(tmp_path).position.epoch, toy.restore_run_state(tmp_path).position.step) == (1, 10)
    toy.run_training(toy.make_config(toy_file), tmp_path)
    toy.assert_same_run(tmp_path, finished)


def test_sigterm_saves_inside_the_epoch(toy_file, finished, tmp_path, monkeypatch):
    toy.stop_after_steps(15, toy.make_config(toy_file), tmp_path, monkeypatch)
    assert (toy.restore_run_state(tmp_path).position.epoch, toy.restore_run_state(tmp_path).position.step) == (1, 3)
    toy.run_training(toy.make_config(toy_file), tmp_path)
    toy.assert_same_run(tmp_path, finished)


def test_run_resumes_on_another_device_count(toy_file, finished, tmp_path, monkeypatch):
    toy.stop_after_saves(3, toy.make_config(toy_file, checkpoint__seconds=0), tmp_path, monkeypatch, num_devices=8)
    toy.run_training(toy.make_config(toy_file), tmp_path)
    assert np.mean(toy.restore_run_state(tmp_path).removed_in == toy.restore_run_state(finished).removed_in) > 0.97


def test_full_disk_is_reported_and_run_resumes(toy_file, finished, tmp_path, monkeypatch):
    toy.stop_after_saves(2, toy.make_config(toy_file, checkpoint__seconds=0), tmp_path, monkeypatch)
    limited = [
        "sh",
        "-c",
        'ulimit -f 16; exec "$@"',
        "sh",
        *toy.make_command(toy_file, tmp_path, checkpoint__seconds=0),
    ]
    environment = toy.make_environment() | {"JAX_ENABLE_COMPILATION_CACHE": "false", "PYTHONDONTWRITEBYTECODE": "1"}
    result = subprocess.run(limited, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "checkpoints: File too large" in result.stderr
    assert "Traceback" not in result.stderr
    assert toy.restore_run_state(tmp_path).position.epoch == 2
    toy.run_training(toy.make_config(toy_file), tmp_path)
    toy.assert_same_run(tmp_path, finished)


def test_finished_run_is_never_modified(toy_file, finished, tmp_path):
    before = read_file_contents(finished)
    moved = shutil.copy(toy_file, tmp_path / "moved.npz")
    assert toy.run_training(toy.make_config(moved), finished) == json.loads((finished / "summary.json").read_text())
    with pytest.raises(UserError, match=r"train\.epochs was 5 and is now 6"):
        toy.run_training(toy.make_config(toy_file, train__epochs=6), finished)
    with pytest.raises(UserError, match=r"method\.name was 'early_cutting'"):
        toy.run_training(toy.make_config(toy_file, "cross_entropy"), finished)
    with pytest.raises(UserError, match="data have changed"):
        toy.run_training(
            toy.make_config(toy.save_dataset(tmp_path / "other.npz", images=toy.make_images(seed=2)[0])), finished
        )
    with locking.lock_directory(finished, "--workdir"), pytest.raises(UserError, match="Another process"):
        toy.run_training(toy.make_config(toy_file), finished)
    assert read_file_contents(finished) == before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("examples.csv", "mine", "from something else"),
        ("config.json", "{}", "not written by ec_jax"),
        ("config.json", '{"format_version": 99}', "Upgrade"),
    ],
)
def test_run_never_overwrites_unrelated_files(toy_file, tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        toy.run_training(toy.make_config(toy_file), tmp_path)
    assert read_file_contents(tmp_path) == {tmp_path / name: content.encode()}


def test_diverged_run_stops_before_saving(toy_file, tmp_path):
    with pytest.raises(UserError, match=r"diverged.*learning_rate"):
        toy.run_training(toy.make_config(toy_file, train__learning_rate=1e6, checkpoint__seconds=0), tmp_path)
    assert not any((tmp_path / "checkpoints").iterdir())
