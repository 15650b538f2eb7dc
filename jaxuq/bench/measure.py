"""Timing the real training step, and the device's plain matrix product."""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from jaxuq.bench.workload import SIZES, WORDS, random_answers, random_weights, useful_flops
from jaxuq.core.scale import Scale
from jaxuq.core.settings import Settings
from jaxuq.data.packing import bucket, choose_geometry
from jaxuq.data.windows import cut_windows
from jaxuq.estimators.presets import shared_layers
from jaxuq.methods.scoring.gaussian import OBJECTIVE
from jaxuq.methods.scoring.grid import Grid
from jaxuq.nn.products import multiply
from jaxuq.nn.scoring import Architecture
from jaxuq.training.batches import MemberBatches
from jaxuq.training.fine_tuning import STEPS_PER_CALL, programs
from jaxuq.training.members import word_rows
from jaxuq.training.objective import starting_bias
from jaxuq.training.planning import plan_layout, this_device
from jaxuq.training.reader import Encoded

_SECONDS = 2.0


@dataclass(frozen=True)
class Case:
    size: str
    preset: str
    members: int
    length: int
    precision: str
    layout: str
    batch_size: int
    lora_rank: int


@cache
def matmul_rate(precision: str) -> float:
    """Floating-point operations a second, in the best of a few large square products."""
    size = 1536 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size), jnp.dtype(precision))
    product = jax.jit(
        multiply if precision == "bfloat16" else partial(jnp.dot, precision="highest")
    )
    seconds = []
    for _ in range(8):
        started = time.perf_counter()
        jax.block_until_ready([product(matrix, matrix) for _ in range(3)])
        seconds.append((time.perf_counter() - started) / 3)
    return 2 * size**3 / min(seconds)


def measure(case: Case, profile: Path | None) -> dict[str, Any]:
    """Steady-state figures, with the packing of batches on the host included."""
    config = SIZES[case.size]
    local = case.members // np.gcd(case.members, jax.device_count())
    chunk = int(local) if case.layout == "vmap" else 1
    settings = Settings(precision=case.precision, chunk=chunk, lora_rank=case.lora_rank)
    shared = shared_layers(case.preset, config, settings)
    table = 0 if shared or case.lora_rank else bucket(WORDS, least=256)
    architecture = Architecture(config, shared, table, case.lora_rank, settings.pooling, 1, 0)
    answers = random_answers(case.batch_size * STEPS_PER_CALL * 8, case.length)
    geometry = choose_geometry(answers.lengths(), case.length, case.batch_size)
    compute, layout = plan_layout(architecture, geometry, case.members, settings, this_device())

    generator, rows = np.random.default_rng(0), np.arange(len(answers.answers))
    windows = cut_windows(answers, case.length)
    hidden = (
        generator.standard_normal((len(windows.tokens), config.width), np.float32)
        if shared
        else None
    )
    scores = generator.integers(0, 4, (len(rows), 1))
    targets = Grid([[Scale(0, 3)]]).targets(scores, np.zeros(len(rows), int), 0)
    source = MemberBatches(Encoded(windows, hidden), targets, rows, geometry, share=1, seed=0)
    lookup = word_rows(architecture, np.arange(WORDS))

    def batches(epoch: int, first: int) -> Any:
        steps = range(first, first + STEPS_PER_CALL)
        arrays = source.arrays(case.members, epoch, steps, lookup, layout.data_shards)
        return layout.place(arrays, "member", None, "data")

    weights = random_weights(config)
    own = {name: w for name, w in weights.items() if architecture.trains(name)}
    frozen = {n: w for n, w in weights.items() if architecture.reads(n) and n not in own}
    start, steps = programs(architecture, OBJECTIVE, case.members, compute, layout)
    with _peak_memory() as peak:
        started = time.perf_counter()
        state = start(
            *layout.place((own, frozen)), starting_bias(targets, rows, 0), np.uint32(0), 10**6, 1e-5
        )
        state, losses = jax.block_until_ready(steps(state, batches(0, 0), 0))
        compile_seconds = time.perf_counter() - started
        state, losses = jax.block_until_ready(steps(state, batches(0, 0), 1))

        calls: list[tuple[int, int]] = []
        with jax.profiler.trace(profile) if profile else contextlib.nullcontext():
            started = time.perf_counter()
            while time.perf_counter() - started < _SECONDS:
                epoch, call = divmod(len(calls), source.steps_per_epoch // STEPS_PER_CALL)
                calls.append((epoch, call * STEPS_PER_CALL))
                placed = batches(*calls[-1])
                losses.block_until_ready()
                state, losses = steps(state, placed)
                if jax.default_backend() == "cpu":
                    losses.block_until_ready()
            losses.block_until_ready()
            seconds = time.perf_counter() - started

    used = [
        window
        for member in range(case.members)
        for epoch, first in calls
        for packed in source.epoch(member, epoch)[first : first + STEPS_PER_CALL]
        for row in packed
        for window in row
    ]
    lengths, member_steps = windows.lengths[used], case.members * len(calls) * STEPS_PER_CALL
    rate = useful_flops(architecture, lengths) / seconds / jax.device_count()
    return {
        "tokens_per_second": lengths.sum() / seconds,
        "tokens_per_member_step": lengths.sum() / member_steps,
        "row_fill": lengths.sum() / (member_steps * geometry.rows * geometry.length),
        "compile_seconds": compile_seconds,
        "peak_memory_bytes": peak[0],
        "matmul_share": rate / matmul_rate(case.precision),
        "remat": compute.remat,
    }


@contextlib.contextmanager
def _peak_memory() -> Iterator[list[int]]:
    """Sampled, because a device's own peak counter cannot be reset between cases."""
    device, peak, done = jax.local_devices()[0], [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            stats = device.memory_stats()
            now = stats["bytes_in_use"] if stats else psutil.Process().memory_info().rss
            peak[0] = max(peak[0], now)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()
