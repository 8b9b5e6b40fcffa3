"""Argument types and parser construction that the subcommands have in common."""

import argparse
from collections.abc import Callable

Subparsers = argparse._SubParsersAction


def parse_positive_int(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"must be an integer >= 1, got {text!r}")
    return int(text)


def add_command(
    commands: Subparsers, name: str, action: Callable[[argparse.Namespace], None], summary: str, overrides: bool = False
) -> argparse.ArgumentParser:
    """Adds the subcommand `name`, which runs `action`. With `overrides`, it also accepts `--config.KEY=VALUE`."""
    parser = commands.add_parser(name, help=summary, allow_abbrev=not overrides)
    parser.set_defaults(action=action, accepts_overrides=overrides)
    return parser
