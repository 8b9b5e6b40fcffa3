"""A run's directory. One process uses it at a time, and it stays bound to its original config and data."""

import contextlib
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from ml_collections import ConfigDict

from ec_jax.config import flatten_settings, restore_tuples, upgrade_config
from ec_jax.runtime.errors import UserError, format_items
from ec_jax.runtime.files import PathLike, read_json, write_json
from ec_jax.runtime.locking import lock_directory
from ec_jax.storage import bucket

RESULTS = ("examples.csv", "model.npz", "report.html", "summary.json", "timing.json")
_OUTPUTS = (*RESULTS, "checkpoints", "features.npz", "metrics.jsonl", "tensorboard", "unreadable.csv")


@contextlib.contextmanager
def open_workdir(location: PathLike) -> Iterator[tuple[Path, Callable[[], None]]]:
    """Locks a directory or URL. Yields the local directory to write in, and a function that uploads it if needed."""
    if bucket.is_url(location):
        with bucket.mirror_bucket(str(location), ("config.json", *_OUTPUTS)) as mirror:
            yield mirror
    else:
        directory = Path(location).expanduser().absolute()
        with lock_directory(directory, "--workdir"):
            yield directory, lambda: None


def read_stored_config(workdir: Path) -> ConfigDict:
    """Reads `config.json`, and adds the settings that were introduced after it was written."""
    stored = read_json(workdir / "config.json")
    values = {key: value for key, value in stored.items() if key not in ("format_version", "data_digest")}
    return upgrade_config(ConfigDict(restore_tuples(values)))


def read_run_config(location: PathLike, *, finished: bool = False) -> ConfigDict:
    """Reads the config of the run at `location`. If `finished`, the run must be complete."""
    with open_workdir(location) as (directory, _):
        if (directory / "audit.json").exists() and not (directory / "config.json").exists():
            raise UserError(f"{location} holds an audit, not a run. Run `ec-jax audit` again to resume or rewrite it.")
        if not (directory / "config.json").exists():
            raise UserError(f"{location} is not the directory of a run. Give its --workdir.")
        if finished and not (directory / "summary.json").exists():
            raise UserError(
                f"The run in {location} has not finished. Run `ec-jax resume {shlex.quote(str(location))}`."
            )
        return read_stored_config(directory)


def check_workdir_config(workdir: Path, config: ConfigDict, *, resumable: bool = True) -> None:
    """Raises `UserError` if `workdir` holds outputs other than a run of `config`. `resumable` is false for a study."""
    path = workdir / "config.json"
    if not path.exists():
        if unrelated := [name for name in _OUTPUTS if (workdir / name).exists()]:
            raise UserError(f"{workdir} holds {format_items(unrelated)} from something else. Choose another --workdir.")
        return
    stored = flatten_settings(read_stored_config(workdir))
    current = flatten_settings(config)
    changes = [
        f"{key} was {stored.get(key)!r} and is now {current.get(key)!r}"
        for key in sorted(stored.keys() | current.keys(), key=lambda key: (key != "method.name", key))
        if stored.get(key) != current.get(key)
    ]
    if changes:
        resume = f"Run `ec-jax resume {shlex.quote(str(workdir))}` to continue with its stored settings"
        remedy = f"{resume}, or choose another --workdir" if resumable else "Restore them, or choose another directory"
        raise UserError(f"{workdir} holds a run with another config: {format_items(changes, 5)}. {remedy}.")


def bind_workdir(workdir: Path, config: ConfigDict, data_digest: str) -> None:
    """Records `config` and `data_digest` in a new directory. In an existing one, checks that the digest matches."""
    path = workdir / "config.json"
    if not path.exists():
        write_json(path, {"data_digest": data_digest} | config.to_dict())
    elif read_json(path).get("data_digest") != data_digest:
        raise UserError(
            f"The data have changed since the run in {workdir} began: other images, labels or ids, or "
            "another custom model. Restore them to resume it, or choose another --workdir."
        )
