"""The end of a run: evaluating its model and writing its results. Only here are test labels and true labels used."""

from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from ec_jax.data.device_loader import DeviceLoader
from ec_jax.data.task import Task
from ec_jax.runtime.files import open_atomic, write_json
from ec_jax.runtime.sharding import fetch_examples
from ec_jax.runtime.trees import flatten_tree, unflatten_tree
from ec_jax.storage.model_file import SavedNetwork, write_network
from ec_jax.training.context import TrainingContext
from ec_jax.training.episodes import evaluate_episodes
from ec_jax.training.evaluation import Evaluation, evaluate_model
from ec_jax.training.outputs.store import RunStore
from ec_jax.training.outputs.summary import summarise_run, summarise_timing, write_examples
from ec_jax.training.report.page import write_report
from ec_jax.training.state import RunState


def finalize_run(
    config: ConfigDict, task: Task, context: TrainingContext, run: RunState, store: RunStore
) -> dict[str, Any]:
    """Writes the results of a run whose stages have all ended, and returns its summary."""
    steps = context.get_compiled_steps(context.stages[-1])
    weights = steps.load_weights(run.model)

    def evaluate_split(loader: DeviceLoader) -> Evaluation:
        return evaluate_model(steps.scorer, weights, loader, np.arange(len(loader.labels)))

    evaluation = evaluate_split(context.loader)
    tests = {
        name: evaluate_split(DeviceLoader(split.inputs, split.labels, context.devices))
        for name, split in task.tests.items()
    }
    summary = summarise_run(config, task, run, evaluation, tests)
    novel_arrays = {}
    if "fewshot" in config and task.novel is not None:
        size = len(task.novel.inputs)
        loader = DeviceLoader(task.novel.inputs, None, context.devices)
        scores = steps.scorer.score_examples(weights, loader, np.arange(size), ("features",))
        novel_arrays = fetch_examples(scores, size) | {"labels": task.novel.labels}
        summary["fewshot"] = evaluate_episodes(config, **novel_arrays)

    def write_results(directory: Path) -> None:
        if novel_arrays:
            with open_atomic(directory / "features.npz", binary=True) as file:
                np.savez(file, allow_pickle=False, **novel_arrays)
        write_json(directory / "timing.json", summarise_timing(run))
        write_examples(directory / "examples.csv", task, run, evaluation)
        stored = flatten_tree(steps.recipe.prune_weights(unflatten_tree(run.model, weights)))
        write_network(directory / "model.npz", SavedNetwork(config, task.class_names, task.preprocessing, stored))
        write_report(directory / "report.html", config, summary, task, run, evaluation)

    return store.write_results(summary, write_results)
