"""Loading on threads and on processes, including the termination of a worker or of its parent."""

import contextlib
import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest

from ec_jax.data.batch import plan_batches
from ec_jax.data.device_loader import BatchSchedule
from ec_jax.data.images import loader, workers
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.progress import Progress
from ec_jax.runtime.sharding import fetch_arrays
from ec_jax.runtime.streams import create_rng
from tests import photos, toy
from tests.data.helpers import STREAMED, make_schedule, make_streaming_loader, needs_linux

IS_LINUX = sys.platform == "linux"


def list_worker_processes(parent_pid=None):
    return [child for child in psutil.Process(parent_pid).children() if "LokyProcess" in " ".join(child.cmdline())]


def test_batches_depend_only_on_the_rng_and_contain_each_example_once(image_directory, monkeypatch):
    rows = np.random.default_rng(0).permutation(120)[:103]

    def load_images(workers=0, num_devices=1, steps_per_dispatch=1, start=0, epoch=0):
        schedule = BatchSchedule(plan_batches(rows, 8), steps_per_dispatch, start)
        schedule = schedule.with_crop_seeds(create_rng(0, "crops", epoch))
        device_loader = make_streaming_loader(image_directory, num_devices, data__workers=workers)
        chunks = fetch_arrays(list(device_loader.iterate_chunks(schedule)))
        assert np.concatenate([chunk.rows[chunk.valid] for chunk in chunks]).tolist() == rows[8 * start :].tolist()
        images = np.concatenate([chunk.images for chunk in chunks])
        labels = np.concatenate([chunk.labels for chunk in chunks])
        np.testing.assert_array_equal(2 - images.mean((2, 3)).argmax(-1), labels)
        return images

    expected = load_images()
    assert (load_images(epoch=1) != expected).any((2, 3, 4)).mean() > 0.9
    for threshold in 10**9, 1:
        monkeypatch.setattr(workers, "IMAGES_FOR_PROCESSES", threshold)
        with workers.keep_workers_alive():
            for options in {"workers": 2}, {"workers": 2, "num_devices": 8}, {"workers": 1, "steps_per_dispatch": 4}:
                np.testing.assert_array_equal(load_images(**options), expected)
            np.testing.assert_array_equal(load_images(2, start=5), expected[5:])
            assert len(list_worker_processes()) == (3 if threshold == 1 and IS_LINUX else 0)
        assert not list_worker_processes()


@pytest.mark.parametrize("worker_count", [0, 2])
def test_workers_name_a_file_that_changes_during_a_run(tmp_path, worker_count, force_processes):
    with workers.keep_workers_alive():
        device_loader = make_streaming_loader(photos.make_class_directories(tmp_path), data__workers=worker_count)
        photos.write_image(tmp_path / "red/red_01.jpg", b"")
        with pytest.raises(UserError, match=r"red_01\.jpg was readable"):
            list(device_loader.iterate_chunks(make_schedule(np.arange(12), 4)))


@needs_linux
def test_pool_raises_and_shuts_down_when_a_worker_is_killed(image_directory, force_processes):
    with workers.keep_workers_alive():
        device_loader = make_streaming_loader(image_directory, data__workers=2)
        chunks = device_loader.iterate_chunks(make_schedule(np.arange(120_000) % 120, 8))
        next(chunks)
        list_worker_processes()[0].kill()
        with pytest.raises(UserError, match="decodes images has died"):
            list(chunks)
    assert not list_worker_processes()


def test_pool_falls_back_to_threads_without_semaphores(image_directory, force_processes, monkeypatch):
    def raise_no_space(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("loky.backend.synchronize._SemLock", raise_no_space)
    assert len(list(make_streaming_loader(image_directory).iterate_chunks(make_schedule(np.arange(120), 8)))) == 15


SCRIPT_WITHOUT_MAIN_GUARD = """
import sys
from pathlib import Path
import numpy as np
from ec_jax.data.images import collection, decoding, loader, metadata, sources
files = sources.FileSource(Path(sys.argv[1]), sources.list_images(Path(sys.argv[1])))
crop_spec = decoding.CropSpec((99, 99, 3))
images = collection.EncodedImages(files, metadata.inspect_images(files), np.arange(120), 2, crop_spec)
print("started", flush=True)
try:
    for step, _ in enumerate(loader.load_batches(images, np.arange(10**7).reshape(-1, 100) % 120)):
        if step == 3:
            print("loading", flush=True)
except KeyboardInterrupt:
    print("interrupted")
"""


@needs_linux
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_workers_need_no_main_guard_and_exit_with_their_parent(image_directory, tmp_path, signal_name):
    (tmp_path / "script.py").write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, tmp_path / "script.py", image_directory], **options) as script:
        try:
            assert [script.stdout.readline() for _ in range(2)] == ["started\n", "loading\n"]
            processes = list_worker_processes(script.pid)
            assert len(processes) == 2
            for process in processes:  # A scheduler's SIGTERM also reaches the workers, which must ignore it.
                process.terminate()
                assert not any("jaxlib" in mapping.path for mapping in process.memory_maps())
            mappings = psutil.Process(script.pid).memory_maps()
            assert sum(mapping.size for mapping in mappings if mapping.path.startswith("/dev/shm")) < 200_000
            if signal_name == "SIGINT":
                os.killpg(script.pid, signal.SIGINT)
            else:
                script.kill()
            output = script.communicate(timeout=30)  # The pipes close only after every worker has exited.
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(script.pid, signal.SIGKILL)
    if signal_name == "SIGINT":
        assert output == ("interrupted\n", "")
    assert not [name for name in os.listdir("/dev/shm") if f"loky-{script.pid}-" in name]  # noqa: PTH208


def test_run_starts_workers_once_and_prefetches_across_epochs(image_directory, tmp_path, force_processes, monkeypatch):
    pool_sizes = []
    events = []
    start_processes = workers._start_processes
    load_batches = loader.load_batches
    add_examples = Progress.add_examples
    monkeypatch.setattr(workers, "_start_processes", lambda size: pool_sizes.append(size) or start_processes(size))
    monkeypatch.setattr(loader, "load_batches", lambda *args: events.append(args[1].size) or load_batches(*args))
    monkeypatch.setattr(Progress, "add_examples", lambda *args: events.append("step") or add_examples(*args))
    config = toy.make_config(image_directory, "cross_entropy", **STREAMED, train__epochs=3, data__workers=2)
    toy.run_training(config, tmp_path)
    assert pool_sizes == ([2] if IS_LINUX else [])
    assert not list_worker_processes()
    steps_before_load = [events[:i].count("step") for i, event in enumerate(events) if event == 7 * 16]
    assert len(steps_before_load) == 3
    assert all(steps < 7 * epoch for epoch, steps in enumerate(steps_before_load[1:], 1))
