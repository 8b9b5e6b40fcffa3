"""Test accuracy and wall time of complete training runs. The times include compilation, and exclude reading CIFAR."""

import argparse
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from PIL import Image
from safetensors.numpy import save_file

import ec_jax
from benchmarks.gpu_sections import cifar
from benchmarks.gpu_sections.section import Measurement, load_config
from ec_jax.data.dataset import Dataset
from ec_jax.models import dinov2
from ec_jax.runtime.files import read_json, write_json
from ec_jax.runtime.sharding import Devices
from ec_jax.runtime.trees import flatten_tree

_TINY_RUN_SETTINGS = {
    "data.name": "npz",
    "data.label_set": "",
    "data.validation_fraction": 0.1,
    "noise.kind": "symmetric",
    "noise.rate": 0.4,
    "augment.strong_fraction": 0.0,
    "train.epochs": 1,
}
_NOISE_RATE_LABELS = {"train_noise_rate": "actual", "assumed_noise_rate": "assumed", "kept_noise_rate": "among kept"}


def _format_accuracy(accuracy: float, seconds: float, *, lossy: bool) -> str:
    text = f"{accuracy:.2%} in {seconds:.0f} s"
    return f"{text}, on lossy JPEGs" if lossy else text


def _save_metrics(directory: Path, args: argparse.Namespace) -> None:
    """Copies the per-epoch metrics of the run under `directory` to `--out`."""
    for path in directory.rglob("metrics.jsonl"):
        shutil.copyfile(path, args.out / f"{args.worker}.metrics.jsonl")


def measure_run(spec: str, settings: tuple[str, ...], args: argparse.Namespace) -> Iterator[Measurement]:
    """Trains the config `spec`, with the `KEY=VALUE` overrides `settings`, on the CIFAR data set that it names."""
    config = load_config(spec, *settings, tiny=args.tiny)
    dataset = cifar.read_cifar(config.data.name, args)
    lossy = cifar.has_lossy_images(config.data.name, args)
    if args.tiny:
        config.update_from_flattened_dict(_TINY_RUN_SETTINGS)
    with tempfile.TemporaryDirectory() as workdir:
        start_time = time.perf_counter()
        summary = ec_jax.run(config, workdir, data=dataset, devices=Devices.create_mesh(1), quiet=True)
        seconds = time.perf_counter() - start_time
        selection_seconds = read_json(Path(workdir, "timing.json"))["selection"]
        _save_metrics(Path(workdir), args)
    rates = [f"{summary[key]:.1%} {label}" for key, label in _NOISE_RATE_LABELS.items() if summary[key] is not None]
    print(f"  Noise rate: {', '.join(rates)}. Selection took {selection_seconds:.1f} s.")
    yield Measurement("", _format_accuracy(summary["test_accuracy"], seconds, lossy=lossy))


def _write_training_images(dataset: Dataset, directory: Path) -> None:
    """Writes `directory/CLASS/INDEX.png` for every training image."""
    for name in dataset.class_names:
        (directory / name).mkdir(parents=True)
    inputs, labels, _ = dataset.train
    for index, pixels in enumerate(inputs[np.arange(len(labels))]):
        Image.fromarray(pixels).save(directory / dataset.class_names[labels[index]] / f"{index}.png", compress_level=0)


def _write_tiny_backbone(directory: Path) -> None:
    """Writes a DINOv2 of width 8 with random weights, in Transformers' format."""
    sizes = dinov2.Dinov2Config.from_width(8)
    model = dinov2.build_dinov2(sizes, 2, "float32")
    shapes, _ = jax.eval_shape(model.init, jax.random.key(0), np.zeros((1, sizes.patch, sizes.patch, 3), np.float32))
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda leaf: 0.1 * rng.standard_normal(leaf.shape, np.float32), shapes)
    weights = dinov2.convert_to_transformers(flatten_tree(params), sizes.patch)
    directory.mkdir()
    save_file({name: np.ascontiguousarray(array) for name, array in weights.items()}, directory / "model.safetensors")
    config = {
        "model_type": "dinov2",
        "hidden_size": sizes.width,
        "num_hidden_layers": sizes.depth,
        "num_attention_heads": sizes.heads,
        "mlp_ratio": sizes.hidden // sizes.width,
        "patch_size": sizes.patch,
        "layer_norm_eps": sizes.epsilon,
    }
    write_json(directory / "config.json", config)


def measure_finetuning(args: argparse.Namespace) -> Iterator[Measurement]:
    """Runs `ec-jax fit --finetune` on CIFAR-10N worst as image files: the audit, the linear probe and the training."""
    dataset = cifar.read_cifar("cifar10n", args)
    config = ec_jax.load_config("finetune")
    options = {"backbone": args.backbone}
    with tempfile.TemporaryDirectory() as directory:
        image_directory = Path(directory, "images")
        model_directory = Path(directory, "model")
        _write_training_images(dataset, image_directory)
        if args.tiny:
            _write_tiny_backbone(Path(directory, "tiny"))
            options = {"backbone": f"{directory}/tiny", "image_size": 14}
            config.train.update(epochs=1, batch_size=16)
            config.augment.strong_fraction = 0.0
        start_time = time.perf_counter()
        ec_jax.fit(image_directory, model_directory, finetune=config, **options)
        seconds = time.perf_counter() - start_time
        _save_metrics(model_directory, args)
        inputs, labels, _ = dataset.tests["test"]
        predictions = ec_jax.predict(model_directory, inputs[np.arange(len(labels))])
    accuracy = float(np.mean(np.array(predictions.labels, str) == np.array(dataset.class_names)[labels]))
    value = _format_accuracy(accuracy, seconds, lossy=cifar.has_lossy_images("cifar10n", args))
    yield Measurement("", f"{value}, from {Path(options['backbone']).name}")
