"""Restoring stored configs, and reducing a config to the values that identify a run."""

import copy
import hashlib
import json
from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from ec_jax import methods
from ec_jax.migrations import ADDED_SINCE_FORMAT_1, find_missing_settings

RESULT_INDEPENDENT_KEYS = (
    "data.path",
    "data.imagenet_path",
    "data.workers",
    "train.eval_batch_size",
    "train.steps_per_dispatch",
    "checkpoint.seconds",
)
"""Keys that may differ when a run resumes."""


def restore_tuples(value: Any) -> Any:
    """Converts the lists in nested dicts back to the tuples that they were before JSON encoding."""
    if isinstance(value, dict):
        return {key: restore_tuples(child) for key, child in value.items()}
    return tuple(value) if isinstance(value, list) else value


def upgrade_config(config: ConfigDict) -> ConfigDict:
    """Returns a copy of a stored `config` that has every current key and the same behaviour."""
    config = copy.deepcopy(config)
    method_keys = methods.load_method(config.method.name).defaults()
    missing = find_missing_settings(flatten_dict(config.to_dict(), sep="."), method_keys)
    with config.unlocked():
        config.update(unflatten_dict(missing, sep="."))
    return config


def flatten_settings(config: ConfigDict) -> dict[str, Any]:
    """Returns the values that determine a run's result, by dotted key."""
    values = flatten_dict(json.loads(config.to_json()), sep=".")
    return {key: value for key, value in sorted(values.items()) if key not in RESULT_INDEPENDENT_KEYS}


def compute_config_digest(config: ConfigDict) -> str:
    """Returns 8 hex digits for a run directory's name. A new key affects them only if it changes the run."""
    values = dict(item for item in flatten_settings(config).items() if item not in ADDED_SINCE_FORMAT_1.items())
    return hashlib.sha256(repr((values, config.data.path)).encode()).hexdigest()[:8]
