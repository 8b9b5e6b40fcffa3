"""Detection of duplicates, blank images and foreign images injected into real ones, against cleanlab's Datalab.

Both get the same DINOv2 features. Datalab's image checks, which are a separate package, are not run. With --rows, the
checks are timed instead, in an audit of that many rows generated from a file of features.
"""

import argparse
import io
import itertools
import resource
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks import feature_files
from benchmarks.timing import print_header, print_row
from benchmarks.workloads import encode_jpeg, read_packed_jpegs
from ec_jax.audit.loading import AuditInput, load_audit_dataset
from ec_jax.audit.problems import search
from ec_jax.audit.run import AuditOptions, audit_dataset
from ec_jax.features import feature_cache

_TRAIN_SIZE = 2000
_TEST_SIZE = 100
_INJECTED_COUNTS = {"exact": 30, "re-encoded": 60, "resized": 60, "blank": 25, "foreign": 30}
_DUPLICATE_KINDS = "exact", "re-encoded", "resized"
_NEAR_DUPLICATE_ROWS = 500


def _make_duplicate(content: bytes, kind: str, rng: np.random.Generator) -> bytes:
    if kind == "exact":
        return content
    image = Image.open(io.BytesIO(content))
    if kind == "resized":
        factor = rng.choice([0.75, 0.875, 1.5, 2, 4])
        return encode_jpeg(image.resize((round(factor * image.width), round(factor * image.height))))
    return encode_jpeg(image, int(rng.integers(40, 96)))


def _make_blank_image(index: int, rng: np.random.Generator) -> bytes:
    """Returns a black image if `index` < 15, and otherwise one colour with sensor noise."""
    pixels = rng.normal(rng.integers(0, 256, 3), 2, (32, 32, 3))
    if index < 15:
        pixels[:] = 0
    return encode_jpeg(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))


def write_dataset(root: Path, images_path: Path, foreign_path: Path, start: int) -> None:
    """Writes `train/` and `test/`. A file is named `KIND_ID.jpg`, and a duplicate has the ID of its original."""
    rng = np.random.default_rng(start)
    original_count = _TRAIN_SIZE - sum(_INJECTED_COUNTS.values())
    jpegs = read_packed_jpegs(images_path)[start : start + original_count + _TEST_SIZE]
    labels = np.load(images_path)["labels"][start:]
    originals = iter(rng.permutation(original_count).tolist())

    def write_image(split: str, kind: str, image_id: int, content: bytes, label: int) -> None:
        path = root / f"{split}/{label}/{kind}_{image_id}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    for index, content in enumerate(jpegs):
        write_image("train" if index < original_count else "test", "plain", index, content, labels[index])
    for kind in _DUPLICATE_KINDS:
        for index in itertools.islice(originals, _INJECTED_COUNTS[kind]):
            label = (labels[index] + 1) % 10 if kind == "exact" else labels[index]
            write_image("train", kind, index, _make_duplicate(jpegs[index], kind, rng), label)
    for kind, index in zip(["exact", *_DUPLICATE_KINDS] * 10, originals, strict=False):
        write_image("test", kind, index, _make_duplicate(jpegs[index], kind, rng), labels[index])
    for index in range(_INJECTED_COUNTS["blank"]):
        write_image("train", "blank", -100 - index, _make_blank_image(index, rng), index % 10)
    for index, content in enumerate(read_packed_jpegs(foreign_path)[start : start + _INJECTED_COUNTS["foreign"]]):
        write_image("train", "foreign", -2 - index, content, index % 10)


def _parse_file_name(path: str) -> list[str]:
    """Returns the kind and the ID of a file that `write_dataset` wrote."""
    return Path(path).stem.split("_")


def _count_detections(
    paths: np.ndarray, duplicate_groups: Iterable[Iterable[int]], is_outlier: np.ndarray, outlier_scores: np.ndarray
) -> dict[str, str]:
    kinds, image_ids = np.array([_parse_file_name(path) for path in paths]).T
    unique_pairs = {pair for group in duplicate_groups for pair in itertools.combinations(sorted(group), 2)}
    pairs = np.array(list(unique_pairs), int).reshape(-1, 2)
    is_blank = kinds == "blank"
    is_reported = is_outlier | np.isin(np.arange(len(paths)), pairs)
    pairs = pairs[~is_blank[pairs].all(1)]
    is_true_pair = image_ids[pairs[:, 0]] == image_ids[pairs[:, 1]]
    ranked_kinds = kinds[np.argsort(-outlier_scores, kind="stable")]
    return {
        **{f"{kind} copies": f"{np.sum(kinds[pairs[is_true_pair]] == kind)}" for kind in _DUPLICATE_KINDS},
        "false pairs": f"{np.sum(~is_true_pair)} of {len(pairs)}",
        "blank frames": f"{is_reported[is_blank].sum()}",
        **{f"foreign in the top {top}": f"{np.sum(ranked_kinds[:top] == 'foreign')}" for top in (30, 100)},
        "outliers: foreign, ordinary": f"{is_outlier[kinds == 'foreign'].sum()}, {is_outlier[kinds == 'plain'].sum()}",
    }


