"""Compiling in the background, so that programs compile concurrently and SIGTERM is handled without delay."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import jax
import jaxlib

from ec_jax.runtime import hosts, sigterm
from ec_jax.runtime.process import COMPILER_THREAD

_POLL_INTERVAL_SECONDS = 0.25


def get_fast_compile_options(platform: str) -> dict[str, Any] | None:
    """Returns compiler options for a cheap program. On a CPU, optimising it would cost more time than it saves."""
    if platform != "cpu":
        return None
    # The legacy code generator compiles twice as fast at this level. Later releases of jax no longer have it.
    legacy_emitter = {"xla_cpu_use_fusion_emitters": False} if jaxlib.__version__.startswith("0.10.") else {}
    return {"xla_backend_optimization_level": 0} | legacy_emitter


class PendingCompilation:
    """A compilation in a background thread. All processes must create it, and wait for it, at the same point."""

    def __init__(self, lowered: jax.stages.Lowered) -> None:
        pool = ThreadPoolExecutor(1, COMPILER_THREAD)
        self._future: Future[jax.stages.Compiled] = pool.submit(lowered.compile)
        self._awaited = False
        pool.shutdown(wait=False)
        if jax.process_count() > 1:  # Hosts tune GPU kernels together, so they must compile in one order.
            self.wait_for_executable()

    def wait_for_executable(self) -> jax.stages.Compiled:
        """Returns the compiled program. After a SIGTERM, raises `Preempted` without waiting."""
        while not self._awaited and hosts.reduce_any(bool(wait([self._future], _POLL_INTERVAL_SECONDS).not_done)):
            sigterm.check_preemption()
        self._awaited = True
        return self._future.result()


class AsyncCompiledFunction:
    """A jitted function that compiles in the background, possibly before its arguments exist.

    Args:
        jitted: the result of `jax.jit`.
        num_static: the number of leading arguments that are static.
        varying: given the other arguments, returns those whose shapes can differ between calls.
    """

    def __init__(self, jitted: Any, num_static: int = 0, varying: Callable[..., Any] = lambda *_: None) -> None:
        self.jitted = jitted
        self._num_static = num_static
        self._get_varying = varying
        self._compilations: dict[Hashable, PendingCompilation] = {}

    def start_compiling(self, *arguments: Any) -> PendingCompilation:
        """Starts compiling for `arguments`, in which a sharded `jax.ShapeDtypeStruct` may replace an array."""
        arrays, treedef = jax.tree.flatten(self._get_varying(*arguments[self._num_static :]))
        key = arguments[: self._num_static], treedef, *((array.shape, array.dtype) for array in arrays)
        if key not in self._compilations:
            self._compilations[key] = PendingCompilation(self.jitted.lower(*arguments))
        return self._compilations[key]

    def __call__(self, *arguments: Any) -> Any:
        return self.start_compiling(*arguments).wait_for_executable()(*arguments[self._num_static :])
