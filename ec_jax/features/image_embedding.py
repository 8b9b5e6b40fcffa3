"""Embeds images with a pretrained DINOv2, through the feature cache."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ec_jax.data.images.collection import EncodedImages
from ec_jax.data.images.decoding import CropSpec
from ec_jax.data.images.sources import get_file_stamp
from ec_jax.features.feature_cache import load_or_compute_features
from ec_jax.models import hub
from ec_jax.runtime.errors import UserError

_CACHE_VERSION = 3
_SMALL_SIDE = 98
_DEFAULT_SIDE = 224


def read_backbone_config(backbone: str) -> dict[str, Any]:
    """Returns the validated `config.json` of `backbone`."""
    config = hub.read_json(backbone, "config.json", "--backbone")
    if config.get("model_type") != "dinov2" or config.get("use_swiglu_ffn"):
        raise UserError(
            f"--backbone={backbone} is not DINOv2 small, base or large in Transformers' format. For another model, "
            "save its features as .npy and audit those."
        )
    return config


def choose_crop_spec(images: EncodedImages, side: int, patch: int) -> tuple[CropSpec, int]:
    """Returns the crop for decoding, and the model's input side. Small images are upscaled uncropped, on the device."""
    median = images.median_side
    side = side or (_SMALL_SIDE if median <= _SMALL_SIDE else _DEFAULT_SIDE) // patch * patch
    if side % patch or not patch <= side <= 1036:
        raise UserError(f"--image-size must be a multiple of the patch size, {patch}, and at most 1036, got {side}.")
    crop_spec = CropSpec((median, median, 3)) if median <= min(side, _SMALL_SIDE) else CropSpec((side, side, 3), 0.875)
    return crop_spec, side


def _make_cache_keys(images: EncodedImages) -> Iterator[str]:
    """Yields every image's file name, size and checksum, which do not depend on its class directory."""
    metadata = images.metadata
    names = getattr(images.source, "names", metadata.names)
    for i in images.indices.tolist():
        yield ascii((names[i].rpartition("/")[2], metadata.sizes[i].tolist(), int(metadata.checksums[i])))


def _extract_features(images: EncodedImages, config: dict, weights_file: Path, side: int) -> Iterator[np.ndarray]:
    from ec_jax.data.batch_inference import map_batches_to_host
    from ec_jax.data.device_loader import DeviceLoader
    from ec_jax.features.extractor import FeatureExtractor
    from ec_jax.runtime.sharding import Devices

    devices = Devices.create_mesh()
    try:
        extractor = FeatureExtractor(config, hub.read_safetensors(weights_file), side, devices)
        loader = DeviceLoader(images, None, devices)
        rows = np.arange(len(images))
        yield from map_batches_to_host(lambda batch: extractor(batch.images), loader, rows, extractor.batch_size)
    except KeyError as error:
        raise UserError(f"{weights_file} or its config.json lacks {error}. Fetch both again.") from error


def embed_images(images: EncodedImages, backbone: str, side: int = 0) -> np.ndarray:
    """Returns the class tokens, `float32[n, width]`. A `side` of 0 means 224 pixels, or 98 for images no larger."""
    config = read_backbone_config(backbone)
    weights_file = hub.locate_file(backbone, "model.safetensors", "--backbone")
    crop_spec, side = choose_crop_spec(images, side, config["patch_size"])
    model_key = _CACHE_VERSION, weights_file.resolve(), get_file_stamp(weights_file), config, crop_spec, side

    def embed_rows(rows: np.ndarray) -> Iterator[np.ndarray]:
        return _extract_features(images.select_rows(rows).with_crop_spec(crop_spec), config, weights_file, side)

    return load_or_compute_features(model_key, _make_cache_keys(images), config["hidden_size"], embed_rows, "images")
