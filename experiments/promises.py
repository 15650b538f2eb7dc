"""How often the review promises fail, and how much marking they save.

The held-out predictions that `jaxuq compare` kept for an item are taken as the population.
Calibration samples are drawn from it with replacement, and each sample's threshold is judged on
the whole population. The naive threshold is the highest that meets the target on the sample.

    python experiments/promises.py runs/asap-sas --method hybrid --out promises.csv
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxuq.compare.store import FoldResult, load_results
from jaxuq.core import concatenate_rows
from jaxuq.functional import error_rate_threshold, rmse_threshold
from jaxuq.methods.calibration import CalibrationSet
from jaxuq.scoring.review.risk import Evidence, gather_evidence


def outcomes(population: Evidence, thresholds: np.ndarray, squared: bool) -> tuple[np.ndarray, ...]:
    """For each threshold, the share accepted and their error rate, or else the final RMSE."""
    order = np.argsort(population.risk)
    accepted = np.searchsorted(population.risk[order], thresholds, side="right")
    loss = np.append(0.0, population.loss[order].cumsum())[accepted]
    error = np.sqrt(loss / len(order)) if squared else loss / accepted.clip(min=1)
    return accepted / len(order), error


def naive_threshold(sample: Evidence, target: float, squared: bool) -> float:
    thresholds = sample.risk[np.isfinite(sample.risk)]
    return thresholds[outcomes(sample, thresholds, squared)[1] <= target].max(initial=-np.inf)


def measure(
    population: Evidence,
    target: float,
    *,
    squared: bool,
    rows: int,
    samples: int,
    confidence: float,
) -> dict[str, float]:
    generator, worst = np.random.default_rng(0), population.worst.max()
    promised, naive = np.empty((2, samples))
    for index in range(samples):
        sample = population.rows(generator.integers(len(population.risk), size=rows))
        naive[index] = naive_threshold(sample, target, squared)
        if squared:
            promised[index] = rmse_threshold(
                sample.risk, sample.loss, target, confidence, worst=worst
            )
        else:
            promised[index] = error_rate_threshold(sample.risk, sample.loss, target, confidence)
    (accepted, error), (naive_accepted, naive_error) = (
        outcomes(population, thresholds, squared) for thresholds in (promised, naive)
    )
    return {
        "failed": np.mean(error > target),
        "naive_failed": np.mean(naive_error > target),
        "accepted": accepted.mean(),
        "accepted_median": np.median(accepted),
        "none_accepted": np.mean(accepted == 0),
        "naive_accepted": naive_accepted.mean(),
    }


def as_population(results: Sequence[FoldResult]) -> CalibrationSet:
    prediction = concatenate_rows([result.prediction for result in results])
    return CalibrationSet(prediction, np.concatenate([result.truth for result in results]))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where `jaxuq compare` kept its folds")
    parser.add_argument("--method", default="hybrid", help="a label in that folder")
    parser.add_argument("--questions", nargs="*", help="all if absent")
    parser.add_argument("--rows", type=int, default=330, help="calibration rows for each item")
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--confidence", type=float, default=0.9)
    parser.add_argument("--error-rates", nargs="*", type=float, default=[0.05, 0.1, 0.15])
    parser.add_argument("--rmses", nargs="*", type=float, default=[0.3])
    parser.add_argument("--out", type=Path, help="a CSV file for the table")
    options = parser.parse_args(arguments)

    items: dict[str, list[FoldResult]] = {}
    for result in load_results(options.folder):
        chosen = not options.questions or result.question in options.questions
        if chosen and result.label == options.method:
            items.setdefault(result.item, []).append(result)
    if not items:
        parser.error(f"{options.folder} holds no such results of {options.method}")
    sizes = dict.fromkeys(sorted(items, key=lambda item: (len(item), item)), options.rows)
    if len(items) > 1:
        sizes["all together"] = options.rows * len(items)
        items["all together"] = [result for results in items.values() for result in results]

    lines = []
    for squared, targets in ((False, options.error_rates), (True, options.rmses)):
        for target in targets:
            for item, rows in sizes.items():
                population = gather_evidence(as_population(items[item]), squared=squared)
                settings = {
                    "rows": rows,
                    "samples": options.samples,
                    "confidence": options.confidence,
                }
                about = {
                    "promise": "rmse" if squared else "error rate",
                    "target": target,
                    "item": item,
                }
                found = measure(population, target, squared=squared, **settings)
                lines.append(about | {"population": len(population.risk)} | settings | found)
    table = pd.DataFrame(lines).round(3)
    print(table.to_string(index=False))
    if options.out:
        table.to_csv(options.out, index=False)


if __name__ == "__main__":
    main()
