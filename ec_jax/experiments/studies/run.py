"""Runs studies by name. The command line imports this module, so slow imports are deferred."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ec_jax.runtime.errors import UserError, make_unknown_name_error

TRAINING_STUDIES = ("learning_time", "harm", "relearning", "features", "gallery", "influence")
FEW_SHOT_STUDY = "conditions"


def _run_few_shot_study(config: ConfigDict, directory: Path, quiet: bool) -> dict[str, Any]:
    from ec_jax.config import validate_config
    from ec_jax.experiments.studies import conditions
    from ec_jax.runtime import locking
    from ec_jax.training import episodes

    validate_config(config)
    if not episodes.uses_saved_features(config):
        from ec_jax.training.run import run

        run(config, directory / "training", quiet=quiet)
    features, labels = episodes.read_features(config.fewshot.features or str(directory / "training" / "features.npz"))
    episodes.find_usable_classes(config, labels)  # Raises if there are too few, before `directory` is created.
    with locking.lock_directory(directory, "--out"):
        return conditions.evaluate_conditions(config, features, labels, directory)


def _run_training_studies(names: Sequence[str], config: ConfigDict, directory: Path, quiet: bool) -> dict[str, Any]:
    from ec_jax.experiments.studies import figures, influence
    from ec_jax.experiments.studies.runner import StudyRunner
    from ec_jax.runtime import charts, files, locking
    from ec_jax.runtime.progress import Progress

    # Each function draws on a figure and returns its summary statistics.
    functions = {
        "learning_time": figures.plot_learning_times,
        "harm": figures.plot_accuracy_by_quintile,
        "relearning": figures.plot_relearning_curves,
        "features": figures.plot_feature_space,
        "gallery": figures.plot_gallery,
        "influence": influence.plot_influence,
    }
    results = {}
    with locking.lock_directory(directory, "--out"), contextlib.closing(Progress(quiet=quiet)) as progress:
        runner = StudyRunner(config, directory, progress)
        for name in names:
            with charts.save_figure(directory / f"{name}.png") as figure:
                results[name] = functions[name](runner, figure)
            files.write_json(directory / f"{name}.json", results[name])
    return results


def run_studies(names: Sequence[str], config: ConfigDict, directory: Path, *, quiet: bool = False) -> dict[str, Any]:
    """Writes NAME.png and NAME.json into `directory`, and returns the results by name.

    The method of `config` must be `cross_entropy`. If `names` is empty, every study that applies to `config` runs.
    """
    valid_names = (*TRAINING_STUDIES, FEW_SHOT_STUDY)
    if unknown_names := [name for name in names if name not in valid_names]:
        raise make_unknown_name_error("study", unknown_names[0], valid_names)
    names = names or ((FEW_SHOT_STUDY,) if "fewshot" in config else TRAINING_STUDIES)
    if FEW_SHOT_STUDY not in names:
        return _run_training_studies(names, config, directory, quiet)
    if "fewshot" not in config or set(names) != {FEW_SHOT_STUDY}:
        raise UserError(
            f"The study {FEW_SHOT_STUDY} evaluates few-shot episodes, so it must run alone with a few-shot config: "
            f"ec-jax study {FEW_SHOT_STUDY} --config fewshot --config.fewshot.features=FILE"
        )
    return {FEW_SHOT_STUDY: _run_few_shot_study(config, directory, quiet)}
