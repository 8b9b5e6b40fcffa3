"""Timing, the hardware description and Markdown table output, for all benchmarks."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import jax


class Timing(NamedTuple):
    """The seconds of a function's first call (`cold`) and of its later calls (`warm`)."""

    cold: float
    warm: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.warm)

    def __str__(self) -> str:
        return f"{self.median:.3f} s warm ({min(self.warm):.3f} to {max(self.warm):.3f}), {self.cold:.2f} s first"


def time_interleaved(functions: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, Timing]:
    """Times `1 + repeats` calls of every function in round-robin order, so that background load affects all equally."""
    seconds: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(1 + repeats):
        for name, function in functions.items():
            start_time = time.perf_counter()
            jax.block_until_ready(function())
            seconds[name].append(time.perf_counter() - start_time)
    return {name: Timing(cold, warm) for name, (cold, *warm) in seconds.items()}


def describe_hardware() -> str:
    """Returns the CPU model, the core count, the jax devices and the jax version."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.partition(": ")[2] for line in lines if "model name" in line), platform.machine())
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{core_count} cores of {cpu}; {jax.device_count()} x {jax.devices()[0].device_kind}; jax {jax.__version__}"


def print_row(*cells: str | float) -> None:
    """Prints a row of a Markdown table. A numeric cell is a fraction, and is printed in percent."""
    texts = (cell if isinstance(cell, str) else f"{100 * cell:.1f}" for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*names: str) -> None:
    """Prints the header of a Markdown table."""
    print()
    print_row(*names)
    print("|---" * len(names) + "|")
