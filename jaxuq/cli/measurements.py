"""The halves of `train`, `predict` and `calibrate` that deal with numeric features."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np

from jaxuq.core.columns import Columns
from jaxuq.core.errors import InputError
from jaxuq.data.header import name_key
from jaxuq.data.numerals import readings
from jaxuq.data.tables import Table
from jaxuq.estimators import classifier, regressor
from jaxuq.estimators.classifier import Classifier
from jaxuq.estimators.regressor import Regressor
from jaxuq.methods.measurement.propagation import DISTRIBUTIONS
from jaxuq.methods.measurement.registry import CLASSIFIERS, METHODS, REGRESSORS
from jaxuq.report.measurement_text import budget, training_summary
from jaxuq.review.columns import prediction_columns

logger = logging.getLogger(__name__)
_MOST_CLASSES = 100


def train_on_features(
    table: Table,
    columns: Columns,
    *,
    method: str | None,
    members: int | None,
    epochs: int | None,
    calibration: float | None,
    seed: int | None,
    settings: dict[str, Any],
    checkpoint: Path | None,
    resume: bool,
) -> Regressor | Classifier:
    """Fit a model and print its summary. None stands for a default. The caller saves."""
    method, settings = method or "ensemble", dict(settings)
    if method not in METHODS:
        raise InputError(f"--features has no method {method!r}. Choose {', '.join(METHODS)}.")
    x = numeric_columns(table, columns.features)
    classifies = _classifies(table, columns.targets, method, settings.pop("task", None))
    given = {"members": members, "epochs": epochs, "calibration": calibration, "seed": seed}
    parameters: dict[str, Any] = {name: v for name, v in given.items() if v is not None}
    model = (Classifier if classifies else Regressor)(method, settings=settings, **parameters)
    if isinstance(model, Classifier):
        classifier.fit_in_place(model, x, _labels(table, columns.targets), checkpoint, resume)
    else:
        y = numeric_columns(table, columns.targets)
        _refuse_total_row(table, np.hstack([x, y]))
        regressor.fit_in_place([model], [(x, y)], checkpoint, resume)
    model.columns_ = columns
    if method == "deming" and "variance_ratio" not in settings:
        logger.warning(
            "Took the errors of both columns to have equal variance. If they do not, give "
            "variance_ratio (the target's over the feature's) in --config."
        )
    print(training_summary(model, len(table)))
    return model


def measurement_columns(
    model: Regressor | Classifier,
    table: Table,
    *,
    coverage: float,
    input_uncertainty: list[str],
    coverage_factor: float,
) -> dict[str, np.ndarray]:
    """The columns that `predict` adds to these rows. With uncertain inputs, prints the budget."""
    assert model.columns_ is not None
    check_coverage_factor(coverage_factor)
    features, targets = model.columns_.features, model.columns_.targets
    x = numeric_columns(table, features)
    if isinstance(model, Classifier):
        if input_uncertainty:
            raise InputError("--input-uncertainty is for a model of numbers, not of classes.")
        return _class_columns(model, x, targets[0], coverage)
    stated = _stated_inputs(table, features, input_uncertainty) if input_uncertainty else {}
    prediction = model.predict_distribution(x, coverage=coverage, **stated)
    for row, _ in np.argwhere(~np.isfinite(prediction.variance.reshape(len(x), -1)))[:1]:
        logger.warning("The model has no finite value at some rows, first %s.", table.where(row))
    if stated:
        for index, target in enumerate(targets):
            print(budget(prediction.target(index), target, coverage_factor, table))
    return prediction_columns(prediction, targets, coverage_factor=coverage_factor)


def calibrate_on_features(model: Regressor | Classifier, table: Table) -> None:
    assert model.columns_ is not None
    read = _labels if isinstance(model, Classifier) else numeric_columns
    x = numeric_columns(table, model.columns_.features)
    model.calibrate(x, read(table, model.columns_.targets))


def numeric_columns(table: Table, names: list[str]) -> np.ndarray:
    if not len(table):
        raise InputError(f"{table.source} has a header and no rows.")
    return np.column_stack([table.numbers(name) for name in names])


def check_coverage_factor(factor: float) -> None:
    if not 0 < factor < math.inf:
        raise InputError(f"The coverage factor must be above 0, such as 2, not {factor:g}.")


def standard_uncertainty(table: Table, source: str) -> np.ndarray:
    """One value a row, from a column's name or a number."""
    try:
        values = None if table.find(source) else np.full(len(table), float(source))
    except ValueError:
        values = None
    if values is None:
        values = table.numbers(source)
        for row in np.flatnonzero(values < 0)[:1]:
            raise InputError(f"In {table.where(row)}, the uncertainty {source!r} is negative.")
    return values


