"""Running whatever the store does not hold yet."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import jaxuq
from jaxuq.compare.config import Comparison
from jaxuq.compare.fitting import Job, Tested, fit_regressors, fit_scorers
from jaxuq.compare.folds import Fold, FoldedData
from jaxuq.compare.store import FoldResult, keep, recall
from jaxuq.compare.unusual import doubt
from jaxuq.methods.calibration import by_target
from jaxuq.tables.wording import printable

logger = logging.getLogger(__name__)


def run_folds(
    comparison: Comparison, datasets: Sequence[FoldedData], folder: Path, *, again: bool
) -> list[FoldResult]:
    """Every fold's result, each kept in `folder` as soon as it is finished."""
    results: list[FoldResult] = []
    for data in datasets:
        waiting = []
        for job in _jobs(comparison, data):
            kept = [None if again else recall(folder, key, job.entry.label) for key in job.keys]
            if all(kept):
                results += filter(None, kept)
            else:
                waiting.append(job)
        fit = fit_scorers if data.scales else fit_regressors
        for tested in fit(data, waiting, comparison.coverage):
            job, seconds = tested.job, tested.took.seconds
            for result in _by_item(data, tested):
                keep(folder, result)
                results.append(result)
            name = printable(f"{data.question} {', '.join(data.targets)}".strip())
            logger.info("%s, fold %d: %s took %.1f s", name, job.number, job.entry.label, seconds)
    return results


def _jobs(comparison: Comparison, data: FoldedData) -> Iterator[Job]:
    for number, (train, test) in enumerate(data.folds):
        for entry in comparison.methods:
            if entry.run_folds is not None and number >= entry.run_folds:
                continue
            fold = Fold(train, test)
            if entry.max_train_rows is not None and len(train) > entry.max_train_rows:
                shuffled = np.random.default_rng([comparison.seed, number]).permutation(train)
                fold = Fold(np.sort(shuffled[: entry.max_train_rows]), test)
            recipe = [jaxuq.__version__, entry.method, entry.settings, comparison.coverage]
            about = [data.question, data.targets, data.scales, number, len(test)]
            digest = _digest([recipe, about], data, np.concatenate(fold))
            yield Job(entry, number, fold, [f"{digest}-{i}" for i in range(len(data.targets))])


def _digest(description: list, data: FoldedData, rows: np.ndarray) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True, default=str).encode())
    parts = [part[rows] for part in (data.inputs, data.references, data.truth) if part is not None]
    for part in (rows, *parts):
        if part.dtype == object:
            digest.update(json.dumps(part.tolist()).encode())
        else:
            digest.update(part.tobytes())
    return digest.hexdigest()[:16]


def _by_item(data: FoldedData, tested: Tested) -> Iterator[FoldResult]:
    job, prediction = tested.job, by_target(tested.prediction)
    unusual = None if tested.unusual is None else doubt(by_target(tested.unusual))
    took = tested.took.split_among(len(data.targets))
    for index, (target, key) in enumerate(zip(data.targets, job.keys, strict=True)):
        truth = data.truth[job.fold.test, index]
        marked = ~np.isnan(truth)
        yield FoldResult(
            label=job.entry.label,
            method=job.entry.method,
            question=data.question,
            target=target,
            fold=job.number,
            key=key,
            seconds=took.seconds,
            cpu_seconds=took.cpu_seconds,
            scale=data.scales[index] if data.scales else None,
            prediction=prediction.target(index).rows(marked),
            truth=truth[marked],
            rows=job.fold.test[marked],
            megabytes=tested.megabytes / len(data.targets),
            unusual=None if unusual is None else unusual[:, index],
        )
