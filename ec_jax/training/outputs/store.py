"""The work directory, shared by all processes. Only process 0 accesses it, so hosts need no common disk."""

import contextlib
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from ec_jax.runtime import hosts
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import PathLike, read_json, write_csv, write_json
from ec_jax.runtime.trees import Arrays
from ec_jax.storage import model_file, workdir
from ec_jax.training.outputs.checkpoint import Checkpoints, DamagedCheckpointError, RestoredCheckpoint
from ec_jax.training.outputs.metrics import MetricsLog
from ec_jax.training.state import Record, RunState


class NullStore:
    """A store that writes nothing."""

    def log_metrics(self, record: Record) -> None:
        pass

    def is_save_due(self, seconds: float = math.inf) -> bool:
        return False

    def save_checkpoint(self, run: RunState, stage: Arrays) -> None:
        pass


class RunStore:
    """Every process must call each method, and receives the result from process 0."""

    def __init__(self, location: PathLike, config: ConfigDict, stack: contextlib.ExitStack) -> None:
        """Locks `location` until `stack` closes. It must be new, or hold a run of `config`."""
        self._config = config
        self._stack = stack
        self._last_save_time = time.monotonic()

        def open_directory() -> None:
            self._directory, self._upload = stack.enter_context(workdir.open_workdir(location))
            workdir.check_workdir_config(self._directory, config)

        hosts.run_on_main_process(open_directory)

    def bind_data(self, data_digest: str, results: tuple[str, ...] = workdir.RESULTS) -> dict[str, Any] | None:
        """Binds the directory to the config and the data. Returns the summary if all files in `results` exist."""

        def bind_directory() -> dict[str, Any] | None:
            workdir.bind_workdir(self._directory, self._config, data_digest)
            is_complete = all((self._directory / name).exists() for name in results)
            return read_json(self._directory / "summary.json") if is_complete else None

        return hosts.run_on_main_process(bind_directory)

    def prepare_training(self, num_stages: int, unreadable: list[tuple[str, str]]) -> tuple[RunState, Arrays] | None:
        """Opens the checkpoints and logs. Returns the newest valid checkpoint, if there is one."""
        restored = hosts.run_on_main_process(lambda: self._open_outputs(num_stages, unreadable))
        self._last_save_time = time.monotonic()
        return restored and (restored.run, restored.stage)

    def _open_outputs(self, num_stages: int, unreadable: list[tuple[str, str]]) -> RestoredCheckpoint | None:
        self._checkpoints = self._stack.enter_context(contextlib.closing(Checkpoints(self._directory / "checkpoints")))
        restored = self._restore_checkpoint(num_stages)
        self._log = MetricsLog(self._directory, restored.run.metrics if restored else ())
        if unreadable:
            write_csv(self._directory / "unreadable.csv", ("path", "problem"), unreadable)
        self._upload()
        return restored

    def _restore_checkpoint(self, num_stages: int) -> RestoredCheckpoint | None:
        """Raises `UserError` if resuming would replace the model of a finished run with a different one."""
        final_weights: Arrays = {}
        if (self._directory / "summary.json").exists():
            with contextlib.suppress(UserError):  # A missing or damaged model is written again.
                final_weights = model_file.read_network(str(self._directory / "model.npz")).weights

        def check_weights(run: RunState) -> None:
            is_equal = all(np.array_equal(run.model.get(name, ()), array) for name, array in final_weights.items())
            if run.position.stage == num_stages and not is_equal:
                raise DamagedCheckpointError("its weights are not those in model.npz")

        restored = self._checkpoints.restore_checkpoint(check_weights)
        for warning in restored.warnings if restored else ():
            print(f"Warning: {warning}", file=sys.stderr, flush=True)
        if final_weights and not (restored and restored.run.position.stage == num_stages):
            raise UserError(
                f"The run in {self._directory} has finished, but has no valid final checkpoint to write its results "
                "from. They are unchanged, and model.npz still works. To train again from the newest valid "
                "checkpoint and replace them, delete summary.json."
            )
        return restored

    def log_metrics(self, record: Record) -> None:
        hosts.run_on_main_process(lambda: self._log.append_record(record))

    def is_save_due(self, seconds: float = math.inf) -> bool:
        """Whether the last save is older than `checkpoint.seconds`, or than `seconds`."""
        interval = min(seconds, self._config.checkpoint.seconds)
        return hosts.reduce_any(time.monotonic() - self._last_save_time >= interval)

    def save_checkpoint(self, run: RunState, stage: Arrays) -> None:
        """Saves `run`, and the arrays `stage` of a stage in progress."""

        def save_and_upload() -> None:
            self._checkpoints.save_checkpoint(run, stage)
            self._upload()

        hosts.run_on_main_process(save_and_upload)
        self._last_save_time = time.monotonic()

    def write_results(self, summary: dict[str, Any], write_files: Callable[[Path], None]) -> dict[str, Any]:
        """Calls `write_files(directory)`, then writes `summary` last. Returns the summary as stored."""

        def write_and_upload() -> dict[str, Any]:
            write_files(self._directory)
            write_json(self._directory / "summary.json", summary)
            self._upload()
            return read_json(self._directory / "summary.json")

        return hosts.run_on_main_process(write_and_upload)
