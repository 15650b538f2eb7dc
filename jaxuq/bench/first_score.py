"""All that a new process does before its first score. Its imports are part of the timing."""

import time

import jax

from jaxuq import text
from jaxuq.bench.workload import SHORT_ANSWER, make_head


def first_score(folder: str, precision: str) -> float:
    """The time at which the score is known."""
    ensemble = text.load(folder, make_head).on(jax.local_devices()[:1])
    text.apply(ensemble, [SHORT_ANSWER], precision=precision)
    return time.time()
