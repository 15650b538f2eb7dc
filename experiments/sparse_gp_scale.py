"""The seconds and peak memory that `sparse-gp` takes on a large synthetic table.

python experiments/sparse_gp_scale.py --out experiments/results/sparse_gp_scale.json
"""

import argparse
import json
import os
import resource
import time
from pathlib import Path

import numpy as np
from sklearn.datasets import make_friedman1

from jaxuq import Regressor


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    x, y = make_friedman1(arguments.rows, n_features=8, noise=1.0, random_state=0)
    new, new_y = make_friedman1(5000, n_features=8, noise=1.0, random_state=1)
    started = time.perf_counter()
    model = Regressor("sparse-gp", calibration=0).fit(x, y)
    seconds = time.perf_counter() - started
    prediction = model.predict_distribution(new)
    result = {
        "data": "Friedman 1, 8 features, noise of standard deviation 1",
        "rows": arguments.rows,
        "cores": len(os.sched_getaffinity(0)),
        "fit_seconds": round(seconds, 1),
        # Linux counts in KiB.
        "peak_gigabytes": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-9, 2),
        "test_rmse": round(float(np.sqrt(np.mean((prediction.mean - new_y) ** 2))), 4),
        "aleatoric_deviation": round(float(np.sqrt(prediction.aleatoric.mean())), 4),
    }
    print(text := json.dumps(result, indent=2))
    if arguments.out:
        arguments.out.write_text(text + "\n")


if __name__ == "__main__":
    main()
