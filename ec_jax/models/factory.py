"""Builds a network, or finds its pretrained weight format, by `model.name`."""

import functools

import jax

from ec_jax.models import dinov2, resnet
from ec_jax.models.inception_resnet import InceptionResNetV2
from ec_jax.models.interface import Model, PretrainedSpec, PyTree, wrap_linen_module
from ec_jax.models.layers import ComputeOptions
from ec_jax.models.mlp import MLP
from ec_jax.models.resnet12 import ResNet12
from ec_jax.models.small_cnn import SmallCNN
from ec_jax.models.tiny_vit import TinyViT
from ec_jax.models.wide_cnn import WideCNN
from ec_jax.runtime.errors import UserError, make_unknown_name_error

RESNET_LAYOUTS = {
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
}
"""The `depths` and `bottleneck` arguments of each `ResNet`."""
_MODULE_CLASSES = {
    "mlp": MLP,
    "small_cnn": SmallCNN,
    "resnet12": ResNet12,
    "inception_resnet_v2": InceptionResNetV2,
    "tiny_vit": TinyViT,
}
"""Linen modules whose constructor takes `(num_classes, width, options)`."""
_PRETRAINED_SPECS = dict.fromkeys(RESNET_LAYOUTS, resnet.PRETRAINED_SPEC) | {"dinov2": dinov2.PRETRAINED_SPEC}
RESNET_NAMES = tuple(RESNET_LAYOUTS)
NAMES = (*RESNET_NAMES, *_MODULE_CLASSES, "wide_cnn", "dinov2")
CUSTOM = "custom"
"""The `model.name` of a run whose model was passed through the Python API."""
VECTOR_MODEL_NAMES = ("mlp", CUSTOM)
"""The models that accept feature vectors."""


def build_model(name: str, num_classes: int, options: ComputeOptions, *, width: int = 64, stem: str = "small") -> Model:
    """Builds the model called `name`. `docs/configs.md` explains `width` and `stem`."""
    if name == CUSTOM:
        raise UserError(f"This run has model.name={CUSTOM}. In Python, pass the same module again as `model=`.")
    if name == "dinov2":
        return dinov2.build_dinov2(dinov2.Dinov2Config.from_width(width), num_classes, options.dtype)
    if name in RESNET_LAYOUTS:
        return wrap_linen_module(resnet.ResNet(*RESNET_LAYOUTS[name], num_classes, width, stem, options))
    if name == "wide_cnn":
        return wrap_linen_module(WideCNN(num_classes, width, stem, options))
    if name in _MODULE_CLASSES:
        return wrap_linen_module(_MODULE_CLASSES[name](num_classes, width, options))
    raise make_unknown_name_error("model.name", name, NAMES)


def add_input_resize(model: Model, side: int) -> Model:
    """Wraps `model` so that its inputs are resized on the device to `side` x `side` pixels by `resize_bicubic`."""
    resize = functools.partial(dinov2.resize_bicubic, height=side, width=side)
    return Model(
        lambda key, inputs: model.init(key, resize(inputs)),
        lambda params, state, inputs, **kwargs: model.apply(params, state, resize(inputs), **kwargs),
    )


def add_test_flip(model: Model) -> Model:
    """Wraps `model` so that inference averages its outputs for each image and for its mirror image."""

    def apply(params: PyTree, state: PyTree, inputs: jax.Array, *, train: bool, key: jax.Array | None) -> tuple:
        outputs, new_state = model.apply(params, state, inputs, train=train, key=key)
        if not train and inputs.ndim == 4:
            mirrored, _ = model.apply(params, state, inputs[:, :, ::-1], train=False, key=key)
            outputs = jax.tree.map(lambda first, second: (first + second) / 2, outputs, mirrored)
        return outputs, new_state

    return Model(model.init, apply)


def force_full_precision(model: Model) -> Model:
    """Wraps `model` so that its float32 products are not rounded to bfloat16 on a TPU, or to TF32 on a GPU."""
    return Model(model.init, jax.default_matmul_precision("highest")(model.apply))


def get_pretrained_spec(name: str) -> PretrainedSpec:
    """Returns the pretrained weight format of the model called `name`."""
    if name not in _PRETRAINED_SPECS:
        raise UserError(f"model.weights requires model.name to be one of {', '.join(_PRETRAINED_SPECS)}, got {name}.")
    return _PRETRAINED_SPECS[name]
