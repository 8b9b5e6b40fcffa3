"""A problem that trains in a second, and functions that run it and read its results."""

import contextlib
import csv
import functools
import itertools
import json
import os
import signal
import socket
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ec_jax import config_files, methods
from ec_jax.config import flatten_settings
from ec_jax.recipes import Parts, mutual, supervised
from ec_jax.runtime.errors import Preempted
from ec_jax.runtime.progress import Progress
from ec_jax.runtime.sharding import Devices, fetch_arrays
from ec_jax.runtime.trees import flatten_tree
from ec_jax.stages import SelectorContext
from ec_jax.training import context, validation
from ec_jax.training import run as runs
from ec_jax.training.build import build_stages
from ec_jax.training.epoch_loop import Trainer
from ec_jax.training.outputs.checkpoint import Checkpoints
from ec_jax.training.step import CompiledSelector, CompiledSteps

SETTINGS = {
    "noise.kind": "symmetric",
    "noise.rate": 0.3,
    "augment.shift": 1,
    "augment.flip": True,
    "model.name": "small_cnn",
    "model.width": 8,
    "train.epochs": 5,
    "train.batch_size": 16,
    "train.learning_rate": 0.03,
}


def make_images(size=203, num_classes=4, seed=0):
    """Returns images and labels. Class k has a bright band in rows 2k and 2k + 1, so flips preserve the class."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(size) % num_classes
    bands = np.arange(8)[None, :, None] // 2 == labels[:, None, None]
    return (rng.integers(100, size=(size, 8, 8)) + 150 * bands).astype(np.uint8), labels


def make_clusters(size, classes, width=16, spread=0.5, noise=0.3, seed=0):
    """Returns features around one centre per class, labels with symmetric noise, and the mask of correct labels."""
    rng = np.random.default_rng(seed)
    true_labels = rng.permutation(size) % classes
    is_correct = rng.random(size) >= noise
    features = rng.standard_normal((classes, width))[true_labels] + spread * rng.standard_normal((size, width))
    wrong_labels = (true_labels + rng.integers(1, classes, size)) % classes
    return np.float32(features), np.where(is_correct, true_labels, wrong_labels), is_correct


def save_dataset(path, **changes):
    names = "images", "labels", "test_images", "test_labels"
    content = dict(zip(names, make_images() + make_images(61, seed=1), strict=True))
    np.savez(path, **{name: array for name, array in (content | changes).items() if array is not None})
    return path


def make_overrides(path, method="early_cutting", **changes):
    """Returns command-line overrides. They select one network where possible, which halves the compile time."""
    networks = {"method.networks": 1} if "networks" in methods.load_method(method).defaults() else {}
    dotted_changes = {key.replace("__", "."): value for key, value in changes.items()}
    values = SETTINGS | networks | {"data.path": path} | dotted_changes
    return [f"--config.{key}={value}" for key, value in values.items()]


def make_config(path, method="early_cutting", **changes):
    """Returns the toy config. In the keys of `changes`, `__` stands for a dot."""
    return config_files.load_config(f"npz:{method}", make_overrides(path, method, **changes))


_STAGES = {}
_PARTS = {}
_create_cached_steps = functools.cache(CompiledSteps)
_create_cached_selector = functools.cache(CompiledSelector)
_RECIPES = {module: functools.cache(module.build) for module in (supervised, mutual)}
_NOT_IN_PARTS = "seed", "data.", "noise.", "method.", "train.epochs", "train.deliver", "train.evidence", "train.steps"


def _build_cached_stages(config, *arguments):
    """Equal configs get the same stages. Those with one network and optimiser get the same plain recipes."""
    if any(override is not None for override in arguments[4]):  # A custom model or optimiser.
        return build_stages(config, *arguments)
    values = flatten_settings(config)
    key = repr(values), *arguments
    if key not in _STAGES:
        preprocessing, num_classes, _, platform = arguments[:4]
        settings = [item for item in values.items() if not item[0].startswith(_NOT_IN_PARTS)]
        parts_key = repr(settings), preprocessing, num_classes, platform
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("ec_jax.training.build.Parts", lambda *parts: _PARTS.setdefault(parts_key, Parts(*parts)))
            for module, cached in _RECIPES.items():
                patch.setattr(module, "build", cached)
            _STAGES[key] = build_stages(config, *arguments)
    return _STAGES[key]


@contextlib.contextmanager
def share_compiled_steps(charts=False):
    """Tracing and drawing take most of a toy run's time. So equal runs share programs, and charts are optional."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "build_stages", _build_cached_stages)
        patch.setattr(context, "CompiledSteps", _create_cached_steps)
        patch.setattr(context, "CompiledSelector", _create_cached_selector)
        if not charts:
            patch.setattr("ec_jax.runtime.charts.render_svg", lambda *_: "")
        yield


