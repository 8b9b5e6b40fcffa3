"""Connecting processes and comparing their values, with jax's distributed state mocked."""

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from ec_jax.runtime import hosts
from ec_jax.runtime.errors import UserError


@pytest.mark.parametrize(("backend", "cached"), [("gpu", False), ("tpu", True)])
def test_prepare_processes_disables_the_compilation_cache_on_gpu_only(backend, cached, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    try:
        hosts.prepare_processes()
        assert jax.config.jax_enable_compilation_cache == cached
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
        compilation_cache.reset_cache()


@pytest.mark.parametrize(
    ("tasks", "visible", "expected"), [(2, "0,1,2,3", [0, 1, 2, 3]), (8, "2", [0]), (8, "0,1,2,3", None), (2, "", None)]
)
def test_connect_processes_uses_all_exclusive_slurm_gpus(tasks, visible, expected, monkeypatch):
    calls = []
    for name, value in ("SLURM_NTASKS", tasks), ("SLURM_STEP_NUM_NODES", 2), ("CUDA_VISIBLE_DEVICES", visible):
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    hosts.connect_processes(None, None, None)
    assert calls == [{"local_device_ids": expected}]


def test_check_same_values_names_the_process_the_key_and_both_values(monkeypatch):
    monkeypatch.setattr(hosts, "gather_objects", lambda values: [values, values, values | {"seed": 1}])
    hosts.check_same_values({"epochs": 5, "seed": 1})
    with pytest.raises(UserError, match="Process 2 has seed=1, but process 0 has seed=0"):
        hosts.check_same_values({"epochs": 5, "seed": 0})
