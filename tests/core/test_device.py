from types import SimpleNamespace

import jax
import pytest

from jaxuq.core import device


@pytest.mark.parametrize(
    ("platform", "capability", "statistics", "expected"),
    [
        ("gpu", "7.5", {"bytes_limit": 12 << 30}, (12, False, "highest")),
        ("gpu", "9.0", None, (8, True, "BF16_BF16_F32_X6")),
        ("gpu", "10.0", {}, (8, True, "BF16_BF16_F32_X6")),
        ("tpu", "", None, (8, True, "highest")),
    ],
)
def test_an_accelerator_is_described_even_if_it_hides_its_memory(
    monkeypatch, platform, capability, statistics, expected
):
    chip = SimpleNamespace(platform=platform, device_kind="chip", memory_stats=lambda: statistics)
    chip.compute_capability = capability
    monkeypatch.setattr(jax, "local_devices", lambda: [chip])
    found = device._detect.__wrapped__()
    assert (found.memory >> 30, found.fast_bfloat16, found.float32_products) == expected


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setattr(device, "_detect", lambda: device.Device("cpu", "", 1 << 34, False))
    monkeypatch.setattr(device.importlib.metadata, "distributions", list)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    return install


@pytest.mark.parametrize(("version", "extra"), [("12.4", "cuda12"), ("13.0", "cuda")])
def test_an_unused_gpu_gets_the_install_command_for_its_driver(nvidia_smi, version, extra):
    nvidia_smi(f"echo 'CUDA Version: {version}'")
    assert f'pip install ".[{extra}]"' in device.unused_gpu_advice()


def test_no_advice_without_a_gpu_or_where_the_cpu_was_chosen(nvidia_smi, monkeypatch):
    assert device.unused_gpu_advice() is None
    nvidia_smi("exit 9")
    assert device.unused_gpu_advice() is None
    nvidia_smi("echo 'CUDA Version: 13.0'")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert device.unused_gpu_advice() is None
