"""A SIGTERM is handled in every long part of a run, and not only between train steps."""

import contextlib
import itertools
import signal
import subprocess
import sys

import pytest

from ec_jax.runtime.errors import Preempted
from ec_jax.training import epoch_loop, validation
from ec_jax.training.epoch_loop import Trainer
from tests import photos, toy

DELAYED_MAIN = """
import sys, time, jax
from ec_jax import main
from ec_jax.data.images import metadata

def add_delay(owner, name, seconds, applies=lambda _: True):
    def call_with_delay(first, *others, original=getattr(owner, name)):
        if applies(first):
            print("waiting", flush=True)
            time.sleep(seconds)
        return original(first, *others)
    setattr(owner, name, call_with_delay)

if sys.argv.pop(1) == "compiling":
    add_delay(jax.stages.Lowered, "compile", 600, lambda lowered: "train_chunk" in lowered.as_text()[:99])
else:
    add_delay(metadata, "_inspect_image", 0.01)
sys.exit(main.main())
"""


@pytest.mark.parametrize(("phase", "num_hosts"), [("compiling", 0), ("compiling", 2), ("checking files", 1)])
def test_sigterm_does_not_wait_for_compilation_or_image_scan(phase, num_hosts, toy_file, tmp_path):
    """With num_hosts=0, the process is not connected to a cluster."""
    data = {"path": toy_file}
    if phase == "checking files":
        data = {
            "path": photos.make_class_directories(tmp_path / "photos", 200),
            "data__name": "image_folder",
            "data__workers": 1,
        }
    arguments = toy.make_command(workdir=tmp_path / "run", **data)[3:]
    cluster = toy.make_cluster_options(num_hosts)
    with contextlib.ExitStack() as stack:
        processes = []
        for cluster_options in [[*cluster, f"--process-id={i}"] for i in range(num_hosts)] or [[]]:
            command = [sys.executable, "-c", DELAYED_MAIN, phase, *arguments, *cluster_options]
            processes.append(
                stack.enter_context(subprocess.Popen(command, env=toy.make_environment(), stdout=subprocess.PIPE))
            )
            stack.callback(processes[-1].kill)
        assert b"waiting\n" in iter(processes[-1].stdout.readline, b"")
        processes[-1].send_signal(signal.SIGTERM)
        assert [process.wait(60) for process in processes] == [143] * len(processes)
        assert processes[-1].stdout.read().count(b"waiting") < 400


def preempt_at_call(owner, name, call, config, workdir, monkeypatch):
    """Sends the run a SIGTERM as a function is called for the `call`-th time. Returns the saved position."""
    calls = itertools.count(1)
    original = getattr(owner, name)

    def signal_and_call(*arguments):
        if next(calls) == call:
            signal.raise_signal(signal.SIGTERM)
        return original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, signal_and_call)
        with pytest.raises(Preempted):
            toy.run_training(config, workdir)
    return toy.restore_run_state(workdir).position


def test_sigterm_during_validation_saves_the_trained_steps(toy_file, finished, tmp_path, monkeypatch):
    position = preempt_at_call(validation, "evaluate_model", 2, toy.make_config(toy_file), tmp_path, monkeypatch)
    assert (position.epoch, position.step) == (1, 12)
    toy.run_training(toy.make_config(toy_file), tmp_path)
    toy.assert_same_run(tmp_path, finished)


def test_sigterm_during_selection_scoring_does_not_retrain_the_round(toy_file, finished, tmp_path, monkeypatch):
    monkeypatch.setattr(epoch_loop, "_MAX_UNSAVED_SECONDS", 0)
    position = preempt_at_call(Trainer, "score_examples", 1, toy.make_config(toy_file), tmp_path, monkeypatch)
    assert (position.stage, position.ended) == (0, True)
    toy.run_training(toy.make_config(toy_file), tmp_path)
    toy.assert_same_run(tmp_path, finished)
