"""The command-line options and printed output of `ec-jax audit`, `verify`, `clean` and `fit`."""

import argparse
import functools
import sys
from pathlib import Path
from typing import Any

from ec_jax import config_files, runtime
from ec_jax.cli.arguments import Subparsers, add_command, parse_positive_int
from ec_jax.features.defaults import DEFAULT_BACKBONE
from ec_jax.runtime.errors import UserError, format_items

_AUTO_BACKBONE = "dinov2-small, or dinov2-base to fine-tune on an accelerator"


def _format_names(names: list[str]) -> str:
    return format_items([repr(name) for name in names], 60)


def _print_columns(label: list[str], id: str | None, used: list[str], left_out: dict[str, str]) -> None:
    print("Label column:" if len(label) == 1 else "Label columns, one for each class:", _format_names(label))
    if id:
        print(f"Id column: {id!r}")
    if used:
        print(f"Columns used: {_format_names(used)}")
    print("Columns left out:" if left_out else "Columns left out: none")
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name in left_out if left_out[name] == reason]
        print(f"  {_format_names(names)}{': each' if len(names) > 1 else ''} {reason}")


def _print_problems(summary: dict[str, Any]) -> None:
    if count := summary["num_duplicates"]:
        detail = f" Groups of them with conflicting labels: {summary['num_conflicts']:,}."
        print(f"Duplicates: {count:,}.{detail if summary['num_conflicts'] else ''}")
    if count := summary["num_in_other_splits"]:
        print(f"Examples that are also in another split: {count:,}.")
    if count := summary["num_outliers"]:
        detail = f" Blank images among them: {summary['num_blank']:,}."
        print(f"Outliers: {count:,}.{detail if summary['num_blank'] else ''}")
    counts = [summary["review"][f"num_{name}"] for name in ("kept", "changed", "removed", "wrong")]
    if any(counts):
        print("Your review is used: {:,} kept, {:,} changed, {:,} removed, {:,} answered wrong.".format(*counts))


def _print_audit(summary: dict[str, Any], output_directory: str) -> None:
    for warning in summary["warnings"]:
        print(f"Warning: {warning}", file=sys.stderr)
    if summary["columns"]:
        _print_columns(**summary["columns"])
    num_labels = summary["num_examples"] - summary["num_unlabelled"]
    noise_rate = summary["noise_statement"]
    print(f"Flagged {summary['num_flagged']:,} of {num_labels:,} labels. The fraction that is wrong is {noise_rate}.")
    for pair in summary["confusions"][:3]:
        print(f"  {pair['size']:,} labelled {pair['given']!r} look like {pair['suggested']!r}")
    if count := summary["num_unlabelled"]:
        print(f"Unlabelled rows: {count:,}. They are not judged; examples.csv suggests their labels.")
    if summary["informative"]:
        print("Judged by:", ", ".join(f"{name} {weight:.0%}" for name, weight in summary["evidence"].items() if weight))
    _print_problems(summary)
    print(f"Report: {Path(output_directory).expanduser() / 'report.html'}")


def _run_audit(args: argparse.Namespace) -> None:
    runtime.configure()
    from ec_jax.audit.api import OPTION_NAMES, run_audit

    _print_audit(run_audit(args.source, args.out, **{name: getattr(args, name) for name in OPTION_NAMES}), args.out)


def _run_fit(args: argparse.Namespace) -> None:
    runtime.configure()
    from ec_jax.audit.api import OPTION_NAMES, describe_model
    from ec_jax.fitting.api import fit

    finetune: Any = False
    if args.finetune is not None:
        from ec_jax.training import build

        finetune = config_files.load_config(f"finetune:{args.finetune}", args.overrides)
        build.check_config(finetune)
    elif args.overrides:
        raise UserError(f"{args.overrides[0]} applies only to fine-tuning. Add --finetune.")
    options = {name: getattr(args, name) for name in OPTION_NAMES if getattr(args, name) != _AUTO_BACKBONE}
    summary = fit(args.source, args.out, finetune=finetune, **options)
    _print_audit(summary, args.out)
    print(describe_model(summary["model"]))
    print(f"To use it: ec-jax predict {args.out} NEW_EXAMPLES")


def _run_verify(args: argparse.Namespace) -> None:
    from ec_jax.audit.verification import verify_audit

    answers_path = Path(args.answers).expanduser() if args.answers else None
    result = verify_audit(Path(args.directory).expanduser(), answers_path, args.confidence)
    print("Wrong: {num_wrong:,} of the {num_answered:,} labels checked ({observed_rate:.1%}).".format(**result))
    if num_skipped := result["sample_size"] - result["num_answered"]:
        print(f"The {num_skipped:,} that are unsure or unanswered count as wrong. Answer them for a tighter bound.")
    bound = "{max_wrong:,} of the {num_kept:,} unflagged labels are wrong ({max_rate:.2%})".format(**result)
    print(f"With {100 * args.confidence:g}% confidence, at most {bound}.")


