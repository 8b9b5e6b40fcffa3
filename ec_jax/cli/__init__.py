"""The `ec-jax` command. A subcommand imports its dependencies only when it runs, so that `--help` is fast."""

from ec_jax.cli.entry_point import build_parser, main

__all__ = ["build_parser", "main"]
