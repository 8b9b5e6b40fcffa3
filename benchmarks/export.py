"""The difference between ec_jax's probabilities and its exported models', in ONNX Runtime, timm and Transformers.

Without arguments it measures published backbones. The ResNets keep their ImageNet heads, and DINOv2 gets a random one.
The images are random crops of scikit-learn's two sample images.
"""

import argparse
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import onnxruntime
from PIL import Image
from sklearn.datasets import load_sample_images

import ec_jax
from benchmarks.timing import describe_hardware
from ec_jax import config, models, runtime
from ec_jax.data.images import decoding
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.exporters.api import export
from ec_jax.models import hub
from ec_jax.storage import archive, model_file

Comparisons = Iterator[tuple[str, str]]

_PUBLISHED_MODELS = {
    "resnet18": ("timm/resnet18.a1_in1k", 224, {"name": "resnet18", "stem": "imagenet"}),
    "resnet50": ("timm/resnet50.a1_in1k", 224, {"name": "resnet50", "stem": "imagenet"}),
    "dinov2": ("facebook/dinov2-small", 224, {"name": "dinov2", "width": 384}),
    "dinov2_32": ("facebook/dinov2-small", 32, {"name": "dinov2", "width": 384, "input_size": 98}),
}
_SCALES = {"1x": (1, 1), "0.6x": (0.6, 0.8), "1.7x": (1.67, 2.23), "5x": (4.82, 6.43)}
"""The test images' height and width, relative to the model's input."""


def _save_published_model(name: str, path: Path) -> Path:
    repository, side, model_settings = _PUBLISHED_MODELS[name]
    settings = config.base("cross_entropy")
    settings.model.update(model_settings)
    spec = models.get_pretrained_spec(settings.model.name)
    tensors = hub.read_safetensors(hub.locate_file(repository, "model.safetensors", name))
    kernel = tensors["fc.weight"].T if "fc.weight" in tensors else np.random.default_rng(0).normal(0, 0.05, (384, 10))
    head = {"head.kernel": kernel.astype(np.float32), "head.bias": tensors.get("fc.bias", np.zeros(10, np.float32))}
    weights = {}
    for key, array in (spec.convert_weights(tensors) | head).items():
        collection = "stats" if key.endswith(("mean", "var")) else "params"
        weights[f"{collection}.0.{key}"] = array
    preprocessing = Preprocessing((side, side, 3), spec.mean, spec.std, min_area=0.08 if side > 98 else 1.0)
    class_names = [str(index) for index in range(kernel.shape[1])]
    model_file.write_network(path, model_file.SavedNetwork(settings, class_names, preprocessing, weights))
    return path