def _run_datalab(paths: np.ndarray, features: np.ndarray, labels: np.ndarray) -> dict[str, str]:
    from cleanlab import Datalab

    datalab = Datalab({"label": labels.tolist()}, label_name="label", verbosity=0)
    datalab.find_issues(features=features, issue_types={"near_duplicate": {}, "outlier": {}})
    duplicate_sets = datalab.get_issues("near_duplicate").near_duplicate_sets
    groups = ([index, other] for index, others in enumerate(duplicate_sets) for other in others)
    outliers = datalab.get_issues("outlier")
    return _count_detections(paths, groups, outliers.is_outlier_issue.to_numpy(), -outliers.outlier_score.to_numpy())


def _compare_with_datalab(root: Path) -> None:
    from ec_jax.features.image_embedding import embed_images

    audit_dataset(AuditInput(str(root)), root / "audit", AuditOptions())
    dataset = load_audit_dataset(AuditInput(str(root)))
    assert dataset.images is not None
    features = embed_images(dataset.images, AuditOptions().backbone)
    feature_cache.normalise_rows_in_place(features)
    examples = pd.read_csv(root / "audit/examples.csv", index_col="id").loc[dataset.ids]
    groups = examples.groupby(examples.duplicate_of.fillna(examples.index.to_series())).indices.values()
    counts = _count_detections(dataset.ids, groups, examples.outlier.to_numpy(), examples.outlier_score.to_numpy())
    datalab_counts = _run_datalab(dataset.ids, features, dataset.labels)
    print(f"Injected: {_INJECTED_COUNTS}")
    print_header("", "ec_jax", "Datalab")
    for name, count in counts.items():
        print_row(name, count, datalab_counts[name])
    leaks = examples.also_in.dropna()
    true_count = sum(_parse_file_name(train)[1] == _parse_file_name(test)[1] for train, test in leaks.items())
    print(f"Of 40 copies in test/, {true_count} were detected, with {len(leaks) - true_count} false positives.")


def _write_scaled_features(root: Path, path: Path, size: int) -> None:
    """Writes `size` rows to `x.npy`, and labels with 10% noise to `y.npy`.

    Rows beyond those of `path` are means of three rows of one class. The last 500 are noisy copies of the first 500.
    """
    originals, label_sets = feature_files.read_features(path)
    labels = label_sets["true"]
    count, width = originals.shape
    rng = np.random.default_rng(0)
    order = np.argsort(labels)
    class_sizes = np.bincount(labels)
    class_starts = class_sizes.cumsum() - class_sizes
    features = np.lib.format.open_memmap(root / "x.npy", "w+", np.float32, (size, width))
    for start in range(0, size, count):
        same_class = order[class_starts[labels] + rng.integers(class_sizes[labels], size=(3, count))]
        block = originals[same_class].mean(0) if start else originals
        features[start : start + count] = block[: size - start]
    noise = rng.normal(0, 0.1 / np.sqrt(width), (_NEAR_DUPLICATE_ROWS, width))
    features[-_NEAR_DUPLICATE_ROWS:] = features[:_NEAR_DUPLICATE_ROWS] + noise
    true_labels = np.resize(labels, size)
    np.save(root / "y.npy", np.where(rng.random(size) < 0.1, rng.permutation(true_labels), true_labels))


def _time_checks(root: Path) -> None:
    check_seconds = []
    find_data_problems = search.find_data_problems

    def time_search(*arguments: Any) -> search.DataProblems:
        start_time = time.perf_counter()
        problems = find_data_problems(*arguments)
        check_seconds.append(time.perf_counter() - start_time)
        return problems

    start_time = time.perf_counter()
    with mock.patch.object(search, "find_data_problems", time_search):
        audit_dataset(AuditInput(f"{root}/x.npy", f"{root}/y.npy"), root / "audit", AuditOptions())
    seconds = time.perf_counter() - start_time
    peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    duplicate_of = pd.read_csv(root / "audit/examples.csv", index_col="id").duplicate_of.sort_index().to_numpy()
    others, injected = np.split(duplicate_of, [-_NEAR_DUPLICATE_ROWS])
    print(
        f"{len(duplicate_of):,} rows: {seconds:.1f} s, of which the checks took {check_seconds[0]:.1f} s. "
        f"Peak memory: {peak_gib:.2f} GiB.\nDetected {np.sum(injected == np.arange(len(injected)))} of "
        f"{len(injected)} near duplicates, and {np.sum(others >= 0)} others."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a *_jpeg.npz file from `prepare`; with --rows, a *_features.npz file")
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--foreign", type=Path, help="the *_jpeg.npz file of another data set")
    mode.add_argument("--rows", type=int, help="time an audit of this many rows")
    parser.add_argument("--start", type=int, default=10_000, help="the first image's index; defaults were tuned at 0")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        if args.foreign:
            write_dataset(root, args.data, args.foreign, args.start)
            _compare_with_datalab(root)
        else:
            _write_scaled_features(root, args.data, args.rows)
            _time_checks(root)
