"""Settings and limits of the whole process."""

import atexit
import ctypes
import gc
import os
import platform
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import platformdirs

COMPILER_THREAD = "ec_jax_compiler"
"""The names of threads that compile in the background start with this."""

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_LLVM_LEVEL = "--xla_backend_optimization_level"


def get_cache_directory(name: str) -> Path:
    """Returns the directory `name` in the user's cache, or under `EC_JAX_CACHE` if that is set."""
    return Path(os.environ.get("EC_JAX_CACHE") or platformdirs.user_cache_dir("ec_jax")) / name


def reuse_freed_memory() -> None:
    """Stops glibc from returning large blocks to the system.

    XLA allocates a CPU step's scratch space anew each time. By default every page of it is then mapped,
    faulted in and zeroed again, which makes a ResNet-18 step 33% slower. This works only for what the main
    thread allocates, so `configure` also has that thread run the steps.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def _set_jax_default(name: str, value: object, jax_default: object) -> None:
    """Sets the jax option `name`, unless the user has changed it from `jax_default`."""
    if name.upper() in os.environ:
        return
    if "jax" not in sys.modules:  # It reads these when it is imported, which a command may never need to do.
        os.environ[name.upper()] = str(value)
    elif sys.modules["jax"].config.values[name] == jax_default:
        sys.modules["jax"].config.update(name, value)


class _JaxImportHook(SourceFileLoader):
    """Disables asynchronous dispatch right after jax is imported, because jax reads no environment variable for it."""

    @classmethod
    def find_spec(cls, name: str, *_: object) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "jax" else None
        if spec and spec.origin:
            spec.loader = cls(name, spec.origin)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        sys.meta_path.remove(_JaxImportHook)
        _disable_async_dispatch()


def _disable_async_dispatch() -> None:
    if "jax" in sys.modules:
        sys.modules["jax"].config.update("jax_cpu_enable_async_dispatch", False)
    elif _JaxImportHook not in sys.meta_path:
        sys.meta_path.insert(0, _JaxImportHook)


def configure() -> None:
    """Makes the process faster for training. The command line calls it; your program may, before using jax.

    It caches compiled programs on disk and collects garbage less often. On a CPU it also keeps freed memory in the
    process and lowers the compiler's optimisation level.

    Example:
        >>> import ec_jax
        >>> ec_jax.runtime.configure()  # doctest: +SKIP
    """
    _set_jax_default("jax_compilation_cache_dir", str(get_cache_directory("compiled")), None)
    _set_jax_default("jax_persistent_cache_min_compile_time_secs", 0, 1)
    gc.set_threshold(20_000)  # Importing and tracing make millions of objects that stay alive, and little garbage.
    atexit.register(gc.freeze)  # Otherwise Python searches all of them for cycles at exit.
    # Accelerators are detected by their plugins, because querying jax would start its threads.
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not any(find_spec(name) for name in ("jax_plugins", "libtpu")):
        reuse_freed_memory()
        if os.environ.get("JAX_CPU_ENABLE_ASYNC_DISPATCH", "").lower() not in ("1", "true"):
            _disable_async_dispatch()
        # The heavy work is in XLA's libraries, so LLVM's higher levels gain little for 20% more compile time.
        flags = os.environ.get("XLA_FLAGS", "")
        if _LLVM_LEVEL not in flags:
            os.environ["XLA_FLAGS"] = f"{_LLVM_LEVEL}=1 {flags}"


def limit_memory_mappings() -> None:
    """Frees compiled programs once the process has used half of the memory mappings that Linux allows it.

    XLA maps memory for each CPU kernel that it compiles, and programs can outlive their run in caches and reference
    cycles. At the limit, 65,530 by default, the next compilation crashes the process. Freed programs that are still
    needed are compiled again, or loaded from the cache on disk.
    """
    try:
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        used = Path("/proc/self/maps").read_bytes().count(b"\n")
    except OSError:  # Only Linux has this limit.
        return
    if 2 * used > limit and "jax" in sys.modules:
        sys.modules["jax"].clear_caches()
        gc.collect()
