"""Stopping a run on SIGTERM at a point where it can be saved, and on every host at the same point."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import jax
from jax.experimental import multihost_utils

from ec_jax.runtime.errors import Preempted

_is_preempted: ContextVar[Callable[[], bool]] = ContextVar("is_preempted", default=lambda: False)


@contextlib.contextmanager
def _listen_for_sigterm() -> Iterator[Callable[[], bool]]:
    if jax.distributed.is_initialized():
        calls = itertools.count()
        yield lambda: multihost_utils.reached_preemption_sync_point(next(calls))
    elif threading.current_thread() is threading.main_thread():
        received = threading.Event()
        previous = signal.signal(signal.SIGTERM, lambda *_: received.set())
        try:
            yield received.is_set
        finally:
            signal.signal(signal.SIGTERM, previous)
    else:
        yield lambda: False


@contextlib.contextmanager
def defer_sigterm() -> Iterator[None]:
    """Inside the block, SIGTERM does not end the process, but makes `check_preemption` raise."""
    with _listen_for_sigterm() as is_preempted:
        token = _is_preempted.set(is_preempted)
        try:
            yield
        finally:
            _is_preempted.reset(token)


def check_preemption() -> None:
    """After a SIGTERM to any process, raises `Preempted` at the same call in all of them.

    Every long loop calls it, and every process must call it equally often. It never waits for a device.
    """
    if _is_preempted.get()():
        raise Preempted
