"""Accuracy and speed on an accelerator, from local files, as a Markdown table with baselines and published figures.

Each section runs in a subprocess with an empty compilation cache, and saves each measurement to --out immediately.
Complete sections are not run again, so repeating the command resumes it. The table covers everything in --out.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import jax

from benchmarks import workloads
from benchmarks.gpu_sections.registry import SECTIONS
from benchmarks.gpu_sections.results import SectionResult, print_table, read_result, write_result
from benchmarks.gpu_sections.section import MissingRequirementError
from benchmarks.timing import describe_hardware
from ec_jax import runtime
from ec_jax.features.defaults import DEFAULT_BACKBONE


def _build_parser() -> argparse.ArgumentParser:
    epilog = "\n".join(f"{name:24} {section.title}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog, formatter_class=argparse.RawTextHelpFormatter)
    add_option = parser.add_argument
    add_option("--section", nargs="+", action="extend", choices=SECTIONS, metavar="NAME", help="default: all, as below")
    add_option("--out", type=Path, default=Path("runs/gpu"), metavar="DIR", help="default: %(default)s")
    add_option(
        "--cifar10",
        type=Path,
        metavar="PATH",
        help="a directory with the original files and CIFAR-10_human.pt;\n"
        "an .npz file with images, labels (CIFAR-10N worst), true_labels, test_images and test_labels;\n"
        f"or {workloads.PACKED_CIFAR10}, whose JPEGs are lossy",
    )
    add_option("--cifar100", type=Path, metavar="PATH", help="the original files, or the output of `prepare cifar100`")
    add_option("--backbone", default=DEFAULT_BACKBONE, help="the directory or name of a DINOv2; default: %(default)s")
    add_option("--seconds", type=float, default=470, help="the timeout of the whole command; default: %(default)s")
    add_option("--force", action="store_true", help="run complete sections again")
    add_option("--tiny", action="store_true", help="test this script on generated data and small networks")
    add_option("--no-torch", action="store_true", help="omit everything that needs PyTorch")
    # For the subprocesses: the section to measure, and the `time.time()` at which the subprocess is killed.
    add_option("--worker", choices=SECTIONS, help=argparse.SUPPRESS)
    add_option("--deadline", type=float, default=time.time() + 3600, help=argparse.SUPPRESS)
    return parser


def _measure_section(name: str, args: argparse.Namespace) -> None:
    result = SectionResult(args.tiny, hardware=describe_hardware())
    try:
        for measurement in SECTIONS[name].measure(args):
            print(f"  {' | '.join(filter(None, measurement))}", flush=True)
            result.measurements.append(measurement)
            write_result(args.out, name, result)
        result.status = "complete"
    except MissingRequirementError as error:
        result.status = str(error)
    except subprocess.TimeoutExpired:
        result.status = "timed out"
    write_result(args.out, name, result)


def _run_worker(name: str, argv: Sequence[str], deadline: float) -> None:
    command = [sys.executable, "-m", "benchmarks", "gpu", *argv, f"--deadline={deadline}", f"--worker={name}"]
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache_directory}
        subprocess.run(command, env=environment, timeout=deadline - time.time(), check=True)


def _run_section(name: str, args: argparse.Namespace, argv: Sequence[str], deadline: float) -> None:
    """Measures the section `name` in a subprocess, and records a failure or timeout in its result file."""
    print(f"\n{name}: {SECTIONS[name].title}", flush=True)
    if args.force:  # Otherwise an incomplete result is kept until the subprocess saves a measurement.
        write_result(args.out, name, SectionResult(args.tiny))
    try:
        _run_worker(name, argv, deadline)
    except subprocess.SubprocessError as error:
        result = read_result(args.out, name, tiny=args.tiny)
        result.status = "timed out" if isinstance(error, subprocess.TimeoutExpired) else "failed"
        write_result(args.out, name, result)


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    args = _build_parser().parse_args(argv)
    deadline = time.time() + args.seconds
    args.out.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Subprocesses and PyTorch use the same GPU.
    runtime.configure()
    if not args.tiny and jax.default_backend() == "cpu":
        sys.exit("jax finds no accelerator. Install '.[cuda]', or test the script with --tiny.")
    if not args.no_torch and not find_spec("torch"):
        sys.exit("The baselines need PyTorch. Install '.[benchmarks]', or pass --no-torch.")
    if args.worker:
        _measure_section(args.worker, args)
        return

    names = args.section or list(SECTIONS)
    for name in names:
        is_complete = read_result(args.out, name, tiny=args.tiny).status == "complete"
        if (args.force or not is_complete) and time.time() < deadline:
            _run_section(name, args, argv, deadline)
    results = {name: read_result(args.out, name, tiny=args.tiny) for name in SECTIONS}
    print_table(SECTIONS, results)
    # A section that lacks a requirement is skipped, which is not an error.
    statuses = {name: results[name].status for name in names}
    retries = [
        f"{name} ({status})" for name, status in statuses.items() if status in ("pending", "failed", "timed out")
    ]
    if retries:
        sys.exit(f"\nUnmeasured: {', '.join(retries)}. Run the same command to measure them.")
