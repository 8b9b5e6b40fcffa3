"""Training runs with per-epoch statistics. Each is cached on completion, so studies reuse them and can resume.

Studies use the true labels and the test split, as the paper's do. No method depends on their results.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from ec_jax import selection
from ec_jax.config import validate_config
from ec_jax.data.device_loader import DeviceLoader
from ec_jax.data.task import prepare_task
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import open_atomic
from ec_jax.runtime.progress import Progress
from ec_jax.runtime.sharding import Devices, fetch_arrays, fetch_examples
from ec_jax.runtime.trees import Arrays, flatten_tree
from ec_jax.storage import workdir
from ec_jax.training.build import build_stages
from ec_jax.training.context import TrainingContext
from ec_jax.training.epoch_loop import Trainer
from ec_jax.training.evaluation import evaluate_model
from ec_jax.training.outputs.store import NullStore
from ec_jax.training.state import RunState
from ec_jax.training.step import check_batch_size

_MIN_MISLABELLED = 10  # Two per quintile.
_STREAK = 2  # As in the paper's Eq. 1.
_SNAPSHOT_FRACTIONS = (0.15, 0.4, 1.0)


class TrainingHistory(NamedTuple):
    """Per-example learning times and mean margins, per-epoch test accuracy (if any), and weights by snapshot epoch."""

    learning_times: np.ndarray
    margin: np.ndarray
    test_accuracy: np.ndarray
    weights: dict[int, Arrays]


class StudyRunner:
    """Trains one network with cross-entropy on subsets of a noisy data set whose true labels are known."""

    def __init__(self, config: ConfigDict, directory: Path, progress: Progress) -> None:
        validate_config(config)
        workdir.check_workdir_config(directory, config, resumable=False)
        self.task = task = prepare_task(config)
        if task.wrong is None or task.true_labels is None or task.wrong[~task.validation].sum() < _MIN_MISLABELLED:
            raise UserError(
                f"A study needs >= {_MIN_MISLABELLED} mislabelled training examples with known true labels, got fewer "
                f"with noise.kind={config.noise.kind}. Add noise, as with --config.noise.rate=0.4."
            )
        if not task.preprocessing.for_images:
            raise UserError(f"Studies need images, but data.name={config.data.name} has vectors. Change --config.")
        self.directory = directory
        self.num_epochs = config.train.epochs
        self.seed = config.seed
        devices = Devices.create_mesh()
        check_batch_size(config.train.batch_size, "train.batch_size", devices)
        workdir.bind_workdir(directory, config, task.digest)
        self.true_labels: np.ndarray = task.true_labels
        self.mislabelled = task.wrong & ~task.validation
        self.clean = ~task.wrong & ~task.validation
        self.snapshot_epochs = sorted({max(1, round(fraction * self.num_epochs)) for fraction in _SNAPSHOT_FRACTIONS})
        (stage,) = build_stages(config, task.preprocessing, task.num_classes, task.noise_rate, devices.platform)
        self.context = TrainingContext(config, task, [stage._replace(continues=True)], NullStore(), devices, progress)
        self.steps = self.context.get_compiled_steps(stage)
        test = next(iter(task.tests.values()), None)
        self._test_loader = None if test is None else DeviceLoader(test.inputs, test.labels, devices)

    def _record_training(self, mask: np.ndarray, initial_weights: Arrays) -> Arrays:
        run = RunState(np.where(mask, 0, 1).astype(np.int16), model=initial_weights)
        learning = selection.init_learning(len(mask))
        margin = np.zeros(len(mask))
        accuracies = []
        snapshots: Arrays = {}
        for state in Trainer(self.context, run).iterate_epochs({}):
            epoch = state.position.epoch
            evidence = fetch_examples(state.train.evidence, len(mask))
            weights = state.train.learner.weights
            correct = mask & (evidence["prediction"] == self.task.train.labels)
            learning = selection.update_learning(learning, correct, epoch, streak=_STREAK)
            margin += evidence["margin"] / self.num_epochs
            if self._test_loader is not None:
                test_rows = np.arange(len(self._test_loader.labels))
                accuracies.append(evaluate_model(self.steps.scorer, weights, self._test_loader, test_rows).accuracy)
            if epoch in self.snapshot_epochs:
                snapshots |= {f"{epoch}/{name}": array for name, array in flatten_tree(fetch_arrays(weights)).items()}
        times = jax.device_get(learning.times(self.num_epochs))
        return snapshots | {"times": times, "margin": margin, "test_accuracy": np.array(accuracies)}

    def train_subset(self, name: str, noisy_rows: np.ndarray | None, weights: Arrays | None = None) -> TrainingHistory:
        """Trains on the clean examples plus `noisy_rows`, from `weights` if given. The result is cached as `name`."""
        path = self.directory / f"training_{name}.npz"
        if not path.exists():
            self.context.progress.print_message(f"Training on {name.replace('_', ' ')}.")
            mask = self.clean.copy()
            if noisy_rows is not None:
                mask[noisy_rows] = True
            arrays = self._record_training(mask, weights or {})
            with open_atomic(path, binary=True) as file:
                np.savez(file, allow_pickle=False, **arrays)
        with np.load(path, allow_pickle=False) as saved:
            snapshots = {
                epoch: {key.partition("/")[2]: saved[key] for key in saved if key.startswith(f"{epoch}/")}
                for epoch in self.snapshot_epochs
            }
            return TrainingHistory(saved["times"], saved["margin"], saved["test_accuracy"], snapshots)

    @functools.cached_property
    def baseline(self) -> TrainingHistory:
        """The run on all given labels, which defines the learning order."""
        return self.train_subset("all_labels", np.flatnonzero(self.mislabelled))

    def sort_by_learning_time(self, mask: np.ndarray) -> np.ndarray:
        """Returns the indices in `mask` by ascending learning time, with ties broken by descending margin."""
        rows = np.flatnonzero(mask)
        return rows[np.lexsort((-self.baseline.margin[rows], self.baseline.learning_times[rows]))]

    @functools.cached_property
    def quintiles(self) -> list[np.ndarray]:
        """The mislabelled rows in five groups by learning time. The first are the mislabelled easy examples (MEEs)."""
        return np.array_split(self.sort_by_learning_time(self.mislabelled), 5)