def _refuse_total_row(table: Table, values: np.ndarray) -> None:
    """A spreadsheet's row of totals would pass for a measurement, and bend the whole fit."""
    if len(values) > 3 and values[-1].all() and np.allclose(values[-1], values[:-1].sum(0), atol=0):
        raise InputError(
            f"The last row, {table.where(len(table) - 1)}, is the sum of those above it. "
            "Remove it if it is a total, or move it up if it is a measurement."
        )


def _stated_inputs(table: Table, features: list[str], options: list[str]) -> dict[str, Any]:
    values, distributions = np.zeros((len(table), len(features))), {}
    keys = [name_key(feature) for feature in features]
    for option in options:
        feature, _, source = option.partition("=")
        if not source or name_key(feature) not in keys:
            raise InputError(
                f"--input-uncertainty takes FEATURE=COL_OR_VALUE[:rectangular], not {option!r}. "
                f"The features are {', '.join(map(repr, features))}."
            )
        if (index := keys.index(name_key(feature))) in distributions:
            raise InputError(f"--input-uncertainty names {feature!r} twice.")
        distributions[index] = "normal"
        if ":" in source and not table.find(source):
            source, _, shape = source.rpartition(":")
            distributions[index] = shape.strip().lower()
            if distributions[index] not in DISTRIBUTIONS:
                raise InputError(f"A distribution is normal or rectangular, not {shape!r}.")
        values[:, index] = standard_uncertainty(table, source)
    shapes = [distributions.get(index, "normal") for index in range(len(features))]
    return {"input_uncertainty": values, "input_distribution": shapes}


def _classifies(table: Table, targets: list[str], method: str, task: Any) -> bool:
    if task not in (None, "regression", "classification"):
        raise InputError(f"The setting task must be regression or classification, not {task!r}.")
    if task is not None:
        return task == "classification"
    if method not in REGRESSORS or method not in CLASSIFIERS:
        return method in CLASSIFIERS
    labels = set(table.labels(targets[0]).tolist()) - {""}
    # A column with any other number is numeric, so that a typo in it is an error, not a class.
    return len(targets) == 1 and (labels == {"0", "1"} or not any(map(readings, labels)))


def _labels(table: Table, targets: list[str]) -> np.ndarray:
    if len(targets) > 1:
        raise InputError("A model of classes takes one --target.")
    labels = table.labels(targets[0])
    for row in np.flatnonzero(labels == "")[:1]:
        raise InputError(f"In {table.where(row)}, column {targets[0]!r}: the label is empty.")
    if (count := len(np.unique(labels))) > _MOST_CLASSES:
        raise InputError(
            f"The column {targets[0]!r} holds {count:,} different labels, and a model of classes "
            f"takes at most {_MOST_CLASSES}. If they are measurements, write them as plain numbers."
        )
    return labels


def _class_columns(
    model: Classifier, x: np.ndarray, target: str, coverage: float
) -> dict[str, np.ndarray]:
    found = model.predict_distribution(x, coverage=coverage)
    parts = {"pred": found.label, "set": np.full(len(x), "")}
    if found.label_set is not None:
        parts["set"] = np.array(["|".join(model.classes_[kept]) for kept in found.label_set])
    parts |= {name: getattr(found, name) for name in ("uncertainty", "aleatoric", "epistemic")}
    if found.probabilities is not None:
        parts["p_error"] = 1 - found.probabilities.max(1)
    for kind, array in (
        ("probability", found.probabilities),
        ("plausibility", found.plausibilities),
    ):
        if array is not None:
            parts |= {f"{kind}_{label}": array[:, i] for i, label in enumerate(model.classes_)}
    return {f"{target}_{name}": part for name, part in parts.items()}