def run_training(config, workdir, num_devices=1, charts=False, **options):
    with share_compiled_steps(charts):
        return runs.run(config, workdir, devices=Devices.create_mesh(num_devices), quiet=True, **options)


def make_selector_context(labels, noise_rate=0.0, keep=None):
    all_examples = jnp.ones(len(labels), bool)
    keep = all_examples if keep is None else jnp.array(keep)
    return SelectorContext(jnp.array(labels), all_examples, keep, jnp.float32(noise_rate), jax.random.key(0))


def make_command(path, workdir, **changes):
    return [
        sys.executable,
        "-m",
        "ec_jax.main",
        "--config=npz:early_cutting",
        f"--workdir={workdir}",
        *make_overrides(path, **changes),
    ]


def make_cluster_options(num_processes):
    """Returns options that connect processes through a free port on the loopback interface."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", f"--num-processes={num_processes}"]


def make_environment(num_devices=1):
    return os.environ | {"JAX_NUM_CPU_DEVICES": str(num_devices)}


def read_examples(workdir):
    with (workdir / "examples.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_metrics(workdir):
    """Reads `metrics.jsonl`, with the timings set to None."""
    null_timings = {"seconds": None, "seconds_waiting_for_input": None}
    return [json.loads(line) | null_timings for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def restore_run_state(workdir):
    """Returns the `RunState` of the newest checkpoint."""
    checkpoints = Checkpoints(workdir / "checkpoints")
    try:
        return checkpoints.restore_checkpoint().run
    finally:
        checkpoints.close()


def assert_same_run(workdir, other):
    for name in "summary.json", "examples.csv":
        assert (workdir / name).read_text() == (other / name).read_text()
    assert read_metrics(workdir) == read_metrics(other)
    np.testing.assert_equal(restore_run_state(workdir).model, restore_run_state(other).model)


def stop_after_saves(count, config, workdir, monkeypatch, num_devices=1, **options):
    num_saves = itertools.count(1)
    save = Checkpoints.save_checkpoint

    def save_and_stop(self, *args):
        save(self, *args)
        if next(num_saves) >= count:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save_checkpoint", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            run_training(config, workdir, num_devices, **options)


def stop_after_steps(count, config, workdir, monkeypatch, num_devices=1):
    """Sends the run a SIGTERM after `count` more steps."""
    steps = itertools.count(1)
    with monkeypatch.context() as patch:
        patch.setattr(Progress, "add_examples", lambda *_: next(steps) == count and signal.raise_signal(signal.SIGTERM))
        with pytest.raises(Preempted):
            run_training(config, workdir, num_devices)


def record_stage_starts(config, workdir, monkeypatch):
    """Runs `config`. Returns for each stage whether it began with the best weights of the one before."""
    starts = {}
    ends = [{}]
    fit = Trainer.fit
    create_state = Trainer.create_state

    def record_start(self):
        state = create_state(self)
        weights = flatten_tree(fetch_arrays(state.train.learner.weights))
        starts[self.stage.name] = all(np.array_equal(ends[-1].get(name), array) for name, array in weights.items())
        return state

    def record_end(self, resumed):
        result = fit(self, resumed)
        ends.append(flatten_tree(fetch_arrays(result.weights)))
        return result

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "create_state", record_start)
        patch.setattr(Trainer, "fit", record_end)
        run_training(config, workdir)
    return starts


def mock_validation_accuracies(accuracies, monkeypatch):
    """Makes validation report these accuracies in turn. Returns a list that gets the weights of each epoch."""
    accuracies = iter(accuracies)
    weights = []
    evaluate = validation.evaluate_model

    def evaluate_with_mock_accuracy(scorer, current, *arguments):
        weights.append(flatten_tree(fetch_arrays(current)))
        return SimpleNamespace(loss=evaluate(scorer, current, *arguments).loss, accuracy=next(accuracies))

    monkeypatch.setattr(validation, "evaluate_model", evaluate_with_mock_accuracy)
    return weights


@contextlib.contextmanager
def enable_optimizations():
    """Enables XLA's optimisations, for runs that compute for longer than they compile."""
    jax.config.update("jax_disable_most_optimizations", False)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", True)
