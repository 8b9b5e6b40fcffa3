"""Runs a grid of methods, settings and seeds. Each entry is an ordinary training run, so the grid is resumable."""

import concurrent.futures
import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from multiprocessing.queues import SimpleQueue
from pathlib import Path

from ml_collections import ConfigDict

from ec_jax import config_files, runtime
from ec_jax.config import compute_config_digest
from ec_jax.experiments.comparison.table import Cell, ComparisonTable, PublishedSelection
from ec_jax.runtime.errors import UserError, format_items
from ec_jax.training import build


def create_cells(table: ComparisonTable, directory: Path, seeds: Sequence[int], overrides: Sequence[str]) -> list[Cell]:
    """Returns the cells in column-major order. Every config is validated, so errors precede the first run."""
    if seed_overrides := [flag for flag in overrides if flag.startswith("--config.seed=")]:
        raise UserError(f"{seed_overrides[0]} is not supported in a comparison. Use --seeds.")
    method_keys = {flag.partition("=")[0] for flag in overrides if flag.startswith("--config.method.")}
    unused_keys = set(method_keys)
    cells = []
    for index, column in enumerate(table.columns):
        for row in table.rows:
            base_config = config_files.load_config(f"{column.config}:{table.reference_method or row.method}")
            if table.reference_method:
                base_config.method = config_files.load_config(f"{column.config}:{row.method}").method
            # An override under `method` applies only to the methods that define its key.
            undefined_keys = method_keys - {f"--config.{key}" for key in config_files.list_config_keys(base_config)}
            unused_keys &= undefined_keys
            applicable = [flag for flag in overrides if flag.partition("=")[0] not in undefined_keys]
            runs = {}
            for seed in seeds:
                config = config_files.apply_overrides(base_config, applicable)
                config.update_from_flattened_dict({**column.overrides, **row.overrides, "seed": seed})
                build.check_config(config)
                runs[directory / "runs" / f"{row.method}-{compute_config_digest(config)}"] = config
            accuracy = row.published[index] if row.published else None
            selection = row.selections[index] if row.selections else PublishedSelection()
            cells.append(Cell(row, column, accuracy, selection, runs))
    if unused_keys:
        raise UserError(f"None of these methods has the setting {min(unused_keys)}.")
    return cells


def _execute_run(config: ConfigDict, workdir: Path, quiet: bool) -> str:
    """Returns the error message, or an empty string on success."""
    from ec_jax.training.run import run

    try:
        run(config, workdir, quiet=quiet)
    except UserError as error:
        return str(error)
    return ""


def _initialize_worker(core_queue: "SimpleQueue[list[int]]") -> None:
    if cores := core_queue.get():
        os.sched_setaffinity(0, cores)
    runtime.configure()


def _execute_runs(runs: dict[Path, ConfigDict], num_jobs: int) -> Iterator[tuple[Path, str]]:
    """Yields each run's work directory and error message, in order of completion."""
    if num_jobs == 1:
        yield from ((workdir, _execute_run(config, workdir, quiet=False)) for workdir, config in runs.items())
        return
    context = multiprocessing.get_context("spawn")
    core_queue = context.SimpleQueue()
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    for index in range(num_jobs):
        core_queue.put(cores[index::num_jobs])
    pool = concurrent.futures.ProcessPoolExecutor(num_jobs, context, _initialize_worker, (core_queue,))
    try:
        futures = {pool.submit(_execute_run, config, workdir, quiet=True): workdir for workdir, config in runs.items()}
        yield from ((futures[future], future.result()) for future in concurrent.futures.as_completed(futures))
    finally:
        pool.shutdown(cancel_futures=True)


def run_comparison(
    table: ComparisonTable, stem: Path, seeds: Sequence[int], overrides: Sequence[str], *, num_jobs: int, train: bool
) -> str:
    """Executes the unfinished runs if `train`, writes `stem` as .md, .csv and .png, and returns the Markdown."""
    cells = create_cells(table, stem.parent, list(dict.fromkeys(seeds)), overrides)
    from ec_jax.experiments.comparison import output  # Imports Matplotlib, which would delay config errors.

    runs = [run for cell in cells for run in cell.runs.items()]
    runs.sort(key=lambda run: seeds.index(run[1].seed))  # Seed by seed, so that every cell has a result early.
    pending = {workdir: config for workdir, config in runs if train and not output.is_finished(workdir)}
    failures = {}
    for number, (workdir, error) in enumerate(_execute_runs(pending, num_jobs), 1):
        status = f"failed. {error}" if error else "is done."
        print(f"{number} of {len(pending)}: {workdir.name} {status}", file=sys.stderr)
        if error:
            failures[workdir.name] = error
        output.write_results(table, cells, stem)
    markdown = output.write_results(table, cells, stem)
    if failures:
        first_error = next(iter(failures.values()))
        raise UserError(f"{format_items(list(failures), 3)} failed; {stem}.md has the other results. {first_error}")
    return markdown
