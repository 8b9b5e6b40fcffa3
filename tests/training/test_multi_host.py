"""Real processes on the loopback interface, training from ArrayRecord."""

import contextlib
import json
import signal
import subprocess
import time

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from jax.experimental import multihost_utils

from ec_jax import cli
from ec_jax.training.outputs.checkpoint import Checkpoints
from ec_jax.training.state import RunState
from tests import photos, toy

SETTINGS = {
    "data__name": "tfds:images",
    "data__image_size": 8,
    "augment__min_area": 0.3,
    "augment__shift": 0,
    "train__epochs": 4,
    "method__rounds": 2,
}


@pytest.fixture(scope="module")
def records_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("records_directory")
    pytest.importorskip("tensorflow_datasets")
    assert cli.main(["convert", str(photos.make_train_and_val(root / "source")), f"--out={root}"]) == 0
    return root


@pytest.fixture(scope="module")
def single_process_workdir(records_directory, tmp_path_factory):
    """The work directory of a run of one process with four devices."""
    workdir = tmp_path_factory.mktemp("single_process_workdir")
    toy.run_training(toy.make_config(records_directory, **SETTINGS), workdir, num_devices=4)
    return workdir


@contextlib.contextmanager
def start_two_processes(path, workdir, **changes):
    """Two processes with two devices each. The second is given a work directory that it must never touch."""
    cluster = toy.make_cluster_options(2)
    with contextlib.ExitStack() as stack:
        processes = []
        for i, directory in enumerate([workdir, workdir.with_name("untouched")]):
            command = [*toy.make_command(path, directory, **SETTINGS | changes), *cluster, f"--process-id={i}"]
            process = subprocess.Popen(
                command, env=toy.make_environment(2), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        yield processes
    assert not workdir.with_name("untouched").exists()


def collect_outputs(processes, timeout=240):
    outputs = [process.communicate(timeout=timeout)[0] for process in processes]
    return [process.returncode for process in processes], outputs


def wait_for_epochs(workdir, count, processes):
    path = workdir / "metrics.jsonl"
    while not (path.exists() and path.read_text().count("\n") >= count):
        assert all(process.poll() is None for process in processes), collect_outputs(processes, 30)
        time.sleep(0.005)


def assert_runs_close(workdir, other):
    actual = toy.read_examples(workdir)
    expected = toy.read_examples(other)
    assert [row["id"] for row in actual] == [row["id"] for row in expected]
    assert sum(a["keep"] != b["keep"] for a, b in zip(actual, expected, strict=True)) <= 2
    margins = ([float(row["mean_margin"]) for row in rows] for rows in (actual, expected))
    np.testing.assert_allclose(*margins, atol=0.01)
    assert [(r["stage"], r["epoch"]) for r in toy.read_metrics(workdir)] == [
        (r["stage"], r["epoch"]) for r in toy.read_metrics(other)
    ]
    first, second = (json.loads((directory / "summary.json").read_text()) for directory in (workdir, other))
    assert first["tests"] == second["tests"]


def test_two_processes_match_one_process_across_sigterm(records_directory, single_process_workdir, tmp_path):
    workdir = tmp_path / "run"
    with start_two_processes(records_directory, workdir) as processes:
        wait_for_epochs(workdir, 1, processes)
        processes[1].send_signal(signal.SIGTERM)
        statuses, outputs = collect_outputs(processes)
    assert statuses == [143, 143], outputs
    assert toy.restore_run_state(workdir).position.step > 0
    with start_two_processes(records_directory, workdir) as processes:
        statuses, outputs = collect_outputs(processes)
    assert statuses == [0, 0], outputs
    assert ["Test accuracy" in text for text in outputs] == [True, False]
    assert_runs_close(workdir, single_process_workdir)


def test_killed_process_stops_the_other_and_run_resumes_with_one(records_directory, single_process_workdir, tmp_path):
    workdir = tmp_path / "run"
    with start_two_processes(records_directory, workdir, checkpoint__seconds=0) as processes:
        wait_for_epochs(workdir, 6, processes)
        processes[1].kill()
        assert all(collect_outputs(processes)[0])
    assert toy.restore_run_state(workdir).position.stage == 1
    toy.run_training(toy.make_config(records_directory, **SETTINGS), workdir, num_devices=1)
    assert_runs_close(workdir, single_process_workdir)


def test_unreadable_file_on_one_host_stops_both(tmp_path):
    source = photos.make_class_directories(tmp_path / "source", images_per_class=32)
    workdir = tmp_path / "run"
    with start_two_processes(
        source, workdir, data__name="image_folder", train__epochs=500, method__streak=400
    ) as processes:
        wait_for_epochs(workdir, 1, processes)
        (source / "red/red_07.jpg").unlink()
        statuses, outputs = collect_outputs(processes)
    assert all(statuses)
    assert "red_07.jpg was readable" in "".join(outputs)


def test_run_rejects_unconnected_hosts_before_writing(toy_file, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 16)
    with pytest.raises(ValueError, match=r"one of 16 hosts.*--distributed"):
        toy.run_training(toy.make_config(toy_file), tmp_path / "run")
    assert not any(tmp_path.iterdir())


def test_save_checkpoint_does_not_consume_the_preemption_notice(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(multihost_utils, "reached_preemption_sync_point", calls.append)
    Checkpoints(tmp_path).save_checkpoint(RunState.create_initial(3, None), {})
    assert calls == []
    with ocp.CheckpointManager(tmp_path / "plain") as plain:  # Shows that the mock detects the call.
        plain.reached_preemption(1)
    assert calls == [1]
