"""Every interface at a typical size and at ten times that size: first and second call, and peak memory.

Every measurement has a new process and empty caches. Peak memory includes the input. Commands are timed as whole
processes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax

from benchmarks.cases import CASES, ProcessStatus
from benchmarks.timing import describe_hardware, print_header, print_row, time_interleaved

_PREAMBLE = "from ec_jax import runtime; runtime.configure(); from benchmarks.interfaces import measure_case"


def measure_case(name: str, size: int, directory: str, repeats: int) -> None:
    """Prints the cold seconds, the warm seconds and the peak megabytes as JSON. It needs a new process."""
    function = CASES[name].prepare(size, Path(directory))
    peak_megabytes = []

    def run_and_record_memory() -> object:
        result = jax.block_until_ready(function())
        status = result if isinstance(result, ProcessStatus) else Path("/proc/self/status").read_text()
        peak_megabytes.append(int(status.partition("VmHWM:")[2].split()[0]) / 1e3)
        return result

    timing = time_interleaved({name: run_and_record_memory}, repeats)[name]
    print(json.dumps([timing.cold, timing.median, max(peak_megabytes)]))


def _measure_in_subprocess(name: str, size: int, repeats: int) -> list[str]:
    with tempfile.TemporaryDirectory() as directory:
        program = f"{_PREAMBLE}; measure_case{(name, size, directory, repeats)}"
        caches = {"EC_JAX_CACHE": f"{directory}/cache", "JAX_COMPILATION_CACHE_DIR": f"{directory}/cache/compiled"}
        output = subprocess.check_output([sys.executable, "-c", program], env=os.environ | caches)
    cold, warm, peak_megabytes = json.loads(output.splitlines()[-1])
    return [f"{cold:.1f}", f"{warm:.2f}", f"{peak_megabytes:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Cases: {', '.join(CASES)}.")
    parser.add_argument("cases", nargs="*", help="substrings of the case names to run; default: all")
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    print_header("Case", "Typical size", "First, s", "Again, s", "MB", "At 10x: first, s", "Again, s", "MB")
    for name, case in CASES.items():
        if args.cases and not any(substring in name for substring in args.cases):
            continue
        cells = _measure_in_subprocess(name, case.size, args.repeats)
        if case.size:
            large_cells = _measure_in_subprocess(name, 10 * case.size, args.repeats)
            print_row(name, f"{case.size:,} {case.unit}", *cells, *large_cells)
        else:
            print_row(name, "", *cells, "", "", "")
    print(describe_hardware())
