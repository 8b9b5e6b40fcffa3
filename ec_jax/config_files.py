"""Loading config files and applying overrides. Separate from `config`, which imports jax, to keep `--help` fast."""

import copy
import re
import runpy
from collections.abc import Sequence
from pathlib import Path

from absl import flags
from ml_collections import ConfigDict, config_flags

from ec_jax.runtime.errors import UserError, make_unknown_name_error


def list_shipped_configs() -> dict[str, Path]:
    """Returns the paths of the shipped configs by name: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    directory = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(directory.glob("*.py"))}


def find_config_file(name: str) -> Path:
    """Returns the file `name` if it exists, or else the shipped config for `configs/NAME.py` or `NAME`."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    shipped = list_shipped_configs()
    if path.parent not in (Path(), Path("configs")):
        raise UserError(f"There is no config file {name}. The shipped configs are: {', '.join(shipped)}.")
    if path.stem not in shipped:
        raise make_unknown_name_error("config", path.stem, shipped)
    return shipped[path.stem]


def _execute_config_file(path: Path, method: str) -> ConfigDict:
    """Calls the file's `get_config`. The loader of ml-collections does not work on Python 3.15."""
    try:
        namespace = runpy.run_path(str(path))
        if "get_config" not in namespace:
            raise UserError(f"The config file {path} has no function get_config. Start from a copy of a shipped one.")
        config = namespace["get_config"](method) if method else namespace["get_config"]()
    except UserError:
        raise
    except Exception as error:  # A config file is user code, and can raise any exception.
        raise UserError(f"The config file {path} failed with {type(error).__name__}: {error}") from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"get_config in {path} must return a ConfigDict, got {type(config).__name__}.")
    return config


def load_config(spec: str, overrides: Sequence[str] = ()) -> ConfigDict:
    """Loads a config, as the command line does.

    Args:
        spec: `FILE` or `FILE:METHOD`. `FILE` may be the name of a shipped config.
        overrides: settings to change, each written as `--config.KEY=VALUE`.

    Returns:
        A locked `ConfigDict`: its values can be changed, and a mistyped key is an error.

    Example:
        >>> load_config("quickstart:gce", ["--config.noise.rate=0.2"]).noise.rate
        0.2
    """
    name, _, method = spec.partition(":")
    return apply_overrides(_execute_config_file(find_config_file(name), method), overrides)


def apply_overrides(config: ConfigDict, overrides: Sequence[str]) -> ConfigDict:
    """Returns a copy of `config` with `overrides`, such as `--config.noise.rate=0.2`, applied."""
    for override in overrides:
        match = re.match(r"--?config\.([^=]*)", override)
        if match and match[1] not in list_config_keys(config):
            raise make_unknown_name_error("config key", match[1], list_config_keys(config))
    flag_values = flags.FlagValues()
    argv = ["ec_jax", *overrides]
    try:
        config_flags.DEFINE_config_dict("config", copy.deepcopy(config), flag_values=flag_values, sys_argv=argv)
        if unparsed := flag_values(argv)[1:]:
            raise UserError(f"Unexpected argument {unparsed[0]!r}. Overrides look like --config.seed=1.")
    except flags.Error as error:
        raise UserError(f"{str(error).rstrip('.')}. Overrides look like --config.train.epochs=10.") from error
    return flag_values.config


def list_config_keys(config: ConfigDict) -> list[str]:
    """Returns the dotted key of every value in `config`."""
    from flax.traverse_util import flatten_dict  # Imports jax.

    return list(flatten_dict(config.to_dict(), sep="."))
