"""Creates image files for tests."""

import io
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

needs_tfds = pytest.mark.skipif(not find_spec("tensorflow_datasets"), reason="TFDS has no build for this Python")

COLOURS = {"blue": (30, 60, 220), "green": (30, 200, 60), "red": (220, 40, 30)}


def make_image(colour=(128, 128, 128), size=(40, 30), seed=0):
    """Returns a smooth random image whose mean is `colour`. `size` is (width, height)."""
    coarse = np.random.default_rng(seed).normal(colour, 25, (6, 8, 3)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def encode_image(image, image_format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def write_image(path, content=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_image(make_image()) if content is None else content)
    return path


def make_class_directories(root, images_per_class=4, size=(40, 30), seed=0):
    for k, (name, colour) in enumerate(COLOURS.items()):
        for i in range(images_per_class):
            write_image(root / name / f"{name}_{i:02}.jpg", encode_image(make_image(colour, size, (seed, k, i))))
    return root


def make_train_and_val(root, images_per_class=32, size=(40, 30)):
    make_class_directories(root / "train", images_per_class, size)
    make_class_directories(root / "val", 3, size, seed=1)
    return root
