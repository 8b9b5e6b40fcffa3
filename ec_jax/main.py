"""Trains an image classifier despite wrong labels, and reports which labels it distrusts."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ec_jax import config_files, methods, runtime
from ec_jax.runtime import console


def _create_parser() -> argparse.ArgumentParser:
    configs = ", ".join(config_files.list_shipped_configs())
    parser = argparse.ArgumentParser(
        prog="python -m ec_jax.main",
        usage="%(prog)s --config=FILE[:METHOD] [--workdir=DIR] [--config.KEY=VALUE ...]",
        description=__doc__,
        epilog=f"Configs: {configs}. Methods: {', '.join(methods.list_methods())}. "
        "Override any setting as in --config.noise.rate=0.2. The same command again resumes the run.",
        allow_abbrev=False,
    )
    parser.add_argument("--config", required=True, metavar="FILE[:METHOD]", help="such as configs/quickstart.py")
    parser.add_argument("--workdir", metavar="DIR", help="a directory or gs:// URL; default: a directory under runs/")
    add_cluster_options(parser)
    return parser


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several processes")
    group.add_argument("--distributed", action="store_true", help="join the other hosts of a TPU pod or a Slurm job")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="elsewhere: where process 0 listens")
    group.add_argument("--num-processes", type=int, metavar="N")
    group.add_argument("--process-id", type=int, metavar="I", help="from 0 to N - 1")


def connect_cluster(args: argparse.Namespace) -> None:
    """Connects to the other processes, if the options ask for it."""
    from ec_jax.runtime import hosts

    cluster = args.coordinator, args.num_processes, args.process_id
    if args.distributed or any(value is not None for value in cluster):
        hosts.connect_processes(*cluster)


def print_summary(summary: dict[str, Any], workdir: str) -> None:
    """Prints a finished run's figures, in process 0 only."""
    from ec_jax.runtime import hosts

    if hosts.is_main_process():
        print(*_format_summary(summary, workdir), sep="\n")


def _format_summary(summary: dict[str, Any], workdir: str) -> Iterator[str]:
    for record in summary.get("fewshot", ()):
        yield f"{record['shots']}-shot {record['classifier']}: {record['accuracy']:.2%} ± {record['interval']:.2%}"
    if "num_train" not in summary:  # Episodes on saved features.
        return
    yield f"Kept {summary['num_kept']:,} of {summary['num_train']:,} training examples."
    if summary["noise_rate_estimated"]:
        bounds = ", between {:.1%} and {:.1%}".format(*summary["noise_range"]) if summary.get("noise_range") else ""
        yield f"Estimated fraction of wrong labels: {summary['assumed_noise_rate']:.1%}{bounds}."
    if summary["kept_noise_rate"] is not None:
        yield f"Wrong labels: {summary['train_noise_rate']:.1%} before, {summary['kept_noise_rate']:.1%} after."
    for name, test in summary["tests"].items():
        top5 = f", top-5 {test['top5']:.2%}" if len(summary["classes"]) > 10 else ""
        split = "" if name == "test" else f" ({name})"
        yield f"Test accuracy{split}: {test['top1']:.2%}{top5}."
    yield from (f"Warning: {warning}" for warning in summary["warnings"])
    yield f"Report: {workdir.rstrip('/')}/report.html"


def run_training_command(argv: Sequence[str] | None) -> None:
    """Parses the arguments and runs the config."""
    args, overrides = _create_parser().parse_known_args(argv)
    runtime.configure()
    config = config_files.load_config(args.config, overrides)

    # Imported late, and in two steps, so that neither `--help` nor a mistake in the config waits for them.
    from ec_jax.training import build

    build.check_config(config)
    from ec_jax.config import compute_config_digest
    from ec_jax.training.run import run

    connect_cluster(args)
    config_name = Path(args.config.partition(":")[0]).stem
    workdir = args.workdir or f"runs/{config_name}-{config.method.name}-{compute_config_digest(config)}"
    print_summary(run(config, workdir), workdir)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    return console.run_command(lambda: run_training_command(argv))


if __name__ == "__main__":
    sys.exit(main())
