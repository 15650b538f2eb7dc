"""Training and calibrating a Regressor or a Classifier on a table's columns."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxuq.core import InputError, check_choice
from jaxuq.measurement import classifier, regressor
from jaxuq.measurement.classifier import Classifier
from jaxuq.measurement.feature_inputs import (
    numeric_columns,
    standard_uncertainty,
    stated_uncertainties,
)
from jaxuq.measurement.known_uncertainties import KnownUncertainties
from jaxuq.measurement.regressor import Regressor
from jaxuq.methods.measurement.registry import CLASSIFIERS, METHODS, REGRESSORS
from jaxuq.tables.columns import Columns
from jaxuq.tables.numerals import readings
from jaxuq.tables.tables import Table

logger = logging.getLogger(__name__)
_MOST_CLASSES = 100


def train_on_features(
    table: Table,
    columns: Columns,
    parameters: dict[str, Any],
    settings: dict[str, Any],
    *,
    checkpoint: Path | None,
    resume: bool,
    known: KnownUncertainties,
    draws_plot: bool = False,
) -> Regressor | Classifier:
    """Fit a model with the estimator's `parameters`, where None is a default. The caller saves."""
    given, settings = {n: v for n, v in parameters.items() if v is not None}, dict(settings)
    method = given.setdefault("method", "ensemble")
    METHODS.find(method, "--features")
    x = numeric_columns(table, columns.features)
    classifies = _classifies(table, columns.targets, method, settings.pop("task", None))
    if classifies and (draws_plot or known.is_given):
        raise InputError("Uncertainties and --plot are for a model of numbers, not of classes.")
    model = (Classifier if classifies else Regressor)(settings=settings, **given)
    if isinstance(model, Classifier):
        classifier.fit_in_place(model, x, _labels(table, columns.targets), checkpoint, resume)
    else:
        y = numeric_columns(table, columns.targets)
        regressor.fit_in_place([model], [(x, y)], checkpoint, resume, known)
    model.columns_ = columns
    if method == "deming" and "variance_ratio" not in settings and not known.is_given:
        logger.warning(
            "Took the errors of both columns to have equal variance. If they do not, give "
            "--target-uncertainty and --feature-uncertainty, or variance_ratio (the target's over "
            "the feature's) in --config."
        )
    return model


def known_uncertainties(
    table: Table, columns: Columns, of_targets: Sequence[str], of_features: Sequence[str]
) -> KnownUncertainties:
    """What `--target-uncertainty` and `--feature-uncertainty` state."""
    if len(of_targets) not in (0, 1, len(columns.targets)):
        raise InputError(
            "Give --target-uncertainty once, or once for each --target in their order."
        )
    stated = stated_uncertainties(table, columns.features, of_features, "--feature-uncertainty")
    sources = [stated[name].source if name in stated else "0" for name in columns.features]

    def read(sources: Sequence[str]) -> np.ndarray:
        return np.column_stack([standard_uncertainty(table, source) for source in sources])

    return KnownUncertainties(
        read(of_targets) if of_targets else None, read(sources) if stated else None, table.where
    )


def calibrate_on_features(model: Regressor | Classifier, table: Table) -> None:
    assert model.columns_ is not None
    read = _labels if isinstance(model, Classifier) else numeric_columns
    x = numeric_columns(table, model.columns_.features)
    model.calibrate(x, read(table, model.columns_.targets))


def _classifies(table: Table, targets: list[str], method: str, task: Any) -> bool:
    if task is not None:
        return check_choice("task", task, ("regression", "classification")) == "classification"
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
