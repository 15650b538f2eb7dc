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

from jaxuq.bench.workload import WORDS, random_answers, random_backbone, useful_flops
from jaxuq.core.device import this_device
from jaxuq.core.scale import Scale
from jaxuq.methods.scoring.gaussian import ENSEMBLE
from jaxuq.methods.scoring.levels import SharedLevels
from jaxuq.methods.scoring.objective import starting_bias
from jaxuq.nn.products import multiply
from jaxuq.text import Options
from jaxuq.text.encoding import encode_tokens, geometry_for
from jaxuq.text.starting import prepare
from jaxuq.training.layout import MEMBERS, ROWS
from jaxuq.training.step import TrainSteps
from jaxuq.training.update import UpdateRule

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
    size = 1536 if this_device().is_host else 8192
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
    per_call = this_device().steps_per_call
    backbone = random_backbone(case.size, case.preset, case.lora_rank)
    tokens = random_answers(case.batch_size * per_call * 2, case.length)
    geometry = geometry_for(backbone, tokens.lengths(), case.batch_size, case.length)
    answers, rows = encode_tokens(backbone, tokens, geometry), np.arange(len(tokens.answers))
    scores = np.random.default_rng(0).integers(0, 4, (len(rows), 1))
    targets = SharedLevels([[Scale(0, 3)]]).targets(scores, np.zeros(len(rows), int), 0)
    local = -(-case.members // jax.device_count())
    options = Options(
        precision=case.precision,
        chunk=local if case.layout == "vmap" else 1,
        steps_per_epoch=per_call,
        vocabulary=backbone.vocabulary(np.arange(WORDS), 4096),
    )
    with _peak_memory() as peak:
        started = time.perf_counter()
        run = prepare(
            backbone,
            jax.tree_util.Partial(ENSEMBLE.make_head, starting_bias(targets, rows, 0)),
            ENSEMBLE.objective,
            answers,
            targets,
            [rows] * case.members,
            epochs=10_000,
            learning_rate=np.array(1e-5),
            seed=np.array(0),
            options=options,
        )
        source, layout = run.batches, run.layout
        steps = partial(TrainSteps(UpdateRule(run.loss, run.optimizer)), layout=layout)

        def batches(epoch: int) -> Any:
            return layout.place(source.steps(epoch, range(per_call)), MEMBERS, None, ROWS)

        state, losses = jax.block_until_ready(steps(layout.place_state(run.state), batches(0), 0))
        compile_seconds = time.perf_counter() - started
        state, losses = jax.block_until_ready(steps(state, batches(0), 1))

        calls = 0
        with jax.profiler.trace(profile) if profile else contextlib.nullcontext():
            started = time.perf_counter()
            while time.perf_counter() - started < _SECONDS:
                placed = batches(calls)
                calls += 1
                losses.block_until_ready()
                state, losses = steps(state, placed)
                if this_device().is_host:
                    losses.block_until_ready()
            losses.block_until_ready()
            seconds = time.perf_counter() - started

    used = [
        window
        for member in range(case.members)
        for epoch in range(calls)
        for packed in source.packed(member, epoch)
        for row in packed
        for window in row
    ]
    lengths, member_steps = answers.windows.lengths[used], case.members * calls * per_call
    rate = useful_flops(backbone, lengths) / seconds / jax.device_count()
    return {
        "tokens_per_second": lengths.sum() / seconds,
        "tokens_per_member_step": lengths.sum() / member_steps,
        "row_fill": lengths.sum() / (member_steps * geometry.rows * geometry.length),
        "compile_seconds": compile_seconds,
        "peak_memory_bytes": peak[0],
        "matmul_share": rate / matmul_rate(case.precision),
        "remat": run.loss.compute.remat,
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
