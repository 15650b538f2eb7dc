"""Timing one case, whatever its task."""

import gc
from pathlib import Path

import jax

from jaxuq.bench.cases import Case
from jaxuq.bench.machine import matmul_rate
from jaxuq.bench.meters import Timing
from jaxuq.bench.prediction import time_prediction
from jaxuq.bench.results import Record, describe_failure
from jaxuq.bench.training import time_training
from jaxuq.core import InputError

__all__ = ["Case", "matmul_rate", "measure", "measure_or_excuse"]
_TIMERS = {"train": time_training, "predict": time_prediction}


def measure(case: Case, profile: Path | None = None) -> Record:
    """The case's figures, as docs/benchmark.md lists them."""
    return _TIMERS[case.task](case, Timing(profile=profile))


def measure_or_excuse(case: Case, timing: Timing) -> Record:
    """Its figures, or why the device could not run it."""
    gc.collect()  # the last case's arrays may hang in cycles, such as an error's traceback
    try:
        return _TIMERS[case.task](case, timing)
    except InputError as refusal:  # the planner foresees that the case cannot fit
        return {"skipped": str(refusal), "out_of_memory": True}
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        return describe_failure(error)
    except ValueError as error:  # JAX raises this too, where an allocation fails
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return describe_failure(error)
