"""Choosing precision and layout from the device's kind and memory."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import psutil

from jaxuq.core.errors import InputError
from jaxuq.core.settings import Settings
from jaxuq.data.packing import Geometry
from jaxuq.nn.config import Compute
from jaxuq.nn.layers import weight_shapes
from jaxuq.nn.scoring import Architecture
from jaxuq.training.layout import Layout, make_mesh

_USABLE_SHARE = 0.9


@dataclass(frozen=True)
class Device:
    platform: str
    memory: int
    fast_bfloat16: bool


def this_device() -> Device:
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        cpuinfo = Path("/proc/cpuinfo")
        native = cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
        return Device("cpu", psutil.virtual_memory().total // jax.local_device_count(), native)
    # NVIDIA's GPUs have bfloat16 units from compute capability 8.
    capability = str(getattr(device, "compute_capability", ""))
    return Device(
        device.platform,
        device.memory_stats()["bytes_limit"],
        capability[:2] not in ("5.", "6.", "7."),
    )


def plan_layout(
    architecture: Architecture, geometry: Geometry, members: int, settings: Settings, device: Device
) -> tuple[Compute, Layout]:
    """The fastest way to run that fits, or an error that says what would."""
    bfloat16 = settings.precision == "bfloat16" if settings.precision else device.fast_bfloat16
    compute = Compute(bfloat16=bfloat16, scan=device.platform != "cpu")
    layout = Layout(mesh=make_mesh(members))
    local = members // layout.member_shards
    chunks = [chunk for chunk in range(local, 0, -1) if local % chunk == 0]
    if settings.chunk is not None and settings.chunk not in chunks:
        raise InputError(f"chunk must divide the {local} members on each device.")
    if settings.chunk or device.platform == "cpu":
        chunks = [settings.chunk or 1]  # a CPU gains nothing from vmap, and loses its caches
    rows = replace(geometry, rows=math.ceil(geometry.rows / layout.data_shards))
    budget = _USABLE_SHARE * device.memory
    for remat in (False, True) if settings.remat is None else (settings.remat,):
        for chunk in chunks:
            needed = training_bytes(architecture, rows, local, chunk, remat)
            if needed <= budget:
                return replace(compute, remat=remat), replace(layout, chunk=chunk)

    fitting = [n for n in range(local) if training_bytes(architecture, rows, n, 1, True) <= budget]
    remedies = [f"--members {fitting[-1] * layout.member_shards}"] if any(fitting) else []
    remedies += [] if architecture.shared_layers else ["--preset fast"]
    remedies += [] if architecture.lora_rank else ["`lora_rank: 8` in --config"]
    raise InputError(
        f"Training needs about {needed / 2**30:.1f} GiB on each device, which has "
        f"{budget / 2**30:.1f} GiB to give. Try {' or '.join([*remedies, 'a smaller --encoder'])}."
    )


def training_bytes(
    architecture: Architecture, geometry: Geometry, members: int, chunk: int, remat: bool
) -> int:
    """An estimate, on the high side, of one device's peak memory."""
    config = architecture.encoder
    own = sum(map(math.prod, architecture.member_shapes().values()))
    frozen = sum(map(math.prod, weight_shapes(config).values()))
    layers = config.layers - architecture.shared_layers
    per_layer = 12 * config.width + 4 * config.inner_width + 3 * config.heads * geometry.length
    per_token = per_layer + layers * (config.width if remat else per_layer)
    # Every member keeps weights, best weights and Adam's two moments. A running member adds
    # gradients, rounded copies, and a working copy of its state.
    running = 6 * own + geometry.rows * geometry.length * per_token
    return 4 * (frozen + 4 * members * own + chunk * running)
