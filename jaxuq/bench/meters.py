"""Measuring compilation, memory and repeated speed."""

import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import psutil
from jax.experimental.compilation_cache.compilation_cache import reset_cache

# Timing a first score saves the model, and eight members of BERT-base take 3 GB of disk.
MOST_MEMBERS_TO_SAVE = 8


@dataclass(frozen=True)
class Timing:
    """How a case is timed.

    Attributes:
        seconds: The least that one repeat lasts.
        profile: A folder for a trace of the repeats.
        first_score: Whether to time a new process too, from its start to its first score.
    """

    repeats: int = 3
    seconds: float = 1.0
    profile: Path | None = None
    first_score: bool = False

    def traced(self) -> contextlib.AbstractContextManager[Any]:
        return jax.profiler.trace(self.profile) if self.profile else contextlib.nullcontext()


def speed_figures(rates: Sequence[float]) -> dict[str, Any]:
    """From each repeat's tokens a second. One repeat has no spread.

    >>> speed_figures([90, 100, 120])["spread"]
    0.3
    """
    median = statistics.median(rates)
    return {
        "tokens_per_second": median,
        "tokens_per_second_repeats": list(rates),
        "spread": (max(rates) - min(rates)) / median if len(rates) > 1 else None,
    }


def seconds_a_call(call: Callable[[], Any], seconds: float) -> float:
    """The mean time of one call, and of more until `seconds` have passed."""
    calls, started = 0, time.perf_counter()
    while not calls or time.perf_counter() - started < seconds:
        call()
        calls += 1
    return (time.perf_counter() - started) / calls


def repeated_speed(one_pass: Callable[[], Any], tokens: int, timing: Timing) -> dict[str, Any]:
    """The `speed_figures` of a call that reads so many tokens, and has run before."""
    with timing.traced():
        seconds = [seconds_a_call(one_pass, timing.seconds) for _ in range(timing.repeats)]
    return speed_figures([tokens / each for each in seconds])


def waiting_time(call: Callable[[], Any], timing: Timing) -> float:
    """The median time of a short call, after a first one that may compile."""
    call()
    return statistics.median(seconds_a_call(call, timing.seconds / 10) for _ in range(7))


@contextlib.contextmanager
def compiling_anew() -> Iterator[dict[str, float]]:
    """Run a block with no compiled program at hand. The figure is filled in at its end."""
    figures: dict[str, float] = {}
    spans: list[tuple[float, float]] = []

    def record(event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):  # tracing, lowering, and XLA's own work
            spans.append((start_time, end_time))

    used_disk_cache = jax.config.values["jax_enable_compilation_cache"]
    jax.clear_caches()
    _use_disk_cache(False)
    jax.monitoring.register_event_time_span_listener(record)
    try:
        yield figures
    finally:
        jax.monitoring.unregister_event_time_span_listener(record)
        _use_disk_cache(used_disk_cache)
    figures["compile_only_seconds"] = _covered(spans)


def _use_disk_cache(enabled: bool) -> None:
    jax.config.update("jax_enable_compilation_cache", enabled)
    reset_cache()  # JAX reads the setting only once


def _covered(spans: list[tuple[float, float]]) -> float:
    """The time within any span. They nest, as one function's tracing includes another's.

    >>> _covered([(1, 2), (0, 4), (6, 7)])
    5.0
    """
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


@contextlib.contextmanager
def peak_memory() -> Iterator[dict[str, int]]:
    """Sampled, because a device's own peak counter cannot be reset between cases."""
    device, done = jax.local_devices()[0], threading.Event()

    def in_use() -> int:
        stats = device.memory_stats()
        if not stats:
            return psutil.Process().memory_info().rss
        # A TPU counts a running program's scratch memory apart, as reserved.
        return stats["bytes_in_use"] + stats.get("bytes_reserved", 0)

    def watch() -> None:
        while not done.wait(0.01):
            figures["peak_memory_bytes"] = max(figures["peak_memory_bytes"], in_use())

    figures = {"peak_memory_bytes": in_use()}
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield figures
    finally:
        done.set()
        watcher.join()
