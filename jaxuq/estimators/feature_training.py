"""Training and calibrating a Regressor or a Classifier on a table's columns."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from jaxuq.core.columns import Columns
from jaxuq.core.errors import InputError
from jaxuq.data.numerals import readings
from jaxuq.data.tables import Table
from jaxuq.estimators import classifier, regressor
from jaxuq.estimators.classifier import Classifier
from jaxuq.estimators.feature_inputs import numeric_columns
from jaxuq.estimators.regressor import Regressor
from jaxuq.methods.measurement.registry import CLASSIFIERS, METHODS, REGRESSORS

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
    """Fit a model. None stands for a default. The caller saves."""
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
        regressor.fit_in_place([model], [(x, y)], checkpoint, resume)
    model.columns_ = columns
    if method == "deming" and "variance_ratio" not in settings:
        logger.warning(
            "Took the errors of both columns to have equal variance. If they do not, give "
            "variance_ratio (the target's over the feature's) in --config."
        )
    return model


def calibrate_on_features(model: Regressor | Classifier, table: Table) -> None:
    assert model.columns_ is not None
    read = _labels if isinstance(model, Classifier) else numeric_columns
    x = numeric_columns(table, model.columns_.features)
    model.calibrate(x, read(table, model.columns_.targets))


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
