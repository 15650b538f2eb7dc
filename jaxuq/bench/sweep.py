"""The whole benchmark: the check, the device's own rates, the peers and every case."""

import gc
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime

import jax

from jaxuq.bench import machine
from jaxuq.bench.cases import Case
from jaxuq.bench.check import check_device
from jaxuq.bench.meters import Timing
from jaxuq.bench.peer import require_pytorch, run_peers
from jaxuq.bench.prediction import time_prediction
from jaxuq.bench.results import (
    SCHEMA,
    WORKLOAD,
    Record,
    agreeing,
    describe_failure,
    measured,
    peers_of,
)
from jaxuq.bench.tables import check_sentence
from jaxuq.bench.training import time_training
from jaxuq.core import InputError, unused_gpu_advice

logger = logging.getLogger(__name__)

_TIMERS = {"train": time_training, "predict": time_prediction}


def run_cases(
    cases: Sequence[Case], timing: Timing, *, peer: bool = False, check: bool = True
) -> Iterator[Record]:
    """The JSON document after each case, so that a run that is stopped loses only one."""
    if peer:
        require_pytorch()
    if advice := unused_gpu_advice():
        logger.warning("%s", advice)
    precisions = list(dict.fromkeys(case.precision for case in cases))
    verdict = None
    if check:
        logger.info("Checking the device against the CPU.")
        verdict = check_device(precisions, max(case.devices for case in cases))
        logger.info("%s", check_sentence(verdict))
    # The peers go first, because JAX never gives back the memory that it takes on a GPU.
    peers: Record = {"versions": {}, "results": []}
    if peer:
        logger.info("Timing PyTorch.")
        peers = run_peers(cases, timing)
    header = {
        "schema": SCHEMA,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": machine.versions() | peers["versions"],
        "device": machine.describe_device(precisions),
        "check": verdict,
        "repeats": timing.repeats,
        "peers": peers["results"],
    }
    results = []
    for number, case in enumerate(cases, 1):
        logger.info("Case %d of %d: %s.", number, len(cases), case)
        results.append(asdict(case) | measure_or_excuse(case, timing))
        if "skipped" in results[-1]:
            logger.warning("Skipped: %s", results[-1]["skipped"])
        else:
            results[-1] |= relative_speeds(results[-1], results, peers["results"])
        yield header | {"complete": number == len(cases), "results": list(results)}


def relative_speeds(result: Record, results: list[Record], peers: list[Record]) -> Record:
    """Against the same case on the fewest devices, and on one device against each peer."""
    speed, devices = result["tokens_per_second"], result["devices"]
    alike = agreeing(measured(results), result, (*WORKLOAD, "members", "precision", "layout"))
    fewest = min(alike, key=lambda other: other["devices"])
    efficiency = (speed / devices) / (fewest["tokens_per_second"] / fewest["devices"])
    rivals = peers_of(result, measured(peers)) if devices == 1 else []
    return {
        "scaling_efficiency": efficiency if fewest is not result or devices == 1 else None,
        "times_peer": {peer["kind"]: speed / peer["tokens_per_second"] for peer in rivals},
    }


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
