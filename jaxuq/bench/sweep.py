"""Every combination of the benchmark's options, as one JSON document."""

import logging
import os
import platform
from collections.abc import Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import jax

from jaxuq import __version__
from jaxuq.bench.measure import Case, matmul_rate, measure
from jaxuq.bench.workload import SIZES
from jaxuq.core.device import this_device
from jaxuq.core.errors import InputError
from jaxuq.core.settings import check_choice, check_number
from jaxuq.estimators.presets import PRESETS

logger = logging.getLogger(__name__)

SCHEMA = 1
_PRECISIONS, _LAYOUTS = ("float32", "bfloat16"), ("vmap", "map")
_SHORT_NAMES = {"bf16": "bfloat16", "f32": "float32", "fp32": "float32"}


def run_sweep(
    *,
    members: Sequence[int],
    lengths: Sequence[int],
    precisions: Sequence[str],
    layouts: Sequence[str],
    preset: str,
    size: str | None,
    batch_size: int,
    lora_rank: int,
    profile: Path | None,
) -> dict[str, Any]:
    """An empty option takes its default. A case that does not fit in memory is listed as such."""
    on_cpu = this_device().is_host
    precisions = [
        check_choice("--precision", _SHORT_NAMES.get(p, p), _PRECISIONS)
        for p in precisions or _PRECISIONS
    ]
    combinations = product(
        [check_choice("--size", size or ("minilm" if on_cpu else "base"), SIZES)],
        [check_choice("--preset", preset, PRESETS)],
        [
            check_number("--members", n, 1, 1024)
            for n in members or ((1, 5) if on_cpu else (1, 5, 16, 32))
        ],
        [check_number("--length", n, 16, 512) for n in lengths or (128,)],
        precisions,
        [check_choice("--layout", layout, _LAYOUTS) for layout in layouts or _LAYOUTS],
    )
    cases = [Case(*combination, batch_size, lora_rank) for combination in combinations]
    if len(set(layouts or _LAYOUTS)) > 1:  # one member runs the same way under both
        cases = [case for case in cases if case.members > 1 or case.layout == "map"]
    rates = {precision: matmul_rate(precision) for precision in precisions}
    results = []
    for number, case in enumerate(cases, 1):
        logger.info(
            "Case %d of %d: %d member(s), %d tokens a row, %s, %s.",
            number,
            len(cases),
            case.members,
            case.length,
            case.precision,
            case.layout,
        )
        try:
            results.append(asdict(case) | measure(case, profile))
        except InputError as refusal:
            results.append(asdict(case) | {"skipped": str(refusal)})
    device = {
        "platform": this_device().platform,
        "kind": jax.devices()[0].device_kind,
        "count": jax.device_count(),
        "host": f"{platform.machine()}, {os.cpu_count()} cores",
        "matmul_flops": rates,
    }
    versions = {"jaxuq": __version__, "jax": jax.__version__}
    return {"schema": SCHEMA, "versions": versions, "device": device, "results": results}
