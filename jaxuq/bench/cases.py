"""What to time: every combination of the options, and the PyTorch loops to time them against."""

import importlib.util
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import product
from typing import Any

import jax

from jaxuq.bench.child import ChildFailed, call_in_child
from jaxuq.bench.meters import Timing
from jaxuq.bench.results import TASKS, WORKLOAD, describe_failure
from jaxuq.bench.workload import SIZES
from jaxuq.core import InputError, check_choice, check_number, this_device
from jaxuq.scoring.presets import PRESETS
from jaxuq.text import PRECISIONS

_LAYOUTS = ("vmap", "map")
_SHORT_NAMES = {"bf16": "bfloat16", "f32": "float32", "fp32": "float32"}
_TORCH_DEVICES = {"cpu": "cpu", "gpu": "cuda"}


@dataclass(frozen=True)
class Case:
    """One thing to time.

    Attributes:
        layout: Prediction chooses its own, so there it is `auto`.
        answers: The size of the file that prediction reads.
    """

    size: str
    preset: str
    members: int
    length: int
    precision: str
    layout: str
    batch_size: int
    lora_rank: int
    task: str
    devices: int
    answers: int | None

    def __str__(self) -> str:
        return (
            f"{self.task}, {self.members} member(s), {self.devices} device(s), "
            f"{self.length} tokens a row, {self.precision}, {self.layout}"
        )


def list_cases(
    *,
    tasks: Sequence[str] = (),
    members: Sequence[int] = (),
    lengths: Sequence[int] = (),
    precisions: Sequence[str] = (),
    layouts: Sequence[str] = (),
    devices: Sequence[int] = (),
    preset: str = "paper",
    size: str | None = None,
    batch_size: int = 16,
    lora_rank: int = 0,
    answers: int | None = None,
    peer: bool = False,
) -> list[Case]:
    """An empty option takes its default. A `peer` runs on one device, so that count is added."""
    on_cpu = this_device().is_host
    tasks = [check_choice("--task", task, TASKS) for task in tasks or TASKS]
    size = check_choice("--size", size or ("minilm" if on_cpu else "base"), SIZES)
    preset = check_choice("--preset", preset, PRESETS)
    members = members or ((1, 5) if on_cpu else (1, 5, 16, 32))
    members = [check_number("--members", count, 1, 1024) for count in members]
    lengths = [check_number("--length", length, 16, 512) for length in lengths or [128]]
    precisions = [
        check_choice("--precision", _SHORT_NAMES.get(name, name), PRECISIONS)
        for name in precisions or PRECISIONS
    ]
    layouts = [check_choice("--layout", layout, _LAYOUTS) for layout in layouts or _LAYOUTS]
    counts = {_checked_devices(count) for count in devices or [jax.local_device_count()]}
    if peer:
        counts.add(1)

    cases = []
    for task, number, length, precision in product(tasks, members, lengths, precisions):
        own_layouts = layouts if task == "train" else ["auto"]
        if number == 1 and "map" in own_layouts:  # one member runs the same way under both
            own_layouts = ["map"]
        # Enough to fill several batches, and few enough that a slow device ends in seconds.
        file = answers or (160 if on_cpu else max(8192 // number, 1024))
        work = partial(Case, size, preset, number, length, precision)
        cases += [
            work(layout, batch_size, lora_rank, task, count, file if task == "predict" else None)
            for layout, count in product(own_layouts, sorted(counts))
        ]
    return list(dict.fromkeys(cases))


def _checked_devices(count: int) -> int:
    present = jax.local_device_count()
    if check_number("--devices", count, 1, math.inf) <= present:
        return count
    advice = f" To simulate more on the CPU, set JAX_NUM_CPU_DEVICES={count}."
    raise InputError(
        f"--devices asks for {count}, but this machine has {present}."
        + (advice if this_device().is_host else "")
    )


@dataclass(frozen=True)
class PeerCase:
    """`kind` is `usual`, `best`, or `compiled`, which is `best` under `torch.compile`."""

    kind: str
    precision: str
    device: str
    task: str
    size: str
    preset: str
    length: int
    batch_size: int
    lora_rank: int
    members: int
    answers: int | None


def require_pytorch() -> None:
    """Refuse unless PyTorch can run on the very device that JAX uses."""
    device = this_device()
    if device.platform not in _TORCH_DEVICES:
        raise InputError(f"--peer needs a CPU or a GPU, and this is a {device.name}.")
    if importlib.util.find_spec("torch") is None:
        raise InputError('--peer needs PyTorch. In jaxuq\'s folder, run: pip install ".[peers]"')
    try:
        sees_device = device.is_host or call_in_child("torch.cuda:is_available")
    except ChildFailed as error:
        raise InputError(f"--peer needs PyTorch, which does not start. {error}") from None
    if not sees_device:
        raise InputError(f"--peer needs a PyTorch that can use the {device.name}. This one cannot.")


def list_peers(cases: Sequence[Case]) -> list[PeerCase]:
    device = this_device()
    # A GPU without bfloat16, such as a T4, has float16, and PyTorch's users train in that.
    without_bfloat16 = "float32" if device.is_host else "float16"
    fastest = "bfloat16" if device.fast_bfloat16 else without_bfloat16
    if device.is_host:  # there torch.compile needs a C++ compiler, and was measured to be slower
        kinds = {"usual": "float32", "best": fastest}
    else:
        kinds = {"usual": fastest, "best": fastest, "compiled": fastest}
    peers = [
        PeerCase(
            kind,
            precision,
            _TORCH_DEVICES[device.platform],
            **{name: getattr(case, name) for name in WORKLOAD},
            # Members train one after another, so any number has the speed of one.
            members=1 if case.task == "train" else case.members,
            answers=case.answers,
        )
        for case in cases
        for kind, precision in kinds.items()
    ]
    return list(dict.fromkeys(peers))


def run_peers(cases: Sequence[Case], timing: Timing) -> dict[str, Any]:
    """In another process, so that the two libraries share no CUDA library, thread or memory."""
    peers = [asdict(peer) for peer in list_peers(cases)]
    try:
        function = "jaxuq.bench.torch_peer:time_peers"
        return call_in_child(function, peers, timing.repeats, timing.seconds, JAX_PLATFORMS="cpu")
    except ChildFailed as error:
        return {"versions": {}, "results": [peer | describe_failure(error) for peer in peers]}
