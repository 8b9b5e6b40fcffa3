"""Reads every image once before training, on all hosts' workers, so that a corrupt file cannot stop a run later."""

import functools

import jax
import numpy as np

from ec_jax.data.images.metadata import ImageMetadata, inspect_images
from ec_jax.data.images.sources import ImageSource
from ec_jax.data.images.workers import acquire_pool
from ec_jax.runtime import hosts, sigterm
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.progress import create_progress_bar


def scan_images(source: ImageSource, workers: int) -> ImageMetadata:
    """Returns the metadata of a non-empty `source`. Every process gets the same result."""
    if len(set(counts := hosts.gather_objects(len(source)))) > 1:
        raise UserError(f"The hosts count {counts} images around {source.describe_item(0)}. Give each the same copy.")
    # Each block is one task and one cache file, so its size must not depend on the number of workers.
    size = 32 if len(source) < 4096 else 256
    blocks = [range(len(source))[start : start + size] for start in range(0, len(source), size)]
    local_blocks = blocks[jax.process_index() :: jax.process_count()]
    by_start = {}
    is_main = hosts.is_main_process()
    bar = create_progress_bar("Checking images", local_blocks, unit_scale=size, delay=3, disable=not is_main)
    with acquire_pool(workers, len(local_blocks) * size) as pool:
        tasks = (functools.partial(inspect_images, source.extract_items(block)) for block in local_blocks)
        for block, result in zip(bar, pool.run_in_order(tasks), strict=True):
            by_start[block.start] = result
            if len(by_start) <= len(blocks) // jax.process_count():  # All hosts must call this equally often.
                sigterm.check_preemption()
    results = sorted(item for host_results in hosts.gather_objects(by_start) for item in host_results.items())
    return ImageMetadata(
        np.concatenate([result.checksums for _, result in results]),
        np.concatenate([result.sizes for _, result in results]),
        np.concatenate([result.labels for _, result in results]),
        [name for _, result in results for name in result.names],
        {start + i: problem for start, result in results for i, problem in result.problems.items()},
    )
