"""The networks that `model.name` selects. Each is built as a `Model` that returns `Outputs`."""

from ec_jax.models.factory import (
    CUSTOM,
    NAMES,
    RESNET_LAYOUTS,
    RESNET_NAMES,
    VECTOR_MODEL_NAMES,
    add_input_resize,
    add_test_flip,
    build_model,
    force_full_precision,
    get_pretrained_spec,
)
from ec_jax.models.interface import Model, Outputs, with_head
from ec_jax.models.layers import ComputeOptions

__all__ = [
    "CUSTOM",
    "NAMES",
    "RESNET_LAYOUTS",
    "RESNET_NAMES",
    "VECTOR_MODEL_NAMES",
    "ComputeOptions",
    "Model",
    "Outputs",
    "add_input_resize",
    "add_test_flip",
    "build_model",
    "force_full_precision",
    "get_pretrained_spec",
    "with_head",
]
