import gc
import os
import tempfile
from importlib.metadata import version

# Set before jax is imported, and inherited by the processes that tests start.
os.environ |= {
    "JAX_PLATFORMS": "cpu",
    "JAX_NUM_CPU_DEVICES": "8",
    "JAX_NUMPY_RANK_PROMOTION": "raise",
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",  # The programs are tiny, so compiling is what takes the time.
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",  # Lowering is quicker without a Python traceback for each operation.
    "NO_GCE_CHECK": "true",
    "OMP_NUM_THREADS": "1",  # There is a test process for each core, and idle threads of NumPy's would spin.
    "OPENBLAS_NUM_THREADS": "1",
    "TPU_SKIP_MDS_QUERY": "1",
}
if version("jaxlib").startswith("0.10."):  # Its legacy code generator compiles twice as fast. Later ones lack it.
    os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false"
if "PYTEST_XDIST_WORKER" not in os.environ:  # Workers share the first process's cache.
    _cache = tempfile.TemporaryDirectory(prefix="ec_jax_tests")
    os.environ |= {"EC_JAX_CACHE": _cache.name, "JAX_COMPILATION_CACHE_DIR": f"{_cache.name}/compiled"}

import hypothesis
import pytest

from ec_jax.runtime import process
from tests import toy

gc.set_threshold(50_000, 20, 50)  # Otherwise the collector takes much of the time spent tracing.
hypothesis.settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="module")
def _limit_memory_mappings():
    """A run does this itself. Tests of pure functions compile thousands of programs without any run."""
    process.limit_memory_mappings()


@pytest.fixture(scope="session")
def default_allocator():
    """Commands that run in this process must not change how it allocates."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ec_jax.runtime.process.reuse_freed_memory", lambda: None)
        yield


@pytest.fixture(scope="session")
def toy_file(tmp_path_factory):
    return toy.save_dataset(tmp_path_factory.mktemp("data") / "toy.npz")


@pytest.fixture(scope="session")
def finished(toy_file, tmp_path_factory):
    """The work directory of an uninterrupted Early Cutting run on one device. Tests leave it unchanged."""
    workdir = tmp_path_factory.mktemp("finished")
    toy.run_training(toy.make_config(toy_file), workdir)
    return workdir
