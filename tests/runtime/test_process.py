"""Process-wide settings and limits."""

import subprocess
import sys
from pathlib import Path

import jax
import pytest

from ec_jax.runtime import process
from tests import toy


def test_import_leaves_environment_and_opencv_threads_unchanged():
    program = """
import os, sys, cv2, ec_jax
cv2.setNumThreads(3)
assert callable(ec_jax.runtime.configure)
before = dict(os.environ)
assert "jax" not in sys.modules
import ec_jax.data.inputs
assert cv2.getNumThreads() == 3 and os.environ == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("setup", "expected"),
    [("", False), ("import jax", False), ("os.environ['JAX_CPU_ENABLE_ASYNC_DISPATCH'] = 'true'", True)],
)
def test_configure_disables_async_dispatch_unless_the_user_enables_it(setup, expected):
    program = f"""
import os, sys, ec_jax
{setup}
was_imported = "jax" in sys.modules
ec_jax.runtime.configure()
ec_jax.runtime.configure()
assert ("jax" in sys.modules) == was_imported
import jax
assert jax.config.values["jax_cpu_enable_async_dispatch"] is {expected}
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits memory mappings.")
def test_run_frees_compiled_programs_near_the_memory_mapping_limit(toy_file, tmp_path, monkeypatch):
    cleared = []
    read_text = Path.read_text
    config = toy.make_config(toy_file, "cross_entropy")
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(True))
    for limit, expected in (10**9, []), (100, [True]):
        monkeypatch.setattr(
            process.Path,
            "read_text",
            lambda path, limit=limit, **options: (
                str(limit) if path.name == "max_map_count" else read_text(path, **options)
            ),
        )
        toy.run_training(config, tmp_path / str(limit))
        assert cleared == expected