def _sample_crops(count: int, height: int, width: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    photos = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    boxes = np.hstack([rng.integers(150, size=(count, 2)), (640, 427) - rng.integers(150, size=(count, 2))])
    crops = (photos[index % 2].crop(tuple(box)) for index, box in enumerate(boxes.tolist()))
    return np.stack([np.asarray(crop.resize((width, height))) for crop in crops])


def _load_torch_model(
    directory: Path, saved: model_file.SavedNetwork
) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """Returns the exported network, and its library's preprocessing function for a Pillow image."""
    import torch

    if saved.config.model.name == "dinov2":
        from transformers import AutoImageProcessor, AutoModelForImageClassification

        network = AutoModelForImageClassification.from_pretrained(directory).eval()
        processor = AutoImageProcessor.from_pretrained(directory)
        return lambda x: network(x).logits, lambda image: processor(image, return_tensors="pt").pixel_values[0]
    import timm
    from safetensors.torch import load_file

    has_small_stem = saved.config.model.stem == "small"
    network = timm.create_model(f"local-dir:{directory}", pretrained=not has_small_stem).eval()
    if has_small_stem:
        network.conv1 = torch.nn.Conv2d(saved.preprocessing.shape[2], 64, 3, padding=1, bias=False)
        network.maxpool = torch.nn.Identity()
        network.load_state_dict(load_file(directory / "model.safetensors"))
    return network, timm.data.create_transform(**timm.data.resolve_model_data_config(network))


class _ExportComparison:
    """Exports the model at `source` to `directory`, and compares probabilities on `count` images of every scale."""

    def __init__(self, source: str | Path, directory: Path, count: int) -> None:
        self.source = source
        self.directory = directory
        self.saved = model_file.read_network(archive.resolve_model_path(source))
        self.classifier = ec_jax.Classifier.load(source)
        height, width, _ = self.saved.preprocessing.shape
        self.images = {
            name: _sample_crops(count, round(height * y_scale), round(width * x_scale))
            for name, (y_scale, x_scale) in _SCALES.items()
        }

    def _describe_difference(self, actual: np.ndarray, inputs: Any) -> str:
        expected: Any = self.classifier.predict(inputs, probabilities=True).probabilities
        match_count = np.sum(actual.argmax(1) == expected.argmax(1))
        return f"{np.abs(actual - expected).max():.1e}, the same class for {match_count} of {len(actual)}"

    def compare_onnx(self) -> Comparisons:
        session = onnxruntime.InferenceSession(export(self.source, self.directory / "model.onnx").files[0])
        for scale, images in self.images.items():
            actual = session.run(None, {"images": images})[0]
            yield f"ONNX, pixels at {scale} the size", self._describe_difference(actual, images)
        for scale in "1.7x", "5x":
            paths = [self.directory / f"{index}.jpg" for index in range(len(self.images[scale]))]
            for path, image in zip(paths, self.images[scale], strict=True):
                Image.fromarray(image).save(path, quality=90)
            actual = session.run(None, {"images": np.stack([np.asarray(Image.open(path)) for path in paths])})[0]
            yield f"ONNX, JPEGs at {scale}", self._describe_difference(actual, paths)

    def compare_torch(self) -> Comparisons:
        try:
            export(self.source, self.directory / "model.safetensors")
        except ec_jax.UserError as error:
            yield "safetensors", str(error)
            return
        import torch

        network, preprocess_image = _load_torch_model(self.directory, self.saved)

        def compute_probabilities(inputs: Any) -> np.ndarray:
            with torch.inference_mode():
                return network(inputs).softmax(1).numpy()

        preprocessing = self.saved.preprocessing
        resized = np.stack([decoding.resize_image(image, preprocessing.shape) for image in self.images["1x"]])
        inputs = torch.tensor(np.array(preprocessing.normalise_inputs(jnp.asarray(resized)))).permute(0, 3, 1, 2)
        if side := self.saved.config.model.get("input_size"):
            inputs = torch.nn.functional.interpolate(inputs, side, mode="bicubic")
        yield "PyTorch, the same inputs", self._describe_difference(compute_probabilities(inputs), self.images["1x"])

        scale = "1x" if preprocessing.min_area == 1 else "1.7x"
        mode = "L" if preprocessing.shape[2] == 1 else "RGB"
        images = self.images[scale]
        inputs = torch.stack([preprocess_image(Image.fromarray(image).convert(mode)) for image in images])
        yield f"PyTorch, its own resizing at {scale}", self._describe_difference(compute_probabilities(inputs), images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=list(_PUBLISHED_MODELS), help="work directories of image runs, or: %(default)s"
    )
    parser.add_argument("--images", type=int, default=8, help="the number of images per scale; default: %(default)s")
    parser.add_argument("--no-torch", action="store_true", help="measure only ONNX")
    args = parser.parse_args()
    runtime.configure()
    print(f"{describe_hardware()}; ONNX Runtime {onnxruntime.__version__}")
    for name in args.models:
        with tempfile.TemporaryDirectory() as directory:
            source = _save_published_model(name, Path(directory, "model.npz")) if name in _PUBLISHED_MODELS else name
            comparison = _ExportComparison(source, Path(directory), args.images)
            results = dict(comparison.compare_onnx())
            if not args.no_torch:
                results.update(comparison.compare_torch())
            print(name, json.dumps(results, indent=2))
