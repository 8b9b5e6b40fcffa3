"""A whole run, from a config to the files in its work directory."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import optax
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from ec_jax import config_files, models
from ec_jax.config import RESULT_INDEPENDENT_KEYS, flatten_settings, upgrade_config, validate_config
from ec_jax.data.dataset import Dataset
from ec_jax.data.images import workers
from ec_jax.data.task import Task, prepare_task
from ec_jax.recipes.optimizer import CUSTOM
from ec_jax.runtime import hosts, sigterm
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import PathLike
from ec_jax.runtime.progress import Progress
from ec_jax.runtime.sharding import Devices, PyTree
from ec_jax.runtime.trees import flatten_tree
from ec_jax.stages import Stage
from ec_jax.storage.workdir import read_run_config
from ec_jax.training import backbone, episodes
from ec_jax.training.build import UserOverrides, build_stages
from ec_jax.training.context import TrainingContext
from ec_jax.training.finalization import finalize_run
from ec_jax.training.outputs.store import RunStore
from ec_jax.training.stage_loop import run_stages
from ec_jax.training.state import RunState
from ec_jax.training.step import check_batch_size


def run(
    config: ConfigDict,
    workdir: PathLike,
    *,
    data: Mapping[str, ArrayLike] | Dataset | None = None,
    model: Any = None,
    optimizer: Any = None,
    schedule: optax.Schedule | None = None,
    devices: Devices | None = None,
    quiet: bool = False,
    rewrite: bool = False,
) -> dict[str, Any]:
    """Runs `config` in `workdir`. If that holds the same run, resumes it, or returns its summary if it is complete.

    Code is not stored, so `model`, `optimizer` and `schedule` must be given again to resume.

    Args:
        config: from `ec_jax.load_config`.
        workdir: the directory for checkpoints and results, or a URL such as `gs://bucket/run`.
        data: arrays to train on in place of `config.data.name`: `labels[n]`, with `images[n, height, width, channels]`
            or `features[n, width]`. `docs/data.md` lists the optional ones.
        model: in place of `config.model`, a Linen or NNX module, a function from `nnx.Rngs` to an NNX module, or an
            `ec_jax.Model`.
        optimizer: in place of `config.train.optimizer`, any Optax transformation, such as `optax.adam(1e-3)`. A
            function from a learning rate to one, such as `optax.adam`, gets its rate from the schedule.
        schedule: in place of the config's, any Optax schedule. Its steps count from the start of each stage.
        devices: by default all.
        quiet: if true, prints nothing but warnings about checkpoints.
        rewrite: if true, writes the results of a complete run again.

    Returns:
        The contents of `summary.json`.

    Raises:
        UserError: with the cause and how to fix it.
        Preempted: after a SIGTERM, once the run is saved.

    Example:
        >>> import ec_jax
        >>> summary = ec_jax.run(ec_jax.load_config("quickstart"), "runs/digits")  # doctest: +SKIP
    """
    user_overrides = UserOverrides(model, optimizer, schedule)
    config = _resolve_config(config, user_overrides, data)
    hosts.prepare_processes()
    devices = devices or Devices.create_mesh()
    check_batch_size(config.train.batch_size, "train.batch_size", devices)
    with sigterm.defer_sigterm(), workers.keep_workers_alive(), contextlib.ExitStack() as stack:
        progress = stack.enter_context(contextlib.closing(Progress(quiet=quiet or not hosts.is_main_process())))
        store = RunStore(workdir, config, stack)
        if episodes.uses_saved_features(config):
            return episodes.run_on_saved_features(config, store)
        task = prepare_task(config, data)
        description = task.preprocessing, task.num_classes, task.noise_rate
        stages = build_stages(config, *description, devices.platform, user_overrides, int((~task.validation).sum()))
        initial_state = _create_initial_state(config, task, stages, devices)
        digest = _compute_data_digest(task, stages, user_overrides)
        hosts.check_same_values(flatten_settings(config) | {"data_digest": digest})
        summary = store.bind_data(digest)
        if summary and not rewrite:
            progress.print_message(f"The run in {workdir} is already complete.")
            return summary

        progress.print_message(f"{config.method.name} on {devices.count} x {devices.platform}. {task.description}")
        for warning in task.warnings:
            progress.print_message(f"Warning: {warning}")
        state, resumed = store.prepare_training(len(stages), task.unreadable) or (initial_state, {})
        if state.metrics and not summary:
            progress.print_message("Resuming after epoch {epoch} of {stage}.".format_map(state.metrics[-1]))
        context = TrainingContext(config, task, stages, store, devices, progress)
        state = run_stages(context, state, resumed)
        progress.close()
        return finalize_run(config, task, context, state, store)


def resume(workdir: PathLike, overrides: Sequence[str] = (), **options: Any) -> dict[str, Any]:
    """Resumes the run in `workdir` with the settings that are stored there.

    Args:
        workdir: the run's directory or URL.
        overrides: such as `--config.data.path=DIR`, for the settings that cannot change the result.
        **options: those of `ec_jax.run`.

    Returns:
        The contents of `summary.json`.

    Example:
        >>> import ec_jax
        >>> summary = ec_jax.resume("runs/digits")  # doctest: +SKIP
    """
    hosts.prepare_processes()
    stored = hosts.run_on_main_process(lambda: read_run_config(workdir, finished=options.get("rewrite", False)))
    config = config_files.apply_overrides(stored, overrides)
    stored_settings = flatten_settings(stored)
    for key, value in flatten_settings(config).items():
        if value != stored_settings[key]:
            raise UserError(
                f"{key}={value!r} would change the result of this run, which has {stored_settings[key]!r}. "
                f"Only these may change: {', '.join(sorted(RESULT_INDEPENDENT_KEYS))}."
            )
    return run(config, workdir, **options)


def _resolve_config(config: ConfigDict, user_overrides: UserOverrides, data: object) -> ConfigDict:
    """Returns a validated copy of `config` that records which parts were passed as Python objects."""
    config = upgrade_config(config)
    replaced = {
        "data.name": ("npz", data),
        "model.name": (models.CUSTOM, user_overrides.model),
        "train.optimizer": (CUSTOM, user_overrides.optimizer),
        "train.schedule": (CUSTOM, user_overrides.schedule),
    }
    config.update_from_flattened_dict({key: value for key, (value, given) in replaced.items() if given is not None})
    validate_config(config)
    return config


def _compute_data_digest(task: Task, stages: list[Stage], user_overrides: UserOverrides) -> str:
    """Hashes the data and the weight shapes of a custom model, which the config does not describe."""
    if user_overrides.model is None:
        return task.digest
    shapes = {name: array.shape for name, array in flatten_tree(stages[0].recipe.infer_weight_shapes()).items()}
    return hashlib.sha256(f"{task.digest}{shapes}".encode()).hexdigest()


def _create_initial_state(config: ConfigDict, task: Task, stages: list[Stage], devices: Devices) -> RunState:
    """Returns the state of a new run, after checking for errors that would otherwise appear hours later."""
    for stage in stages:
        check_batch_size(stage.batch_size, f"In stage {stage.name}, batch_size", devices)
    episodes.check_novel_classes(config, task)
    shapes = stages[0].recipe.infer_weight_shapes()
    if config.train.early_image_size:
        _check_early_images(config.train.early_image_size, task, stages[0], shapes)
    pretrained = backbone.load_backbone(config.model, shapes, task.class_names) if config.model.weights else {}
    return RunState.create_initial(len(task.validation), task.noise_rate).replace(backbone=pretrained)


def _check_early_images(side: int, task: Task, stage: Stage, weights: PyTree) -> None:
    if task.train.inputs.array is not None:
        raise UserError(
            f"train.early_image_size={side} needs images that are read from files at each step, and these data are "
            "held in memory. Set it to 0."
        )
    try:
        jax.eval_shape(stage.recipe.predict, weights, jax.ShapeDtypeStruct((1, side, side, 3), np.float32))
    except Exception as error:  # A model may reject a shape with any type of error.
        raise UserError(
            f"The model does not take images of train.early_image_size={side} pixels ({error}). Set it to 0."
        ) from error
