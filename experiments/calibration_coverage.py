"""How often a curve's intervals hold the truth, and how often χ² doubts stated uncertainties.

python experiments/calibration_coverage.py --out experiments/results/calibration-coverage.json
"""

import argparse
import json
import logging

import numpy as np

from jaxuq import Regressor

STANDARDS = np.array([1.0, 2, 5, 10, 20, 30, 50, 70, 85, 100])
SAMPLES = np.array([1.0, 1.5, 7, 25, 60, 100])
CURVES = {
    "line": (lambda x: 0.5 + 2 * x, {}),
    "quadratic": (lambda x: 0.5 + 2 * x - 0.004 * x**2, {"degree": 2}),
}
FITS = {
    "line": ("fisher", {}),
    "degree 8": ("fisher", {"degree": 8}),
    "formula": ("fisher", {"function": "a * exp(x / b)", "initial": {"a": 1, "b": 1}}),
    "deming": ("deming", {}),
}


def coverage(curve: str, weighted: bool, calibrations: int = 1000) -> list[float]:
    """At each of `SAMPLES`, under 2% proportional noise. No reading states its uncertainty."""
    law, settings = CURVES[curve]
    generator, held = np.random.default_rng(0), []
    for _ in range(calibrations):
        signal = law(STANDARDS) * generator.normal(1, 0.02, len(STANDARDS))
        stated = 0.02 * signal if weighted else None
        model = Regressor("fisher", settings=settings)
        model.fit(STANDARDS[:, None], signal, target_uncertainty=stated)
        found = model.invert(law(SAMPLES) * generator.normal(1, 0.02, (20, len(SAMPLES))))
        misses = np.abs(found.mean - np.tile(SAMPLES, 20))
        held.append((misses <= 1.96 * np.sqrt(found.variance)).reshape(20, -1))
    return np.mean(held, axis=(0, 1)).round(3).tolist()


def range_coverage(method: str, settings: dict, rows: int, fits: int = 1000) -> float:
    """Of the 90% ranges, where the law is none of the curves and the noise has heavy tails."""
    generator, held = np.random.default_rng(0), []
    for _ in range(fits):
        x = generator.uniform(0, 3, rows + 200)
        y = 1 + np.exp(x) + x * generator.standard_t(3, len(x)) / 2
        model = Regressor(method, settings=settings).fit(x[:rows, None], y[:rows])
        found = model.predict_distribution(x[rows:, None])
        held.append((found.low <= y[rows:]) & (y[rows:] <= found.high))
    return round(float(np.mean(held)), 3)


def doubted(method: str, rows: int, factor: float, fits: int) -> float:
    """The share of fits that warn, where the true noise is `factor` times what is stated."""
    generator, x = np.random.default_rng(0), np.linspace(0, 5, rows)
    truth, stated = np.sin(x) if method == "gp" else x, 0.02 + 0.02 * x
    warned = 0
    for _ in range(fits):
        y = generator.normal(truth, factor * stated)
        model = Regressor(method, calibration=0).fit(x[:, None], y, target_uncertainty=stated)
        warned += not model.chi_squared().agrees
    return warned / fits


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--out", required=True)
    out = parser.parse_args().out
    logging.getLogger("jaxuq").setLevel(logging.ERROR)
    results = {"samples": SAMPLES.tolist()}
    for curve, weighted in (("line", False), ("line", True), ("quadratic", True)):
        results[f"coverage, {curve}, {'' if weighted else 'un'}weighted"] = coverage(
            curve, weighted
        )
    for name, fit in FITS.items():
        results[f"ranges, {name}"] = {rows: range_coverage(*fit, rows) for rows in (45, 200)}
    for method, fits in (("fisher", 500), ("gp", 100)):
        for rows in (10, 40):
            shares = {str(f): doubted(method, rows, f, fits) for f in (0.5, 1, 2, 5)}
            results[f"warned, {method}, {rows} rows"] = shares
    with open(out, "w") as file:
        lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(v)}" for name, v in results.items())
        file.write(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
