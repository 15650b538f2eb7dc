"""What `jaxuq propagate` costs on 10,000 rows, and how exact its Monte Carlo interval is.

python experiments/propagate_cost.py --out experiments/results/propagate-cost.json
"""

import argparse
import json
import logging
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from jaxuq.measurement.propagation import propagate

ROWS = 10_000
# GUM, example H.2.
OPTIONS = """--formula V*cos(phi)/I --input-uncertainty V=0.0032 --input-uncertainty I=9.5e-6
--input-uncertainty phi=0.00075 --input-correlation V,I=-0.36 --input-correlation V,phi=0.86
--input-correlation I,phi=-0.65 rows.csv --out out.csv"""


def cost() -> dict[str, float]:
    """Of the whole command, in a process of its own."""
    values = np.random.default_rng(0).uniform(0.9, 1.1, (ROWS, 3)) * [4.999, 0.019661, 1.04446]
    with TemporaryDirectory() as folder:
        pd.DataFrame(values, columns=["V", "I", "phi"]).to_csv(
            Path(folder, "rows.csv"), index=False
        )
        command, start = [sys.executable, "-m", "jaxuq", "propagate"], time.perf_counter()
        subprocess.run(command + OPTIONS.split(), cwd=folder, check=True, capture_output=True)
        seconds = time.perf_counter() - start
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds, gigabytes = used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e9
    return {"seconds": seconds, "cpu_seconds": cpu_seconds, "gigabytes": gigabytes}


def interval_error(inputs: int) -> dict[str, float]:
    """Of the 95% interval's ends, in standard uncertainties, for random sums of normal inputs."""
    names, generator = [f"x{number}" for number in range(inputs)], np.random.default_rng(0)
    stated = {name: generator.exponential(size=300) for name in names}
    found = propagate(" + ".join(names), dict.fromkeys(names, 0), stated)
    errors = np.abs(np.abs([found.low, found.high]) / found.first_order_variance**0.5 - 1.959964)
    return {f"worst_error_{inputs}_inputs": errors.max()}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--out", type=Path, required=True)
    out = parser.parse_args().out
    logging.getLogger("jaxuq").setLevel(logging.ERROR)
    results = cost() | interval_error(1) | interval_error(3) | interval_error(10)
    out.write_text(json.dumps({k: round(v, 3) for k, v in results.items()}, indent=2) + "\n")


if __name__ == "__main__":
    main()
