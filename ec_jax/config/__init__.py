"""Training configs: defaults, presets, validation and serialisation. `docs/configs.md` describes every key."""

from ec_jax.config.defaults import DEFAULT_METHOD, OWN_DATA_METHOD, SPARSITY_METHODS, base
from ec_jax.config.presets import as_in_sparsity_papers, for_few_shot, for_photographs, made_fast
from ec_jax.config.serialization import (
    RESULT_INDEPENDENT_KEYS,
    compute_config_digest,
    flatten_settings,
    restore_tuples,
    upgrade_config,
)
from ec_jax.config.validation import validate_config

__all__ = [
    "DEFAULT_METHOD",
    "OWN_DATA_METHOD",
    "RESULT_INDEPENDENT_KEYS",
    "SPARSITY_METHODS",
    "as_in_sparsity_papers",
    "base",
    "compute_config_digest",
    "flatten_settings",
    "for_few_shot",
    "for_photographs",
    "made_fast",
    "restore_tuples",
    "upgrade_config",
    "validate_config",
]
