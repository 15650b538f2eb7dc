"""Whether the device computes what a CPU does: a few steps of training, then a prediction."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from scipy.special import expit

from jaxuq import text
from jaxuq.bench.child import ChildFailed, call_in_child
from jaxuq.bench.workload import (
    as_texts,
    loss,
    make_head,
    random_answers,
    random_backbone,
    random_scores,
)
from jaxuq.core import InputError, this_device

STEPS = 4
# The most that a predicted score, from 0 to 1, may differ from the CPU's in float32.
TOLERANCES = {"float32": 1e-4, "bfloat16": 1e-2}
_LEARNING_RATE = 3e-3


def check_device(precisions: Iterable[str], devices: int) -> dict[str, Any]:
    """Members train at once, on each of `devices`. The CPU trains them one after another."""
    members = max(devices, 2)
    with ThreadPoolExecutor(1) as pool:
        # In this process the CPU would run the program that was written for the device.
        reference = pool.submit(
            call_in_child, f"{__name__}:on_the_cpu", members, JAX_PLATFORMS="cpu"
        )
        found = {name: trained_scores(members, name, devices) for name in precisions}
    try:
        cpu, expected = reference.result()
    except ChildFailed as error:
        raise InputError(f"The check did not run on the CPU. {error} Give --no-check.") from None
    results = []
    for precision, scores in found.items():
        difference = float(np.abs(scores - expected).max())
        results.append(
            {
                "precision": precision,
                "difference": difference if np.isfinite(difference) else None,
                "tolerance": TOLERANCES[precision],
                "passed": difference <= TOLERANCES[precision],
            }
        )
    passed = all(result["passed"] for result in results)
    return {"passed": passed, "steps": STEPS, "cpu": cpu, "results": results}


def on_the_cpu(members: int) -> tuple[str, list[list[float]]]:
    return this_device().name, trained_scores(members, "float32", 1, at_once=False).tolist()


def trained_scores(members: int, precision: str, devices: int, at_once: bool = True) -> np.ndarray:
    """`[member, answer]`, after `STEPS` steps of the tiny encoder, with dropout."""
    texts = as_texts(random_answers(32, 32).answers)
    backbone, chosen = random_backbone("tiny", "paper"), jax.local_devices()[:devices]
    answers = text.encode(backbone, texts, window=32)
    options = text.Options(
        precision=precision,
        chunk=members // devices if at_once else 1,
        devices=chosen,
        steps_per_epoch=STEPS,
        fill_batches=True,
        label="Checking",
    )
    try:
        ensemble = text.fit(
            backbone,
            make_head,
            loss,
            answers,
            random_scores(len(texts)),
            members=members,
            epochs=1,
            learning_rate=_LEARNING_RATE,
            head_learning_rate=_LEARNING_RATE,
            options=options,
        )
    except InputError:  # every member diverged, which none does on a sound device
        return np.full((members, len(answers)), np.nan)
    return expit(text.apply(ensemble.on(chosen), answers, precision=precision)[..., 0])
