"""Initialising a stage from pretrained weights.

A backbone is one network without its last layer: arrays named as `stem.kernel` or `stem.norm.mean`. Recipes keep
their networks under `params`, `stats` and `averages`, singly or in lists, so one backbone fits every recipe.
"""

import re
from collections.abc import Sequence

from ml_collections import ConfigDict

from ec_jax import models
from ec_jax.models import hub
from ec_jax.runtime.errors import UserError, format_items
from ec_jax.runtime.sharding import PyTree
from ec_jax.runtime.trees import Arrays, flatten_tree, unflatten_tree
from ec_jax.storage import model_file

_NETWORK_KEY = re.compile(r"(?:params|stats|averages)\.(?:\d+\.)?+(.*)")


def _extract_network(arrays: Arrays, *, head: bool = False) -> Arrays:
    network = {match[1]: arrays[match[0]] for match in map(_NETWORK_KEY.fullmatch, arrays) if match}
    return {name: array for name, array in network.items() if head or not name.startswith("head")}


def extract_backbone(weights: PyTree) -> Arrays:
    """Returns the backbone of a recipe's weights, which hold one network."""
    return _extract_network(flatten_tree(weights))


def load_backbone(model: ConfigDict, weights: PyTree, class_names: Sequence[str]) -> Arrays:
    """Loads the backbone that `config.model.weights` names, which must fit a recipe's `weights`.

    The last layer is included if the source is a `model.npz` with the same `class_names`.
    """
    if model.weights.endswith(".npz"):
        try:
            saved = model_file.read_network(model.weights)
        except UserError as error:
            raise UserError(
                f"model.weights={model.weights} is not a valid model.npz of a network. Give one, or safetensors."
            ) from error
        backbone = _extract_network(saved.weights, head=tuple(saved.class_names) == tuple(class_names))
        requirements = "Use the model settings that it was trained with."
    else:
        spec = models.get_pretrained_spec(model.name)
        path = hub.locate_file(model.weights, "model.safetensors", "model.weights")
        backbone = spec.convert_weights(hub.read_safetensors(path))
        requirements = spec.requirements
    expected = {name: array.shape for name, array in extract_backbone(weights).items()}
    actual = {name: array.shape for name, array in backbone.items() if not name.startswith("head")}
    mismatches = sorted({name for name, _ in expected.items() ^ actual.items()})
    if mismatches:
        names = format_items(mismatches, 3)
        raise UserError(f"model.weights={model.weights} does not fit this model, at {names}. {requirements}")
    return backbone


def insert_backbone(backbone: Arrays, weights: PyTree) -> PyTree:
    """Returns `weights` with every network set to `backbone`. Last layers are kept, unless `backbone` has one."""
    arrays = flatten_tree(weights)
    matches = filter(None, map(_NETWORK_KEY.fullmatch, arrays))
    replaced = {match[0]: backbone[match[1]] for match in matches if match[1] in backbone}
    return unflatten_tree(arrays | replaced, weights)
