"""Functions that read a config value and validate it. Their error messages name the key."""

import math
from collections.abc import Collection
from typing import Any

from ml_collections import ConfigDict

from ec_jax.runtime.errors import UserError, make_unknown_name_error


def between(
    config: ConfigDict,
    key: str,
    low: float,
    high: float = math.inf,
    *,
    open_low: bool = False,
    open_high: bool = False,
) -> Any:
    """Returns a number from the config, after checking that it is finite and in range.

    Args:
        config: the config to read.
        key: a dotted path, such as `method.q`.
        low: the lower bound.
        high: the upper bound; by default there is none.
        open_low: whether to exclude `low` itself.
        open_high: whether to exclude `high` itself.

    Returns:
        The value, unchanged.

    Raises:
        UserError: if the value is out of range, infinite or NaN.

    Examples:
        >>> config = ConfigDict({"method": {"q": 0.05}})
        >>> between(config, "method.q", 0, 1, open_low=True)
        0.05
        >>> between(config, "method.q", 0.1)
        Traceback (most recent call last):
        ec_jax.runtime.errors.UserError: method.q must be at least 0.1, got 0.05.
    """
    value = config[key]
    above = low < value if open_low else low <= value
    below = value < high if open_high else value <= high
    if not (math.isfinite(value) and above and below):
        rule = f"{'above' if open_low else 'at least'} {low}"
        if high < math.inf:
            rule += f" and {'below' if open_high else 'at most'} {high}"
        raise UserError(f"{key} must be {rule}, got {value}.")
    return value


def check_choice(config: ConfigDict, key: str, choices: Collection[str]) -> str:
    """Returns the value at the dotted path `key`, or raises UserError with a suggestion if it is not in `choices`.

    Examples:
        >>> check_choice(ConfigDict({"method": {"knockoff": "random"}}), "method.knockoff", ("confident", "random"))
        'random'
    """
    if config[key] not in choices:
        raise make_unknown_name_error(key, config[key], choices)
    return config[key]
