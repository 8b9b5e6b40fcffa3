"""Parses the command line and dispatches to a subcommand."""

import argparse
import sys
from collections.abc import Sequence

from ec_jax import main as training
from ec_jax.cli import auditing, experiments, runs
from ec_jax.runtime import console


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ec-jax", description="Find wrong labels and train well despite them.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in auditing, runs, experiments:
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    if argv[:1] == ["train"]:
        return training.main(argv[1:])
    parser = build_parser()
    # argparse parses an unknown option that contains a space as a positional. NUL never occurs in an argument.
    escaped = [word.replace(" ", "\0") if word.startswith("--config.") else word for word in argv]
    args, extras = parser.parse_known_args(escaped)
    args.overrides = [word.replace("\0", " ") for word in extras]
    for override in args.overrides:
        if not args.accepts_overrides or not override.startswith("--config."):
            parser.error(f"unrecognized arguments: {override}")
        if "=" not in override:
            parser.error(f"{override} has no value; write {override}=VALUE")
    return console.run_command(lambda: args.action(args))
