"""Locks an output directory, so that only one process writes to it at a time."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from ec_jax.runtime.errors import UserError
from ec_jax.runtime.files import translate_write_errors


@contextlib.contextmanager
def lock_directory(directory: Path, option: str) -> Iterator[None]:
    """Creates `directory` and locks it for the duration of the block.

    If another process holds the lock, raises a `UserError` that names `option`, the flag that chose the directory.
    The operating system releases the lock when the process ends, even after a crash.
    """
    lock = filelock.FileLock(directory / ".lock")
    with translate_write_errors(directory):
        created = [path for path in (directory, *directory.parents) if not path.exists()]
        directory.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(blocking=False)
    if not lock.is_locked:
        raise UserError(f"Another process is using {directory}. Wait for it, stop it, or choose another {option}.")
    try:
        yield
    finally:
        lock.release()
        if created and {path.name for path in directory.iterdir()} <= {".lock"}:  # Nothing was written: clean up.
            with contextlib.suppress(OSError):
                (directory / ".lock").unlink(missing_ok=True)
                for path in created:
                    path.rmdir()
