"""What kind of device this is. Only this file asks; the others read these facts."""

import importlib.metadata
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jax
import psutil

# Where a device does not tell its memory: the least that a current GPU or TPU core has.
_ASSUMED_MEMORY = 8 << 30


@dataclass(frozen=True)
class Device:
    """One of this process's devices.

    Attributes:
        platform: JAX's name for its kind: cpu, gpu or tpu.
        name: The model of the chip.
        memory: Its bytes.
        fast_bfloat16: Whether it has units for products in bfloat16.
    """

    platform: str
    name: str
    memory: int
    fast_bfloat16: bool

    @property
    def is_host(self) -> bool:
        """Whether it is the CPU that runs Python, so that nothing is uploaded or waited for."""
        return self.platform == "cpu"

    @property
    def batches_members(self) -> bool:
        """Whether members are faster at once. A CPU gains nothing, and loses its caches."""
        return not self.is_host

    @property
    def float32_products(self) -> str:
        """JAX's name for exact float32 products. Six in bfloat16 give one on tensor cores."""
        return "BF16_BF16_F32_X6" if self.platform == "gpu" and self.fast_bfloat16 else "highest"

    @property
    def compiler_options(self) -> dict[str, Any]:
        """On a GPU, XLA's search for Triton kernels would outlast a whole run of fine-tuning."""
        if self.platform != "gpu":
            return {}
        return {
            "xla_disable_hlo_passes": "triton-softmax-rewriter",
            "xla_gpu_enable_triton_gemm": False,
        }

    @property
    def steps_per_call(self) -> int:
        """For an encoder. An accelerator runs a whole call even if the epoch ends within it."""
        return 8 if self.is_host else 4

    @property
    def tokens_per_pass(self) -> int:
        """The size of a batch that is only read: within a CPU's caches, or filling a chip."""
        return 1024 if self.is_host else 8192


def this_device() -> Device:
    return _detect()


def jit_for_device(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` with the device's `compiler_options`. It cannot be called inside another `jit`."""

    @cache
    def program(device: Device) -> Callable[..., Any]:
        return jax.jit(function, compiler_options=device.compiler_options, **options)

    return lambda *arguments: program(this_device())(*arguments)


@cache
def _detect() -> Device:
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        path = Path("/proc/cpuinfo")
        description = path.read_text() if path.exists() else ""
        model = re.search(r"^model name\s*: (.+)$", description, re.MULTILINE)
        memory = psutil.virtual_memory().total // jax.local_device_count()
        return Device("cpu", model[1] if model else "CPU", memory, "avx512_bf16" in description)
    memory = (device.memory_stats() or {}).get("bytes_limit", _ASSUMED_MEMORY)
    # NVIDIA's GPUs have bfloat16 units from compute capability 8.
    too_old = str(getattr(device, "compute_capability", ""))[:2] in ("5.", "6.", "7.")
    return Device(device.platform, device.device_kind, memory, not too_old)


def unused_gpu_advice() -> str | None:
    """What to tell someone whose NVIDIA GPU JAX does not use, unless they chose the CPU."""
    if (
        not this_device().is_host
        or os.environ.get("JAX_PLATFORMS")
        or not shutil.which("nvidia-smi")
    ):
        return None
    try:
        report = subprocess.run(["nvidia-smi"], capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    if report.returncode:
        return None
    found = "This machine has an NVIDIA GPU, but JAX runs on the CPU"
    if any(re.match(r"jax.cuda", each.name or "") for each in importlib.metadata.distributions()):
        return f"{found}: its CUDA build did not start. Check the driver and CUDA_VISIBLE_DEVICES."
    extra = "cuda12" if "CUDA Version: 12" in report.stdout else "cuda"
    return f'{found}: it has no CUDA build. In jaxuq\'s folder, run: pip install ".[{extra}]"'
