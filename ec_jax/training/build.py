"""Builds the model, the optimiser and the method's stages from a config."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from ec_jax import methods, models
from ec_jax.config import validate_config
from ec_jax.data.preprocessing import Preprocessing
from ec_jax.models import custom
from ec_jax.recipes import Parts, optimizer
from ec_jax.stages import Setup, Stage


class UserOverrides(NamedTuple):
    """Python objects that replace the config's choices. `ec_jax.run` describes them."""

    model: Any = None
    optimizer: Any = None
    schedule: optax.Schedule | None = None


def choose_arithmetic(precision: str, platform: str) -> models.ComputeOptions:
    """Returns the fastest compute options for `platform`. A CPU gains nothing from bfloat16."""
    on_cpu = platform == "cpu"
    if precision == "auto":
        precision = "float32" if on_cpu else "bfloat16"
    conv_as_matmul = on_cpu and precision == "float32"
    return models.ComputeOptions(jnp.dtype(precision), conv_as_matmul=conv_as_matmul, fused=not on_cpu)


def check_config(config: ConfigDict) -> None:
    """Raises `UserError` for any invalid setting, including the method's, without reading the data."""
    validate_config(config)
    if config.model.name != models.CUSTOM:
        build_stages(config, Preprocessing((1, 1, 1), (0.0,), (1.0,)), 2, None, "cpu")


def build_stages(
    config: ConfigDict,
    preprocessing: Preprocessing,
    num_classes: int,
    noise_rate: float | None,
    platform: str,
    overrides: UserOverrides = UserOverrides(),  # noqa: B008 - immutable
    num_examples: int | None = None,
) -> list[Stage]:
    """Returns the stages of the config's method. `noise_rate` is None if unknown; for `num_examples`, see `Setup`."""
    if overrides.model is None:
        options = choose_arithmetic(config.train.precision, platform)
        model = models.build_model(
            config.model.name, num_classes, options, width=config.model.width, stem=config.model.stem
        )
        model = models.add_input_resize(model, config.model.input_size) if config.model.input_size else model
    else:
        model = custom.adapt_model(overrides.model, num_classes)
    if config.train.precision == "float32":
        model = models.force_full_precision(model)
    if config.augment.test_flip:
        model = models.add_test_flip(model)
    parts = Parts(
        model, preprocessing, optimizer.create_optimizer(config.train, overrides.optimizer, overrides.schedule)
    )
    setup = Setup(config, parts, num_classes, noise_rate is not None, platform, num_examples)
    return methods.load_method(config.method.name).build(setup)
