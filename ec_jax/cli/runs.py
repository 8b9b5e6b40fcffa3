"""The subcommands `ec-jax resume`, `predict`, `convert`, `report` and `export`."""

import argparse
import sys
from pathlib import Path

from ec_jax import main, runtime
from ec_jax.cli.arguments import Subparsers, add_command, parse_positive_int
from ec_jax.runtime.errors import UserError, format_items
from ec_jax.runtime.files import open_atomic


def _check_output_path(option: str, value: str, input_path: str) -> Path:
    path = Path(value).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise UserError(f"{option}={path} must name a file in an existing directory.")
    if path.exists() and path.resolve() == Path(input_path).expanduser().resolve():
        raise UserError(f"{option}={path} would write over the examples. Choose another file.")
    return path


def _run_predict(args: argparse.Namespace) -> None:
    runtime.configure()
    import numpy as np

    from ec_jax.inference.api import predict

    csv_path = _check_output_path("--out", args.out or "predictions.csv", args.examples)
    npy_path = args.embeddings and _check_output_path("--embeddings", args.embeddings, args.examples)
    predictions = predict(
        args.workdir, args.examples, top_k=args.top_k, probabilities=args.probabilities, embeddings=bool(npy_path)
    )
    predictions.to_csv(csv_path)
    if npy_path and predictions.embeddings is not None:
        with open_atomic(npy_path, binary=True) as file:
            np.save(file, predictions.embeddings)
    for warning in predictions.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    unreadable = [name for name, problem in zip(predictions.ids, predictions.problems, strict=True) if problem]
    if len(unreadable) == len(predictions.ids):
        raise UserError(f"None of the images can be read; {csv_path} has the errors: {format_items(unreadable)}.")
    if unreadable:
        print(f"Warning: these cannot be read; {csv_path} has the errors: {format_items(unreadable)}.", file=sys.stderr)
    print(f"Classified {len(predictions.ids) - len(unreadable):,} examples into {csv_path}.")


def _run_convert(args: argparse.Namespace) -> None:
    from ec_jax import config
    from ec_jax.data import convert, readers
    from ec_jax.data.images import workers

    if args.max_side is not None and args.max_side < 8:
        raise UserError(f"--max-side must be >= 8 pixels, got {args.max_side}.")
    name = args.name or ("imagenet2012" if args.layout == "imagenet" else "images")
    directory = convert.resolve_output_directory(args.out, name)
    data_config = config.base().data
    data_config.update(name=args.layout, path=args.source)
    with workers.keep_workers_alive():
        dataset = readers.read_dataset(data_config)
        convert.convert_dataset(dataset, directory, args.max_side or 0)
    for warning in dataset.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    for path, problem in dataset.unreadable:
        print(f"Skipped {path}: {problem}", file=sys.stderr)
    print(f"Wrote {directory}. Train on it with --config.data.name=tfds:{name} --config.data.path={args.out}")


def _run_resume(args: argparse.Namespace) -> None:
    runtime.configure()
    from ec_jax.training.run import resume

    main.connect_cluster(args)
    main.print_summary(resume(args.workdir, args.overrides), args.workdir)


def _run_report(args: argparse.Namespace) -> None:
    runtime.configure()
    from ec_jax.training.run import resume

    resume(args.workdir, args.overrides, rewrite=True)
    print(f"Wrote {args.workdir.rstrip('/')}/report.html.")


def _run_export(args: argparse.Namespace) -> None:
    runtime.configure()
    from ec_jax.exporters.api import export

    paths, notes = export(args.workdir, args.out, format=args.format, resize=args.resize)
    print(f"Wrote {', '.join(map(str, paths))}.", *notes, sep="\n")


def add_commands(commands: Subparsers) -> None:
    commands.add_parser("train", help="run a config; the same as python -m ec_jax.main")  # It has its own parser.
    resume = add_command(commands, "resume", _run_resume, "resume a run with its stored config", overrides=True)
    resume.add_argument("workdir", help="the run's directory or URL; if its data moved, add --config.data.path=PATH")
    main.add_cluster_options(resume)

    predict = add_command(
        commands, "predict", _run_predict, "classify new examples with a fitted model or a finished run"
    )
    predict.add_argument("workdir", help="the model's directory or URL, or its model.npz")
    predict.add_argument("examples", help="an image, a directory of images, a table, texts as .txt or features as .npy")
    predict.add_argument("--out", default="predictions.csv", help="default: %(default)s")
    predict.add_argument("--top-k", type=parse_positive_int, default=1, metavar="K", help="write the top K classes")
    predict.add_argument("--probabilities", action="store_true", help="add a probability column per class")
    predict.add_argument("--embeddings", metavar="FILE", help="save the features, in row order, as .npy")

    convert = add_command(commands, "convert", _run_convert, "pack image files into ArrayRecord shards for TFDS")
    convert.add_argument("source", help="the images, as for data.path")
    layouts = ("image_folder", "file_list", "imagenet")
    convert.add_argument("--layout", choices=layouts, default="image_folder", help="default: %(default)s")
    convert.add_argument("--out", required=True, help="the TFDS data directory to write to")
    convert.add_argument("--name", help="the data set's name; default: imagenet2012 for ImageNet, otherwise images")
    convert.add_argument("--max-side", type=int, metavar="PIXELS", help="downscale to this longest side, as JPEG")

    report = add_command(commands, "report", _run_report, "rewrite a finished run's report and tables", overrides=True)
    report.add_argument("workdir", help="the run's directory; if its data moved, add --config.data.path=PATH")

    export = add_command(commands, "export", _run_export, "write a trained model as ONNX or safetensors")
    export.add_argument("workdir", help="the run's directory or URL, or its model.npz")
    summary = (
        "onnx stores any model with its preprocessing; safetensors stores one ResNet for timm or one DINOv2 for "
        "Transformers; default: the suffix of --out"
    )
    export.add_argument("--format", choices=("onnx", "safetensors"), help=summary)
    export.add_argument("--out", required=True, metavar="FILE", help="the output file, or a directory for it")
    summary = "omit cropping and resizing from an ONNX graph, which then accepts only images of the model's input size"
    export.add_argument("--no-resize", dest="resize", action="store_false", help=summary)
