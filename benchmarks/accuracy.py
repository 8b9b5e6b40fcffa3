"""Test accuracy and wall time of complete command-line runs, with the configs interleaved.

Each time is that of the whole process. Other arguments, such as --config.noise.rate=0.2, are passed to every run.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.timing import describe_hardware, print_header, print_row
from ec_jax.runtime.files import read_json

_COLUMNS = {
    "test_accuracy": "Test accuracy, %",
    "train_noise_rate": "Noise rate, %",
    "assumed_noise_rate": "Assumed noise rate, %",
    "kept_noise_rate": "Noise rate among kept, %",
}
"""The column header for each key of `summary.json`."""


def _run_training(arguments: list[str], *, cold: bool) -> dict[str, Any]:
    """Returns the run's `summary.json`, plus its wall time as `seconds`. If `cold`, it starts with empty caches."""
    with tempfile.TemporaryDirectory() as directory:
        environment = dict(os.environ)
        if cold:
            environment.update(JAX_COMPILATION_CACHE_DIR=f"{directory}/compiled", MPLCONFIGDIR=f"{directory}/fonts")
        command = [sys.executable, "-m", "ec_jax.main", f"--workdir={directory}/run", *arguments]
        start_time = time.perf_counter()
        process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start_time
        if process.returncode:
            sys.exit(process.stderr)
        return read_json(Path(directory, "run/summary.json")) | {"seconds": seconds}


def _format_percentages(fractions: list[float]) -> str:
    """Returns `mean ± standard deviation (values)` in percent, or an empty string if there are no `fractions`."""
    if not fractions:
        return ""
    percentages = [100 * fraction for fraction in fractions]
    deviation = f" ± {statistics.stdev(percentages):.1f}" if len(percentages) > 1 else ""
    values = ", ".join(f"{percentage:.1f}" for percentage in percentages)
    return f"{statistics.mean(percentages):.1f}{deviation} ({values})"


def _print_table(summaries_by_config: dict[str, list[dict[str, Any]]]) -> None:
    print_header("Config", *_COLUMNS.values(), "Seconds")
    for config, summaries in summaries_by_config.items():
        columns = [[summary[key] for summary in summaries if summary[key] is not None] for key in _COLUMNS]
        seconds = ", ".join(f"{summary['seconds']:.0f}" for summary in summaries)
        print_row(config, *map(_format_percentages, columns), seconds)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("configs", nargs="+", metavar="CONFIG[:METHOD]")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--cold", action="store_true", help="start every run with empty caches")
    args, overrides = parser.parse_known_args(argv)

    summaries_by_config: dict[str, list[dict[str, Any]]] = {config: [] for config in args.configs}
    for seed in args.seeds:
        for config, summaries in summaries_by_config.items():
            arguments = [f"--config={config}", *overrides, f"--config.seed={seed}"]
            summaries.append(_run_training(arguments, cold=args.cold))
    _print_table(summaries_by_config)
    print(f"\n{describe_hardware()}")
