"""Early Cutting with one round instead of three (Yuan et al. 2025, Table 8)."""

from ec_jax.methods import early_cutting
from ec_jax.stages import Settings


def defaults() -> Settings:
    return early_cutting.defaults() | {"rounds": 1}


build = early_cutting.build
