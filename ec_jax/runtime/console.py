"""Converts the outcome of a command to a message and an exit status. Only a bug prints a traceback."""

import io
import logging
import os
import sys
import threading
import traceback
from collections.abc import Callable

from ec_jax.runtime.errors import Preempted, UserError
from ec_jax.runtime.process import COMPILER_THREAD


def _silence_orbax() -> None:
    """When a save fails, Orbax logs a traceback, and each write that it abandons prints another.

    asyncio logs every other write that failed, and a pending write fails when it is garbage-collected.
    """
    for name in "absl", "asyncio":
        logging.getLogger(name).setLevel(logging.CRITICAL)
    report = sys.unraisablehook
    sys.unraisablehook = lambda event: None if str(event.exc_value) == "Event loop is closed" else report(event)


def _is_distributed() -> bool:
    """Whether a normal exit would wait for other processes, which may be waiting for this one's next step."""
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def _is_compiling() -> bool:
    """Whether a normal exit would wait for the compiler, which cannot be interrupted."""
    return any(thread.name.startswith(COMPILER_THREAD) for thread in threading.enumerate())


def _report_failure(status: int, message: str) -> int:
    print(message, file=sys.stderr, flush=True)
    if _is_distributed() or (status == 130 and _is_compiling()):
        os._exit(status)
    return status


def run_command(command: Callable[[], None]) -> int:
    """Runs `command`, and returns the exit status."""
    _silence_orbax()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label may have characters that the terminal cannot encode.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command()
        sys.stdout.flush()
    except BrokenPipeError:  # The reader closed the pipe, as `head` does. Python would flush again at exit.
        for stream in sys.stdout, sys.stderr:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return 141
    except Preempted:
        print("Saved and stopped on SIGTERM. Run the same command to resume.", file=sys.stderr, flush=True)
        if _is_compiling():
            if _is_distributed():
                sys.modules["jax"].distributed.shutdown()
            os._exit(143)
        return 143
    except UserError as error:
        return _report_failure(1, f"Error: {error}")
    except KeyboardInterrupt:
        return _report_failure(130, "Interrupted. Run the same command to resume.")
    except Exception:
        return _report_failure(1, traceback.format_exc())
    return 0
