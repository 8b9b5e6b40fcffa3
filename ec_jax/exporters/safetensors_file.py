"""Writes one network with the parameter names and config files of timm or Transformers."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors.numpy import save

from ec_jax import models
from ec_jax.data.images.decoding import CENTRE_CROP_FRACTION
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.exporters.export_model import ExportModel
from ec_jax.models import dinov2, resnet
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.trees import Arrays, flatten_tree

_DEFAULT_NAME = "model.safetensors"
_EXPORT_MARKER = {"exported_by": "ec_jax"}
_TIMM_WIDTH = 64
_HINT = "Use --format onnx, which supports every model."

_ConfigFiles = dict[str, dict[str, Any]]


def _extract_single_network(model: ExportModel) -> Arrays:
    """Returns the weights and statistics of the network that predicts, by names such as `stem.kernel`."""
    weights = model.find_used_weights()
    method = f"method.name={model.config.method.name}"
    networks = {tuple(name.split(".")[:2]) for name in weights if name.startswith(("params.", "averages."))}
    if len(networks) > 1:
        raise UserError(
            f"{method} predicts with {len(networks)} networks together, counting weight averages, but timm and "
            f"Transformers load only one. {_HINT} Or train with a method that has one, such as relabel."
        )
    arrays = {name.split(".", 2)[-1]: array for name, array in weights.items()}
    if any(name.startswith("head") and not name.startswith("head.") for name in arrays):
        raise UserError(f"{method} has a custom last layer, which timm and Transformers lack. {_HINT}")
    return arrays


def _rescale_mean_and_std(preprocessing: Preprocessing) -> list[list[float]]:
    """Returns the mean and standard deviation of each channel, for pixels from 0 to 1."""
    channels = preprocessing.shape[2]
    return [(np.broadcast_to(values, channels) / 255).tolist() for values in (preprocessing.mean, preprocessing.std)]


def _pad_to_timm_width(model: ExportModel, arrays: Arrays) -> Arrays:
    """Pads a narrow ResNet with zero channels, because timm's first layer always has 64."""
    spec = model.config.model
    if spec.width > _TIMM_WIDTH:
        raise UserError(f"model.width must be <= {_TIMM_WIDTH} for timm, got {spec.width}. {_HINT}")
    num_classes = len(model.class_names)
    wide = models.build_model(spec.name, num_classes, models.ComputeOptions(), width=_TIMM_WIDTH, stem=spec.stem)
    params, state = jax.eval_shape(wide.init, jax.random.key(0), np.zeros((1, *model.preprocessing.shape), np.float32))
    return {
        name: np.pad(arrays[name], [(0, padding) for padding in np.subtract(target.shape, arrays[name].shape)])
        for name, target in (flatten_tree(params) | flatten_tree(state)).items()
    }


def _convert_resnet(model: ExportModel, arrays: Arrays) -> tuple[Arrays, _ConfigFiles]:
    spec = model.config.model
    height, width, channels = model.preprocessing.shape
    mean, std = _rescale_mean_and_std(model.preprocessing)
    is_cropped = model.preprocessing.min_area != 1
    config = {
        "architecture": spec.name,
        "num_classes": len(model.class_names),
        "label_names": model.class_names,
        "model_args": {"in_chans": channels},
        "pretrained_cfg": {
            "input_size": [channels, spec.input_size or height, spec.input_size or width],
            "interpolation": "bicubic" if spec.input_size else "bilinear",
            "crop_pct": CENTRE_CROP_FRACTION if is_cropped else 1.0,
            "crop_mode": "center" if is_cropped else "squash",
            "mean": mean,
            "std": std,
            "first_conv": "conv1",
            "classifier": "fc",
        },
    }
    return resnet.convert_to_timm(_pad_to_timm_width(model, arrays)), {"config.json": config}


