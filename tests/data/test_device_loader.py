import json
import time
from types import SimpleNamespace

import numpy as np
import pytest

import ec_jax
from ec_jax.data.device_loader import BatchChunk
from ec_jax.data.images.collection import EncodedImages
from ec_jax.runtime.compiling import AsyncCompiledFunction
from ec_jax.runtime.errors import UserError
from ec_jax.runtime.sharding import Devices
from tests import toy
from tests.data.helpers import STREAMED, make_schedule, make_streaming_loader


def test_device_loader_counts_waiting_only_while_the_device_is_idle(image_directory, monkeypatch):
    loader = make_streaming_loader(image_directory, data__workers=0)
    load_example = EncodedImages.load_example
    monkeypatch.setattr(EncodedImages, "load_example", lambda *args: time.sleep(0.01) or load_example(*args))

    def measure_wait(is_idle):
        totals = []
        for _ in loader.iterate_chunks(make_schedule(np.arange(24), 4)):
            totals.append(loader.seconds_waited)
            loader.track_result(SimpleNamespace(is_ready=lambda: is_idle))
        return totals[-1] - totals[0]

    assert 10 * measure_wait(is_idle=False) < measure_wait(is_idle=True)


def test_run_loads_early_image_size_and_reports_the_input_wait(image_directory, tmp_path, monkeypatch, capsys):
    image_sizes = []
    call_function = AsyncCompiledFunction.__call__

    def record_image_sizes(function, *args):
        image_sizes.extend(chunk.images.shape[2] for chunk in args if isinstance(chunk, BatchChunk))
        return call_function(function, *args)

    monkeypatch.setattr(AsyncCompiledFunction, "__call__", record_image_sizes)
    monkeypatch.setattr("ec_jax.runtime.progress._SECONDS_BETWEEN_LINES", 0)
    config = toy.make_config(image_directory, "cross_entropy", **STREAMED, train__epochs=4, train__early_image_size=4)
    with toy.share_compiled_steps():
        ec_jax.run(config, tmp_path, devices=Devices.create_mesh(1))
    assert image_sizes == [4] * 21 + [8] * 7
    assert "waiting for input" in capsys.readouterr().err
    assert 0 < json.loads((tmp_path / "timing.json").read_text())["share_waiting_for_input"] < 1


def test_early_image_size_requires_streamed_images(toy_file, tmp_path):
    with pytest.raises(UserError, match="held in memory"):
        toy.run_training(toy.make_config(toy_file, train__early_image_size=4), tmp_path)
