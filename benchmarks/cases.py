"""The cases of `benchmarks interfaces`. A case writes its input to a directory, and returns the function to time."""

import functools
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import ec_jax
from benchmarks import workloads
from ec_jax import methods, selection
from ec_jax.runtime.sharding import Devices, fetch_arrays

TimedFunction = Callable[[], object]


class Case(NamedTuple):
    prepare: Callable[[int, Path], TimedFunction]
    size: int
    """The typical input size, or 0 if the case has no size."""
    unit: str = ""


class ProcessStatus(str):
    """The output of a command, which ends with its /proc/self/status at exit."""


_CLI_PROGRAM = """
import atexit, pathlib, sys
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text()))
from ec_jax.cli import main
sys.exit(main())
"""


def _make_command(*arguments: object, expected_exit_code: int = 0) -> TimedFunction:
    """Returns a function that runs `ec-jax` with `arguments` in a new process."""

    def run_command() -> ProcessStatus:
        command = [sys.executable, "-c", _CLI_PROGRAM, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != expected_exit_code:
            raise RuntimeError(f"Expected exit code {expected_exit_code}, got {result.returncode}:\n{result.stderr}")
        return ProcessStatus(result.stdout)

    return run_command


def _create_small_cnn_trainer(method: str, size: int, stage_index: int = 0) -> workloads.Trainer:
    config = ec_jax.load_config(f"fashion_mnist_cpu:{method}", ["--config.noise.kind=symmetric"])
    return workloads.create_trainer(config, workloads.make_images(size, 28, 1), Devices.create_mesh(), stage_index)


def _create_unlimited_trainer(arrays: dict[str, np.ndarray]) -> workloads.Trainer:
    config = ec_jax.load_config("fashion_mnist_cpu", ["--config.noise.kind=symmetric", "--config.data.limit=0"])
    return workloads.create_trainer(config, arrays, Devices.create_mesh())


def _prepare_epoch(method: str, size: int, directory: Path) -> TimedFunction:
    # Only the last stage of early_cutting_plus differs from early_cutting.
    stage_index = -1 if method == "early_cutting_plus" else 0
    return workloads.make_epoch_runner(_create_small_cnn_trainer(method, size, stage_index))


def _prepare_scoring(size: int, directory: Path) -> TimedFunction:
    trainer = _create_small_cnn_trainer("early_cutting", size)
    weights = trainer.create_state().best
    scorer = trainer.steps.scorer
    return lambda: scorer.score_examples(weights, trainer.context.loader, trainer.indices, ("loss", "grad_norm"))


def _prepare_checkpoint(size: int, directory: Path) -> TimedFunction:
    from ec_jax.training.outputs.checkpoint import Checkpoints

    trainer = _create_unlimited_trainer(workloads.make_images(size, 4, 1))
    checkpoints = Checkpoints(directory / "saved")
    state = trainer.create_state()

    def save_and_restore_checkpoint() -> None:
        checkpoints.save_checkpoint(trainer.run, state.to_arrays(size))
        checkpoints.restore_checkpoint()

    return save_and_restore_checkpoint


def _prepare_early_cutting(size: int, directory: Path) -> TimedFunction:
    """Times the last epoch's selector update, the early-learned subset and the cut, on random signals."""
    trainer = _create_unlimited_trainer(workloads.make_images(size, 1, 1, 1000))
    rng = np.random.default_rng(0)
    selector = trainer.stage.selector
    context = trainer.selector_context
    state = trainer.create_state().selector
    select = selector.select
    assert selector.observe is not None
    assert select is not None
    observe = jax.jit(selector.observe)
    for epoch in range(1, 11):
        values = {name: rng.random(size, np.float32) for name in ("loss", "confidence", "margin", "grad_norm")}
        prediction = np.where(rng.random(size) < 0.6, trainer.context.loader.labels, 0)
        signals = trainer.context.devices.put_examples(values | {"prediction": prediction})
        previous_state = state
        state, _ = observe(state, signals, context, epoch)

    def select_examples() -> object:
        final_state, _ = observe(previous_state, signals, context, 10)
        return fetch_arrays(select(final_state, context, 10, lambda *_: signals).keep)

    return select_examples


def _prepare_feature_selector(selector: Callable[..., object], size: int, directory: Path) -> TimedFunction:
    features, labels, _ = workloads.make_clusters(size, 1000)
    return functools.partial(selector, jax.device_put(features), labels, 1000, key=jax.random.key(0))


def _prepare_small_loss(size: int, directory: Path) -> TimedFunction:
    return functools.partial(selection.small_loss, jax.random.uniform(jax.random.key(0), (size,)), 0.6)


def _prepare_label_errors(size: int, directory: Path) -> TimedFunction:
    features, labels, _ = workloads.make_clusters(size, 1000)
    return functools.partial(ec_jax.find_label_errors, features, labels)


def _prepare_table_command(command: str, size: int, directory: Path) -> TimedFunction:
    import pandas as pd

    features, labels, _ = workloads.make_clusters(size, 10, 32)
    pd.DataFrame(features).assign(label=labels).to_csv(directory / "table.csv", index=False, float_format="%.4f")
    return _make_command(command, directory / "table.csv", "--out", directory / "audit")


def _prepare_image_command(command: str, size: int, directory: Path) -> TimedFunction:
    """The first call embeds the images at 98 pixels. Later calls read the feature cache."""
    workloads.write_photographs(directory / "photos", size)
    return _make_command(command, directory / "photos", "--out", directory / "audit", "--image-size=98")


def _prepare_clean(size: int, directory: Path) -> TimedFunction:
    _prepare_table_command("audit", size, directory)()
    return _make_command("clean", directory / "audit", "--suspects=suggest", "--out", directory / "cleaned.csv")


def _prepare_robust_classifier(size: int, directory: Path) -> TimedFunction:
    features, labels, _ = workloads.make_clusters(size, 100)
    return lambda: ec_jax.RobustClassifier().fit(features, labels).predict(features)


def _prepare_text_embedding(size: int, directory: Path) -> TimedFunction:
    """Every call embeds new sentences of twelve words, so that none is cached."""
    rng = np.random.default_rng(0)
    words = ["my", "card", "was", "not", "sent", "to", "the", "bank", "today", "why"]
    return lambda: ec_jax.embed([" ".join(sentence) for sentence in rng.choice(words, (size, 12))])


def _prepare_conditions_study(size: int, directory: Path) -> TimedFunction:
    features, _, true_labels = workloads.make_clusters(4000, 20)
    np.savez(directory / "novel.npz", features=features, labels=true_labels)
    settings = f"features={directory}/novel.npz", f"episodes={size}", "shots=(1,)"
    overrides = [f"--config.fewshot.{setting}" for setting in settings]
    return _make_command("study", "conditions", "--config=fewshot", f"--out={directory}/study", *overrides)


def _prepare_loader(size: int, directory: Path) -> TimedFunction:
    from ec_jax.data.device_loader import DeviceLoader
    from ec_jax.data.task import prepare_task

    workloads.write_photographs(directory / "photos", size)
    task = prepare_task(ec_jax.load_config("image_folder", [f"--config.data.path={directory}/photos"]))
    loader = DeviceLoader(task.train.inputs, task.train.labels, Devices.create_mesh())
    schedule = workloads.make_crop_schedule(np.arange(size), 64)
    return lambda: sum(len(chunk.rows) for chunk in loader.iterate_chunks(schedule))


def _train_model(size: int, directory: Path) -> Path:
    """Trains for one epoch on `size` images, clears the compilation cache, and returns the work directory."""
    path = directory / "data.npz"
    np.savez(path, allow_pickle=False, **workloads.make_images(size, 28, 1))
    settings = "data.name=npz", f"data.path={path}", "data.limit=0", "train.epochs=1", "noise.kind=symmetric"
    overrides = [f"--config.{setting}" for setting in settings]
    _make_command("train", "--config=fashion_mnist_cpu:cross_entropy", f"--workdir={directory}/run", *overrides)()
    shutil.rmtree(directory / "cache/compiled", ignore_errors=True)
    return directory / "run"


def _prepare_export(size: int, directory: Path) -> TimedFunction:
    return _make_command("export", _train_model(256, directory), "--format=onnx", "--out", directory / "model.onnx")


def _prepare_predict(size: int, directory: Path) -> TimedFunction:
    workloads.write_photographs(directory / "photos", size)
    workdir = _train_model(256, directory)
    return _make_command("predict", workdir, directory / "photos", "--out", directory / "predictions.csv")


def _prepare_few_shot(size: int, directory: Path) -> TimedFunction:
    from ec_jax import fewshot

    features = jnp.asarray(workloads.make_clusters(80 * size, 5)[0]).reshape(size, 80, -1)
    return functools.partial(fewshot.ici, features[:, :5], jnp.tile(jnp.arange(5), (size, 1)), features[:, 5:], 5)


def _prepare_config_error(size: int, directory: Path) -> TimedFunction:
    return _make_command("train", "--config=imagenet", "--config.method.cut.loss=10", expected_exit_code=1)


CASES = {
    "--help": Case(lambda *_: _make_command("--help"), 0),
    "config mistake": Case(_prepare_config_error, 0),
    **{
        f"epoch: {method}": Case(functools.partial(_prepare_epoch, method), 1200, "images")
        for method in methods.list_methods()
    },
    "scoring": Case(_prepare_scoring, 1200, "images"),
    "select: early_cutting": Case(_prepare_early_cutting, 128_117, "examples"),
    "select: small_loss": Case(_prepare_small_loss, 128_117, "examples"),
    "select: spr": Case(functools.partial(_prepare_feature_selector, selection.spr), 128_117, "examples"),
    "select: knockoffs_spr": Case(
        functools.partial(_prepare_feature_selector, selection.knockoffs_spr), 128_117, "examples"
    ),
    "find_label_errors": Case(_prepare_label_errors, 100_000, "rows"),
    "audit: table": Case(functools.partial(_prepare_table_command, "audit"), 100_000, "rows"),
    "fit: table": Case(functools.partial(_prepare_table_command, "fit"), 10_000, "rows"),
    "clean": Case(_prepare_clean, 10_000, "rows"),
    "RobustClassifier": Case(_prepare_robust_classifier, 10_000, "rows"),
    "embed: texts": Case(_prepare_text_embedding, 500, "texts"),
    "audit: images": Case(functools.partial(_prepare_image_command, "audit"), 100, "photographs"),
    "fit: images": Case(functools.partial(_prepare_image_command, "fit"), 100, "photographs"),
    "export": Case(_prepare_export, 0),
    "loader": Case(_prepare_loader, 512, "photographs"),
    "checkpoint": Case(_prepare_checkpoint, 128_117, "examples"),
    "predict": Case(_prepare_predict, 512, "photographs"),
    "report": Case(lambda size, directory: _make_command("report", _train_model(size, directory)), 5000, "images"),
    "few-shot": Case(_prepare_few_shot, 200, "episodes"),
    "study conditions": Case(_prepare_conditions_study, 200, "episodes"),
}
