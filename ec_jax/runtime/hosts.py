"""Communication between the processes of a multi-host run. With one process, no function here communicates.

Every process must make the same calls in the same order.
"""

import os
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.experimental.compilation_cache import compilation_cache

from ec_jax.runtime.errors import UserError

T = TypeVar("T")

_BROADCAST_CHUNK_BYTES = 2**25


def _get_slurm_gpu_ids() -> list[int] | None:
    """Returns all GPUs visible to a Slurm task, unless other tasks share them. By default jax would use only one."""
    visible = [gpu for gpu in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if gpu]
    num_tasks = os.environ.get("SLURM_NTASKS")
    if not num_tasks or not visible or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    is_exclusive = num_tasks == os.environ.get("SLURM_STEP_NUM_NODES") or len(visible) == 1
    return list(range(len(visible))) if is_exclusive else None


def connect_processes(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Connects to the other processes. Without `coordinator`, jax gets all three values from the TPU pod or Slurm."""
    options = {"--coordinator": coordinator, "--num-processes": num_processes, "--process-id": process_id}
    missing = [name for name, value in options.items() if value is None]
    if 0 < len(missing) < len(options):
        raise UserError(f"{', '.join(options)} go together, but {missing[0]} is missing. Give all three.")
    try:
        if coordinator is None:
            jax.distributed.initialize(local_device_ids=_get_slurm_gpu_ids())
        else:
            # jax would listen on every interface, and let anyone on the network join.
            kwargs: dict[str, Any] = {"coordinator_bind_address": coordinator, "cluster_detection_method": "deactivate"}
            jax.distributed.initialize(coordinator, num_processes, process_id, **kwargs)
    except ValueError as error:
        raise UserError(
            f"Cannot join the other processes ({error}). Outside a TPU pod or a Slurm job, give "
            "--coordinator=HOST:PORT, --num-processes and a --process-id counted from 0."
        ) from error


def prepare_processes() -> None:
    """Checks and configures a multi-process run. Call it before anything is compiled."""
    if jax.process_count() == 1:
        return
    if not jax.distributed.is_initialized():  # The hosts of a TPU pod see each other without it, but cannot save.
        raise UserError(
            f"This is one of {jax.process_count()} hosts, and they have not been connected. Add --distributed to the "
            "command on each or, in Python, call jax.distributed.initialize() first."
        )
    if jax.default_backend() == "gpu":
        # Only process 0 writes jax's cache. If it loaded a program from there, hosts with another disk would compile
        # it, and block forever on process 0's part of the kernel autotuning.
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()


def is_main_process() -> bool:
    """Whether this is process 0, which accesses the work directory and prints progress."""
    return jax.process_index() == 0


def gather_objects(value: T) -> list[T]:
    """Returns the `value` of every process, ordered by process index."""
    if jax.process_count() == 1:
        return [value]
    content = np.frombuffer(pickle.dumps(value), np.uint8)
    lengths = multihost_utils.process_allgather(np.int32(len(content)))
    padded = multihost_utils.process_allgather(np.pad(content, (0, lengths.max() - len(content))))
    return [pickle.loads(row[:length].tobytes()) for row, length in zip(padded, lengths, strict=True)]


def check_same_values(values: dict[str, object]) -> None:
    """Raises `UserError` in every process unless all pass the same `values`."""
    expected, *others = gather_objects(values)
    for index, actual in enumerate(others, 1):
        for key in expected | actual:
            if actual.get(key) != expected.get(key):
                raise UserError(
                    f"Process {index} has {key}={actual.get(key)!r}, but process 0 has {key}={expected.get(key)!r}. "
                    "Give every host the same command and the same copy of the data."
                )


def reduce_any(flag: bool) -> bool:
    """Whether `flag` is true in any process."""
    return flag if jax.process_count() == 1 else bool(multihost_utils.process_allgather(np.int32(flag)).any())


def run_on_main_process(action: Callable[[], T]) -> T:
    """Runs `action` in process 0 only. All processes wait, then return its result or raise its `UserError`."""
    if jax.process_count() == 1:
        return action()
    content = b""
    if is_main_process():
        try:
            content = pickle.dumps(action())
        except UserError as error:
            content = pickle.dumps(error)
    length = gather_objects(len(content))[0]
    received = bytearray()
    for start in range(0, length, _BROADCAST_CHUNK_BYTES):
        size = min(_BROADCAST_CHUNK_BYTES, length - start)
        chunk = np.frombuffer(content, np.uint8, size, start) if is_main_process() else np.zeros(size, np.uint8)
        received += np.asarray(multihost_utils.broadcast_one_to_all(chunk), np.uint8).tobytes()
    result = pickle.loads(received)
    if isinstance(result, UserError):
        raise result
    return result
