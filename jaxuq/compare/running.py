"""Training and testing whatever the store does not hold yet."""

import hashlib
import inspect
import json
import logging
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

import jaxuq
from jaxuq.compare.config import FLOOR, Comparison, Entry
from jaxuq.compare.folds import Fold, FoldedData
from jaxuq.compare.ridge import NgramRidge
from jaxuq.compare.store import FoldResult, keep, recall
from jaxuq.compare.unusual import doubt, rows_out_of_range
from jaxuq.core.errors import InputError
from jaxuq.core.prediction import Prediction
from jaxuq.core.settings import Settings
from jaxuq.data.terminal import printable
from jaxuq.estimators.regressor import fit_many
from jaxuq.methods.scoring.registry import METHODS
from jaxuq.review.calibration import by_target

logger = logging.getLogger(__name__)


class _Job(NamedTuple):
    entry: Entry
    number: int
    fold: Fold
    keys: list[str]  # One for each target.


class _Tested(NamedTuple):
    """A job's predictions for the test rows and for unusual inputs, and what its model cost."""

    job: _Job
    prediction: Prediction
    seconds: float
    megabytes: float = np.nan
    unusual: Prediction | None = None


_Finished = Iterator[Any]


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
        fit = _fit_scorers if data.scales else _fit_regressors
        for finished in fit(data, waiting, comparison.coverage):
            tested = _Tested(*finished)
            job, seconds = tested.job, tested.seconds
            for result in _by_item(data, tested):
                keep(folder, result)
                results.append(result)
            name = printable(f"{data.question} {', '.join(data.targets)}".strip())
            logger.info("%s, fold %d: %s took %.1f s", name, job.number, job.entry.label, seconds)
    return results


def check_methods(comparison: Comparison) -> None:
    """A mistyped name should not turn up hours into a run."""
    known = [*METHODS, FLOOR]
    for entry in comparison.methods:
        if not comparison.of_text:
            _estimator(jaxuq.Regressor, entry)._method()
            continue
        if entry.method not in known:
            raise InputError(f"There is no method {entry.method!r}. Choose {', '.join(known)}.")
        if entry.method == FLOOR and entry.settings.keys() - {"seed", "calibration"}:
            raise InputError(f"The only settings of {FLOOR} are seed and calibration.")
        if entry.method != FLOOR:
            Settings.read(_estimator(jaxuq.Scorer, entry).settings)


def _jobs(comparison: Comparison, data: FoldedData) -> Iterator[_Job]:
    for number, (train, test) in enumerate(data.folds):
        for entry in comparison.methods:
            if entry.run_folds is not None and number >= entry.run_folds:
                continue
            fold = Fold(train, test)
            if len(train) > (entry.max_train_rows or len(train)):
                shuffled = np.random.default_rng([comparison.seed, number]).permutation(train)
                fold = Fold(np.sort(shuffled[: entry.max_train_rows]), test)
            recipe = [jaxuq.__version__, entry.method, entry.settings, comparison.coverage]
            about = [data.question, data.targets, data.scales, number, len(test)]
            digest = _digest([recipe, about], data, np.concatenate(fold))
            yield _Job(entry, number, fold, [f"{digest}-{i}" for i in range(len(data.targets))])


def _digest(description: list, data: FoldedData, rows: np.ndarray) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True, default=str).encode())
    parts = [part[rows] for part in (data.inputs, data.references, data.truth) if part is not None]
    for part in (rows, *parts):
        digest.update(
            json.dumps(part.tolist()).encode() if part.dtype == object else part.tobytes()
        )
    return digest.hexdigest()[:16]


def _fit_scorers(data: FoldedData, jobs: list[_Job], coverage: float) -> _Finished:
    from jaxuq.compare.sharing import SharingScorer, Training

    assert data.scales is not None
    for number in dict.fromkeys(job.number for job in jobs):
        trainings: dict[str, Training] = {}
        for job in sorted((job for job in jobs if job.number == number), key=_borrows):
            train, test = job.fold
            if job.entry.method == FLOOR:
                model: Any = NgramRidge(data.scales, **job.entry.settings)
                model.fit(data.inputs[train], data.truth[train])
                prediction = model.predict_distribution(data.inputs[test], coverage=coverage)
            else:
                scales = dict(zip(data.targets, data.scales, strict=True))
                model = _estimator(SharingScorer, job.entry, scale=scales)
                model.fit_sharing(
                    trainings,
                    **_texts(data, train),
                    scores=data.truth[train],
                    targets=data.targets,
                )
                prediction = model.predict_distribution(**_texts(data, test), coverage=coverage)
            yield job, prediction, model.training_seconds_


def _borrows(job: _Job) -> bool:
    """A method of one member goes last, to take that member from an ensemble."""
    return job.entry.method != FLOOR and METHODS[job.entry.method].single


def _fit_regressors(data: FoldedData, jobs: list[_Job], coverage: float) -> _Finished:
    for label in dict.fromkeys(job.entry.label for job in jobs):
        batch = [job for job in jobs if job.entry.label == label]
        tables = [(data.inputs[job.fold.train], data.truth[job.fold.train, 0]) for job in batch]
        started = time.perf_counter()
        models = fit_many(_estimator(jaxuq.Regressor, batch[0].entry), tables)
        seconds = (time.perf_counter() - started) / len(batch)
        for job, model in zip(batch, models, strict=True):
            prediction = model.predict_distribution(data.inputs[job.fold.test], coverage=coverage)
            unusual = model.predict_distribution(rows_out_of_range(data, job.fold), coverage=None)
            yield _Tested(job, prediction, seconds, _saved_megabytes(model), unusual)


def _saved_megabytes(model: Any) -> float:
    with TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        return sum(file.stat().st_size for file in Path(folder).rglob("*.safetensors")) / 1e6


def _estimator(kind: Any, entry: Entry, **fixed: Any) -> Any:
    """Settings that the constructor names go to it directly, and the rest in `settings`."""
    named = inspect.signature(kind).parameters.keys() - {"method", "settings", *fixed}
    direct = {name: value for name, value in entry.settings.items() if name in named}
    further = {name: value for name, value in entry.settings.items() if name not in named}
    return kind(method=entry.method, settings=further or None, **direct, **fixed)


def _texts(data: FoldedData, rows: np.ndarray) -> dict[str, Any]:
    references = None if data.references is None else data.references[rows].tolist()
    return {"texts": data.inputs[rows].tolist(), "references": references}


def _by_item(data: FoldedData, tested: _Tested) -> Iterator[FoldResult]:
    job, prediction = tested.job, by_target(tested.prediction)
    unusual = None if tested.unusual is None else doubt(by_target(tested.unusual))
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
            seconds=float(tested.seconds) / len(data.targets),
            scale=data.scales[index] if data.scales else None,
            prediction=prediction.target(index).rows(marked),
            truth=truth[marked],
            rows=job.fold.test[marked],
            megabytes=tested.megabytes / len(data.targets),
            unusual=None if unusual is None else unusual[:, index],
        )
