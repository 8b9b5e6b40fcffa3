"""Adapts a user-supplied Linen module, NNX module or `Model` to the interface of the built-in models."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from ec_jax.models.interface import Model, Outputs, PyTree, wrap_linen_module
from ec_jax.runtime.errors import UserError

_MODE_ARGUMENTS = {"train": True, "training": True, "is_training": True, "deterministic": False}
"""The conventional names of a module's mode argument, and the value of each in training."""


def _call_module(module: Any, inputs: Array, train: bool) -> Any:
    parameters = inspect.signature(module.__call__).parameters
    return module(inputs, **{name: train == value for name, value in _MODE_ARGUMENTS.items() if name in parameters})


class _LinenAdapter(nn.Module):
    """Calls `model` with the mode argument that it accepts, and nests its variables under the key `model`."""

    model: nn.Module

    def __call__(self, x: Array, train: bool) -> Any:
        return _call_module(self.model, x, train)


def _create_rng_state(template: Any, key: Array) -> Any:
    """Derives an NNX `RngState` shaped like `template` from the step's `key`, so that dropout keys are not stored."""
    templates, structure = jax.tree.flatten(template)
    leaves = (
        jax.random.split(jax.random.fold_in(key, i), leaf.shape)
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        else jnp.zeros(leaf.shape, leaf.dtype)
        for i, leaf in enumerate(templates)
    )
    return jax.tree.unflatten(structure, leaves)


def _wrap_nnx_factory(create_module: Callable[[Any], Any]) -> Model:
    """Wraps the NNX module that `create_module(rngs)` returns."""
    from flax import nnx

    def split_module(module: Any) -> tuple[Any, ...]:
        if not isinstance(module, nnx.Module):
            raise UserError(f"A function passed as model must return an nnx.Module, got {type(module).__name__}.")
        return nnx.split(module, nnx.Param, nnx.RngState, ...)

    def extract_variables(module: Any) -> tuple[PyTree, PyTree]:
        _, params, _, state = split_module(module)
        return nnx.to_pure_dict(params), nnx.to_pure_dict(state)

    def fill_template(template: Any, values: PyTree) -> Any:
        state = jax.tree.map(lambda leaf: leaf, template)  # Copied because the next line mutates it.
        nnx.replace_by_pure_dict(state, values)
        return state

    abstract_module = nnx.eval_shape(lambda: create_module(nnx.Rngs(0)))
    graph, params_template, rngs_template, state_template = split_module(abstract_module)

    def apply(params: PyTree, state: PyTree, inputs: Array, *, train: bool, key: Array | None) -> tuple[Any, PyTree]:
        rngs = _create_rng_state(rngs_template, jax.random.key(0) if key is None else key)
        module = nnx.merge(graph, fill_template(params_template, params), rngs, fill_template(state_template, state))
        module.train() if train else module.eval()
        return _call_module(module, inputs, train), extract_variables(module)[1]

    return Model(lambda key, _: extract_variables(create_module(nnx.Rngs(key))), apply)


def _nest_params(model: Model) -> Model:
    """Nests the parameters under the key `model`, so that a method can add its parameters at the top level."""

    def init(key: Array, inputs: Array) -> tuple[PyTree, PyTree]:
        params, state = model.init(key, inputs)
        return {"model": params}, state

    return Model(init, lambda params, *args, **kwargs: model.apply(params["model"], *args, **kwargs))


def _convert_to_model(network: Any) -> Model:
    nnx = sys.modules.get("flax.nnx")  # Not imported here: a caller that passes an NNX module has imported it.
    if isinstance(network, nn.Module):
        return wrap_linen_module(_LinenAdapter(network))
    if nnx and isinstance(network, nnx.Module):
        return _nest_params(_wrap_nnx_factory(lambda _: nnx.merge(*jax.tree.map(lambda x: x, nnx.split(network)))))
    if not isinstance(network, type) and hasattr(network, "init") and hasattr(network, "apply"):
        return _nest_params(Model(network.init, network.apply))
    if nnx and callable(network) and not (isinstance(network, type) and issubclass(network, nn.Module)):
        return _nest_params(_wrap_nnx_factory(network))
    raise UserError(
        "model must be an instance of a Linen or NNX module, a function from nnx.Rngs to an NNX module, or an "
        f"ec_jax.Model, got {network!r}."
    )


def adapt_model(network: Any, num_classes: int) -> Model:
    """Converts a `network` that returns logits, or logits and features, to a `Model` that returns `Outputs`."""
    model = _convert_to_model(network)

    def apply(params: PyTree, state: PyTree, inputs: Array, **kwargs: Any) -> tuple[Outputs, PyTree]:
        result, state = model.apply(params, state, inputs, **kwargs)
        logits, features = result[:2] if isinstance(result, tuple) else (result, result)
        if logits.shape != (len(inputs), num_classes):
            raise UserError(
                f"model returns logits of shape {logits.shape[1:]} per example, but the data have "
                f"{num_classes} classes. Give its last layer {num_classes} outputs."
            )
        return Outputs(logits.astype(jnp.float32), features.reshape(len(inputs), -1).astype(jnp.float32)), state

    return Model(model.init, apply)
