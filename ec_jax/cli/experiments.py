"""The subcommands `ec-jax compare` and `ec-jax study`."""

import argparse
from pathlib import Path

from ec_jax import config_files, runtime
from ec_jax.cli.arguments import Subparsers, add_command, parse_positive_int
from ec_jax.experiments.studies.run import FEW_SHOT_STUDY, TRAINING_STUDIES, run_studies
from ec_jax.runtime.errors import UserError, make_unknown_name_error

_EPILOG = "Override any setting as in --config.train.epochs=10. Rerun the same command to resume."


def _run_compare(args: argparse.Namespace) -> None:
    from ec_jax.experiments.comparison.published import TABLES
    from ec_jax.experiments.comparison.table import create_custom_table

    if args.list:
        print(*(f"{name:15} {table.title} ({table.source})" for name, table in TABLES.items()), sep="\n")
        return
    if args.table is None:
        if not args.config:
            raise UserError("Specify a table from --list, or --config with --methods.")
        table = create_custom_table(args.config, args.methods, args.noise).select_cells((), args.columns)
    elif args.table not in TABLES:
        raise make_unknown_name_error("table", args.table, TABLES)
    elif args.noise:
        raise UserError(f"--noise {args.noise[0]} conflicts with {args.table}, which defines the noise. Use --columns.")
    else:
        table = TABLES[args.table].select_cells(args.methods, args.columns)
        if args.config:
            table = table.replace_config(args.config)
    runtime.configure()
    from ec_jax.experiments.comparison.grid import run_comparison

    stem = Path(args.out).expanduser() / (args.table or "comparison")
    print(run_comparison(table, stem, args.seeds, args.overrides, num_jobs=args.jobs, train=not args.no_run))
    print(f"Wrote {stem}.md, .csv and .png.")


def _run_study(args: argparse.Namespace) -> None:
    runtime.configure()
    if ":" in args.config:
        raise UserError(f"--config={args.config} names a method, but studies use cross-entropy. Remove the method.")
    config = config_files.load_config(f"{args.config}:cross_entropy", args.overrides)
    output_directory = Path(args.out).expanduser()
    for name in run_studies(args.names, config, output_directory):
        if name == FEW_SHOT_STUDY:
            print((output_directory / f"{name}.md").read_text(encoding="utf-8"))
        print(f"Wrote {output_directory / name}.png{', .md' if name == FEW_SHOT_STUDY else ''} and .json.")


def add_commands(commands: Subparsers) -> None:
    description = "run a grid of methods, noise settings and seeds, or a published table"
    compare = add_command(commands, "compare", _run_compare, description, overrides=True)
    compare.add_argument("table", nargs="?", help="a published table, such as table2")
    compare.add_argument("--list", action="store_true", help="list the published tables")
    compare.add_argument("--config", metavar="FILE", help="the config to run; with a table, replaces its configs")
    compare.add_argument("--methods", nargs="+", default=[], metavar="METHOD", help="default: all")
    compare.add_argument("--noise", nargs="+", default=[], metavar="KIND:RATE", help="default: the config's")
    compare.add_argument("--columns", nargs="+", default=[], type=int, metavar="N", help="from 1; default: all")
    compare.add_argument("--seeds", nargs="+", default=[0, 1, 2], type=int, metavar="SEED", help="default: 0 1 2")
    compare.add_argument("--jobs", default=1, type=parse_positive_int, help="parallel runs, on separate CPU cores")
    compare.add_argument("--no-run", action="store_true", help="only tabulate the finished runs")
    compare.add_argument("--out", default="runs/compare", help="default: %(default)s")

    study = add_command(commands, "study", _run_study, "reproduce the papers' analyses", overrides=True)
    choices = f"{', '.join(TRAINING_STUDIES)} or, with a few-shot config, {FEW_SHOT_STUDY}"
    study.add_argument("names", nargs="*", metavar="STUDY", help=f"any of {choices}; default: all")
    description = "a config that adds noise, such as fashion_mnist_cpu; or fewshot"
    study.add_argument("--config", required=True, metavar="FILE", help=description)
    study.add_argument("--out", default="runs/study", help="default: %(default)s")
    compare.epilog = study.epilog = _EPILOG
