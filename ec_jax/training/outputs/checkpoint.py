"""Orbax checkpoints of a run, with checksums. `docs/outputs.md` gives the format."""

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orbax.checkpoint as ocp

from ec_jax.migrations import upgrade_unverified_checkpoint
from ec_jax.runtime.errors import UserError, format_items
from ec_jax.runtime.files import FORMAT_VERSION, translate_write_errors
from ec_jax.runtime.trees import Arrays, flatten_tree
from ec_jax.training.state import Position, RunState

_GROUPS = "marks", "columns", "backbone", "model"
"""The fields of `RunState` that hold arrays by name."""


class RestoredCheckpoint(NamedTuple):
    run: RunState
    stage: Arrays
    """The arrays of a stage in progress."""
    warnings: list[str]


class DamagedCheckpointError(Exception):
    """A checkpoint does not hold what was saved. The message gives the symptom."""


def _compute_checksums(arrays: dict[str, Any], meta: dict[str, Any]) -> dict[str, int]:
    """Returns a CRC-32 for each array, with its type and shape, and one for the records."""
    checksums = {"meta": zlib.crc32(json.dumps(meta, sort_keys=True).encode())}
    for name, array in flatten_tree(arrays).items():
        array = np.asarray(array)
        checksums[name] = zlib.crc32(
            array.ravel().view(np.uint8).data, zlib.crc32(f"{array.dtype}{array.shape}".encode())
        )
    return checksums


class _CheckpointManager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """jax reports a SIGTERM only once. If Orbax consumed it, the training loop would miss it."""
        return False


class Checkpoints:
    """The two newest checkpoints. A save is atomic, and an older checkpoint is deleted only after it."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._damaged_steps: list[int] = []
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2,
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
            create=False,
            # Process 0 saves host arrays by itself, so Orbax must wait for no other process.
            multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
        )
        with translate_write_errors(directory):
            directory.mkdir(exist_ok=True)
            self._manager = _CheckpointManager(directory, options=options)

    def save_checkpoint(self, run: RunState, stage: Arrays) -> None:
        """Saves the run, and the arrays of a stage in progress."""
        groups = {name: getattr(run, name) for name in _GROUPS} | {"stage": stage}
        arrays = {"removed_in": run.removed_in} | {name: group for name, group in groups.items() if group}
        meta = {
            "format_version": FORMAT_VERSION,
            "position": run.position._asdict(),
            "noise_rate": run.noise_rate,
            "metrics": run.metrics,
            "stages": run.stages,
            "selection_seconds": run.selection_seconds,
        }
        meta["checksums"] = _compute_checksums(arrays, meta)
        items = ocp.args.Composite(arrays=ocp.args.StandardSave(arrays), meta=ocp.args.JsonSave(meta))
        with translate_write_errors(self._directory):
            step = (self._manager.latest_step() or 0) + 1
            while self._damaged_steps:  # Otherwise it would be kept as one of the two, in place of a valid one.
                self._manager.delete(self._damaged_steps.pop())
            self._manager.save(step, args=items)

    def restore_checkpoint(self, check: Callable[[RunState], None] = lambda _: None) -> RestoredCheckpoint | None:
        """Returns the newest valid checkpoint, or None if there are no checkpoints.

        `check` raises `DamagedCheckpointError` for a state that other files contradict.
        """
        problems: list[str] = []
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                restored = self._read_checkpoint(step)
                check(restored.run)
            except DamagedCheckpointError as error:
                problems.append(f"The checkpoint {self._directory / str(step)} is damaged: {error}.")
                self._damaged_steps.append(step)
            else:
                fallback = [f"{' '.join(problems)} Using the one before it."] if problems else []
                return restored._replace(warnings=fallback + restored.warnings)
        if problems:
            raise UserError(
                f"{' '.join(problems)} There is no older one, and nothing has been changed. Restore one from a backup, "
                "or start again in another --workdir."
            )
        return None

    def _read_checkpoint(self, step: int) -> RestoredCheckpoint:
        items = ocp.args.Composite(arrays=ocp.args.StandardRestore(), meta=ocp.args.JsonRestore())
        try:
            saved = self._manager.restore(step, args=items)
            arrays = saved["arrays"]
            meta = saved["meta"]
            version = meta["format_version"]
        except MemoryError:
            raise
        except Exception as error:  # Orbax and TensorStore report damage as almost any type.
            raise DamagedCheckpointError(f"it cannot be read ({str(error)[:200]})") from error
        warnings = []
        if version > FORMAT_VERSION:
            raise UserError(f"{self._directory / str(step)} has format version {version}. Upgrade ec_jax to open it.")
        if upgraded := upgrade_unverified_checkpoint(arrays, version):
            arrays = upgraded
            warnings.append(f"The checkpoint {self._directory / str(step)} predates checksums, so it is unverified.")
        else:
            expected = meta.pop("checksums", {})
            mismatches = sorted({name for name, _ in expected.items() ^ _compute_checksums(arrays, meta).items()})
            if mismatches:
                raise DamagedCheckpointError(f"the checksum fails for {format_items(mismatches, 3)}")
        run = RunState(
            removed_in=arrays["removed_in"],
            noise_rate=meta["noise_rate"],
            position=Position(**meta["position"]),
            metrics=tuple(meta["metrics"]),
            stages=tuple(meta["stages"]),
            selection_seconds=meta["selection_seconds"],
            **{name: arrays.get(name, {}) for name in _GROUPS},
        )
        return RestoredCheckpoint(run, arrays.get("stage", {}), warnings)

    def close(self) -> None:
        self._manager.close()
