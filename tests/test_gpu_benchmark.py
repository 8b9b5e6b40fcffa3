"""`python -m benchmarks gpu --tiny`, with each section's subprocess replaced by a call in this process."""

import argparse
import subprocess

import numpy as np
import pytest
from PIL import Image

from benchmarks import gpu, workloads
from benchmarks.gpu_sections import cifar, optimisations, results
from benchmarks.gpu_sections.registry import SECTIONS
from benchmarks.gpu_sections.section import Measurement, MissingRequirementError
from ec_jax.models import fused
from tests import toy

pytestmark = pytest.mark.usefixtures("default_allocator")
# These need their own network, subprocesses and torchvision, respectively.
EXCLUDED_SECTIONS = "relabel-cifar10n-best", "command-buffers", "gpu-decoding"


@pytest.fixture
def run_sections(tmp_path, monkeypatch):
    def run_in_process(name, argv, deadline):
        with toy.share_compiled_steps():
            gpu.main([*argv, f"--worker={name}"])

    monkeypatch.setenv("EC_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(gpu, "_run_worker", run_in_process)
    return lambda *arguments: gpu.main(["--tiny", "--no-torch", f"--out={tmp_path}", "--section", *arguments])


@pytest.mark.parametrize("name", [name for name in SECTIONS if name not in EXCLUDED_SECTIONS])
def test_section_saves_measurements(run_sections, tmp_path, name):
    run_sections(name)
    result = results.read_result(tmp_path, name, tiny=True)
    assert result.status == "complete"
    assert result.measurements


def test_command_retries_only_incomplete_sections_unless_forced(run_sections, tmp_path, monkeypatch, capsys):
    started = []

    def run_stub(name, argv, deadline):
        started.append(name)
        if len(started) == 1:
            raise subprocess.TimeoutExpired(name, 1)
        results.write_result(tmp_path, name, results.SectionResult(True, "complete", "H100", [Measurement("", "7")]))

    monkeypatch.setattr(gpu, "_run_worker", run_stub)
    with pytest.raises(SystemExit, match=r"Unmeasured: loader \(timed out\)\."):
        run_sections("loader", "resnet50")
    output = capsys.readouterr().out
    assert "| ResNet-50 step, batch 256 | 7 |  | MLPerf" in output
    assert "files | unmeasured (timed out) |" in output
    assert "`cifar10n_fast:relabel` | unmeasured |  | ProMix 96.34%" in output
    assert "Hardware: H100." in output
    run_sections("loader", "resnet50")
    run_sections("resnet50", "--force")
    assert started == ["loader", "resnet50", "loader", "resnet50"]


def test_gpu_decoding_is_skipped_without_torchvision(run_sections, capsys):
    run_sections("gpu-decoding")
    assert "unmeasured (no torchvision)" in capsys.readouterr().out


def test_command_buffer_section_passes_each_mode_in_xla_flags(run_sections, monkeypatch, capsys):
    def check_output_stub(command, env, timeout):
        return b"30\n" if "scheduling_mode=CONCURRENT" in env["XLA_FLAGS"] else b"20\n"

    monkeypatch.setattr(subprocess, "check_output", check_output_stub)
    run_sections("command-buffers")
    assert "CONCURRENT | 30 images/s | 1.50x the default mode (20) |" in capsys.readouterr().out


@pytest.mark.parametrize("stride", [1, 2])
def test_convolve_pointwise_equals_the_convolution(stride):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 5, 6, 3), np.float32)
    kernel = rng.standard_normal((1, 1, 3, 4), np.float32)
    expected = fused.convolve_with_xla(x, kernel, stride)
    np.testing.assert_allclose(optimisations.convolve_pointwise(x, kernel, stride), expected, atol=1e-5)


@pytest.mark.parametrize("lossy", [False, True])
def test_read_cifar_returns_human_labels_only_for_cifar10n(tmp_path, lossy):
    images, true_labels = workloads.make_images(10).values()
    human_labels = np.roll(true_labels, 1)
    path = tmp_path if lossy else tmp_path / "cifar10.npz"
    if lossy:
        jpegs = [workloads.encode_jpeg(Image.fromarray(pixels)) for pixels in images]
        packed = {"data": np.frombuffer(b"".join(jpegs), np.uint8), "offsets": np.cumsum([0, *map(len, jpegs)])}
        for split in "train", "test":
            np.savez(path / f"cifar10_{split}_jpeg.npz", labels=true_labels, **packed)
        np.savez(path / "cifar10_labels.npz", true=true_labels, human_worst=human_labels)
    else:
        np.savez(path, images=images, labels=human_labels, true_labels=true_labels)
    args = argparse.Namespace(tiny=False, cifar10=path, cifar100=None)
    np.testing.assert_array_equal(cifar.read_cifar("cifar10n", args).train.labels, human_labels)
    np.testing.assert_array_equal(cifar.read_cifar("cifar10", args).train.labels, true_labels)
    assert cifar.has_lossy_images("cifar10", args) == lossy
    with pytest.raises(MissingRequirementError, match="--cifar100"):
        cifar.read_cifar("cifar100", args)
