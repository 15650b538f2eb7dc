"""How much of the calibration error of `p_error` is the noise of a small test set.

    python experiments/calibration_noise.py runs/asap-sas-cpu

Errors are drawn with exactly the stated chances, so whatever calibration error they show is noise.
"""

import argparse
from pathlib import Path

import numpy as np

from jaxuq.compare.store import load_results
from jaxuq.metrics import calibration_error

DRAWS = 1000


def report(label, groups):
    """`groups` holds which scores were wrong and their `p_error`; their figures are averaged."""
    generator = np.random.default_rng(0)
    measured = np.mean([calibration_error(wrong, stated) for wrong, stated in groups])
    noise = [
        np.mean([calibration_error(generator.random(len(p)) < p, p) for _, p in groups])
        for _ in range(DRAWS)
    ]
    low, high = np.quantile(noise, [0.025, 0.975])
    print(f"{label}: {measured:.3f}; noise alone {np.mean(noise):.3f} ({low:.3f} to {high:.3f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where `jaxuq compare` kept its folds")
    parser.add_argument("--method", default="hybrid")
    options = parser.parse_args()
    results = [each for each in load_results(options.folder) if each.label == options.method]
    folds = [(each.prediction.score != each.truth, each.prediction.p_error) for each in results]
    report("Mean over items", folds)
    report("All items together", [tuple(map(np.concatenate, zip(*folds, strict=True)))])
    for result, (wrong, stated) in zip(results, folds, strict=True):
        print(f"{result.item}: {wrong.mean():.1%} wrong, {stated.mean():.1%} stated")


if __name__ == "__main__":
    main()