def _run_clean(args: argparse.Namespace) -> None:
    from ec_jax.audit.review.cleaning import write_cleaned_labels

    output_path = Path(args.out).expanduser()
    review_paths = [Path(path).expanduser() for path in args.reviews]
    options = {args.suspects, *args.drop, *(["fill"] if args.fill else [])}
    counts = write_cleaned_labels(Path(args.directory).expanduser(), review_paths, output_path, options)
    if counts["unmatched"]:
        print(f"Warning: {counts['unmatched']:,} decisions match no example of this audit.", file=sys.stderr)
    written = {name: counts[name] for name in ("kept", "changed", "suggested", "unreviewed")}
    parts = ", ".join(f"{count:,} {name}" for name, count in written.items() if count or name != "suggested")
    print(f"Wrote {sum(written.values()):,} rows to {output_path}: {parts}.")
    dropped = f", {counts['dropped']:,} by the options" if counts["dropped"] else ""
    print(f"Left out: {counts['removed']:,} that you removed{dropped}.")
    if counts["uncorrected"]:
        print(f"Labels that you answered wrong and did not replace: {counts['uncorrected']:,}. They stay, as suspects.")
    if not (counts["kept"] or counts["changed"] or counts["removed"] or review_paths):
        print("No review was found. Save yours from report.html, and pass that file after the directory.")


def _add_option(parser: Any, name: str, metavar: str | None, description: str, **settings: Any) -> None:
    """Adds an argument to a parser or argument group, and appends its default, if any, to the help."""
    if settings.get("default"):
        description += "; default: %(default)s"
    parser.add_argument(name, metavar=metavar, help=description, **settings)


def _add_audit_options(parser: argparse.ArgumentParser, default_out: str) -> None:
    add = functools.partial(_add_option, parser)
    add("source", None, "an image directory, a table (CSV, .xlsx, JSON lines, Parquet), .npy features, or a TFDS name")
    add("--out", None, "the output directory", default=default_out)
    add("--sample", "N", "unflagged rows to draw for `verify`", type=parse_positive_int, default=200)
    add("--q", None, "also mark the rows that Knockoffs-SPR selects as clean at this false-selection rate", type=float)
    add("--seed", None, "seeds the folds and the sample; default: 0", type=int, default=0)
    add("--review", "FILE", "reviews to apply, besides those in the --out directory", nargs="+", default=[])

    add = functools.partial(_add_option, parser.add_argument_group("tables and arrays"))
    add("--labels", "FILE", "the labels of .npy features: a .npy file, a table, or one on each line")
    add("--label-column", "NAME", "the column of labels; default: label, class, category or target")
    add("--id-column", "NAME", "the column of ids; default: id, else image paths or row numbers")
    add("--image-column", "NAME", "the column of image paths; default: detected")
    add("--ignore-columns", "NAME", "columns that are not features", nargs="+", default=[])
    add("--keep-columns", "NAME", "columns to use although they seem to hold labels", nargs="+", default=[])
    add("--text-model", "NAME", "a BERT sentence model, as a Hugging Face name or directory; default: all-MiniLM-L6-v2")

    add = functools.partial(_add_option, parser.add_argument_group("images"))
    add("--images", "DIR", "the directory of a table's images; default: found near the table")
    add("--backbone", None, "a DINOv2 model, as a Hugging Face name or directory", default=DEFAULT_BACKBONE)
    description = "the side length in pixels at which to embed; default: 224, or 98 for small images"
    add("--image-size", "N", description, type=parse_positive_int, default=0)
    add("--split", None, "the split or subdirectory to audit; default: train")
    add("--data-dir", "DIR", "the directory of the TFDS data sets", default="")


def add_commands(commands: Subparsers) -> None:
    audit = add_command(commands, "audit", _run_audit, "find wrong labels in your images, tables or texts")
    _add_audit_options(audit, "audit")

    verify = add_command(commands, "verify", _run_verify, "bound the number of wrong labels that an audit missed")
    add = functools.partial(_add_option, verify)
    add("directory", None, "the audit's output directory")
    add("answers", None, "the answers or the review saved from the report; default: those in the directory", nargs="?")
    add("--confidence", None, "the confidence level", type=float, default=0.95)

    clean = add_command(commands, "clean", _run_clean, "write the labels of an audit with a review's corrections")
    add = functools.partial(_add_option, clean)
    add("directory", None, "the audit's output directory")
    add("reviews", "REVIEW", "reviews to apply, besides those in the directory", nargs="*")
    add("--out", None, "a .csv or .xlsx file", default="cleaned_labels.csv")
    add("--suspects", None, "what to do with unreviewed suspects", choices=("keep", "drop", "suggest"), default="keep")
    clean.add_argument("--fill", action="store_true", help="give unlabelled rows their suggested labels")
    description = "other unreviewed rows to leave out; leaks are those that are also in another split"
    add("--drop", None, description, nargs="+", default=[], choices=("duplicates", "leaks", "blanks", "outliers"))

    fit = add_command(commands, "fit", _run_fit, "audit the labels, and fit a noise-robust model", overrides=True)
    _add_audit_options(fit, "model")
    description = "train the image backbone too, by default with relabel; --config.KEY=VALUE overrides a setting"
    fit.add_argument("--finetune", nargs="?", const="relabel", metavar="METHOD", help=description)
    fit.set_defaults(backbone=_AUTO_BACKBONE)