def _convert_dinov2(model: ExportModel, arrays: Arrays) -> tuple[Arrays, _ConfigFiles]:
    spec = model.config.model
    *sides, channels = model.preprocessing.shape
    mean, std = _rescale_mean_and_std(model.preprocessing)
    is_cropped = model.preprocessing.min_area != 1
    sizes = dinov2.Dinov2Config.from_width(spec.width)
    config = {
        "architectures": ["Dinov2ForImageClassification"],
        "model_type": "dinov2",
        "hidden_size": sizes.width,
        "num_hidden_layers": sizes.depth,
        "num_attention_heads": sizes.heads,
        "mlp_ratio": sizes.hidden // sizes.width,
        "patch_size": sizes.patch,
        "layer_norm_eps": sizes.epsilon,
        "image_size": sizes.patch * math.isqrt(arrays["positions"].shape[1] - 1),
        "num_channels": channels,
        "id2label": dict(enumerate(model.class_names)),
        "label2id": {name: i for i, name in enumerate(model.class_names)},
    }
    height, width = (max(1, (spec.input_size or side) // sizes.patch) * sizes.patch for side in sides)
    size = {"height": height, "width": width}
    processor = {
        "image_processor_type": "BitImageProcessor",
        "size": {"shortest_edge": round(max(height, width) / CENTRE_CROP_FRACTION)} if is_cropped else size,
        "resample": 3 if height > sides[0] else 2,  # Pillow's codes for bicubic and bilinear.
        "do_center_crop": is_cropped,
        "crop_size": size,
        "do_convert_rgb": channels == 3,
        "image_mean": mean,
        "image_std": std,
    }
    config_files: _ConfigFiles = {"config.json": config, "preprocessor_config.json": processor}
    return dinov2.convert_to_transformers(arrays, sizes.patch), config_files


def _generate_notes(model: ExportModel, path: Path) -> Iterator[str]:
    spec = model.config.model
    height, width, channels = model.preprocessing.shape
    if spec.name != "dinov2" and spec.stem == "small":
        yield (
            "timm has no ResNet with model.stem=small. Create its model without weights, set conv1 = torch.nn.Conv2d("
            f"{channels}, 64, 3, padding=1, bias=False) and maxpool = torch.nn.Identity(), then call load_state_dict."
        )
    if spec.input_size:
        yield (
            f"The libraries' own resizing gives other probabilities. For the same ones, normalise images of {height} x "
            f'{width} pixels, then call torch.nn.functional.interpolate(inputs, {spec.input_size}, mode="bicubic").'
        )
    if model.config.augment.test_flip:
        yield "With augment.test_flip, the same probabilities need the mean logits of an image and its mirror image."
    if path.name != _DEFAULT_NAME:
        yield f"To get the config files that timm and Transformers load, export to DIRECTORY/{_DEFAULT_NAME}."


def check_config_overwrite(path: Path) -> None:
    """Raises if exporting to `path` would replace a config file that no export wrote, such as a run's own."""
    marker = json.dumps(_EXPORT_MARKER)[1:-1].encode()
    for file in path.with_name("config.json"), path.with_name("preprocessor_config.json"):
        if path.name == _DEFAULT_NAME and file.exists() and (file.is_dir() or marker not in file.read_bytes()):
            raise UserError(f"--out={path} would replace {file}, which no export wrote. Use a new directory.")


def write_safetensors(model: ExportModel, path: Path) -> list[str]:
    """Writes the weights and, for a `model.safetensors`, the config files. Returns instructions for loading them."""
    name = model.config.model.name
    if name != "dinov2" and name not in models.RESNET_NAMES:
        supported = ", ".join(models.RESNET_NAMES)
        raise UserError(f"safetensors is for {supported} and dinov2, not model.name={name}. {_HINT}")
    convert_network = _convert_dinov2 if name == "dinov2" else _convert_resnet
    arrays, configs = convert_network(model, _extract_single_network(model))
    texts = {file: json.dumps(_EXPORT_MARKER | config, indent=2) + "\n" for file, config in configs.items()}
    metadata = {"format": "pt", "class_names": json.dumps(model.class_names)} | texts
    path.write_bytes(save({key: np.asarray(array, order="C") for key, array in arrays.items()}, metadata))
    if path.name == _DEFAULT_NAME:
        for file, text in texts.items():
            path.with_name(file).write_text(text, encoding="utf-8")
    return list(_generate_notes(model, path))
