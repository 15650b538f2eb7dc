"""What to time: every combination of the benchmark's options."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import jax

from jaxuq.bench.results import TASKS
from jaxuq.bench.workload import SIZES
from jaxuq.core import InputError, check_choice, check_number, this_device
from jaxuq.scoring.presets import PRESETS
from jaxuq.text import PRECISIONS

_LAYOUTS = ("vmap", "map")
_SHORT_NAMES = {"bf16": "bfloat16", "f32": "float32", "fp32": "float32"}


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
    task: str = "train"
    devices: int = field(default_factory=jax.local_device_count)
    answers: int | None = None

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
