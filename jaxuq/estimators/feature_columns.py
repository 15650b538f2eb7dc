"""The columns that a model of numeric features adds to a table, forwards or inverted."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxuq.core.errors import InputError
from jaxuq.core.prediction import Prediction
from jaxuq.data.tables import Table
from jaxuq.estimators.batch import AddedColumns, ColumnMaker, model_columns
from jaxuq.estimators.classifier import Classifier
from jaxuq.estimators.feature_inputs import (
    check_coverage_factor,
    numeric_columns,
    standard_uncertainty,
    stated_uncertainties,
)
from jaxuq.estimators.regressor import Regressor
from jaxuq.review.columns import prediction_columns

logger = logging.getLogger(__name__)

# Takes one target's prediction, its name and the rows that it is for.
ShowBudget = Callable[[Prediction, str, Table], None]


class FeatureColumns(ColumnMaker):
    """`show_budget` is called for each chunk and target, if some input is uncertain."""

    def __init__(
        self,
        model: Regressor | Classifier,
        coverage: float,
        *,
        input_uncertainty: Sequence[str],
        coverage_factor: float,
        show_budget: ShowBudget,
    ) -> None:
        super().__init__(model, coverage)
        check_coverage_factor(coverage_factor)
        if input_uncertainty and isinstance(model, Classifier):
            raise InputError("--input-uncertainty is for a model of numbers, not of classes.")
        self._options = input_uncertainty
        self._coverage_factor = coverage_factor
        self._show_budget = show_budget

    def further_inputs(self, table: Table) -> list[str]:
        stated = stated_uncertainties(table, self.columns.features, self._options)
        return [uncertainty.source for uncertainty in stated.values()]

    def inputs(self, chunk: Table) -> dict[str, Any]:
        features = self.columns.features
        arguments: dict[str, Any] = {"X": numeric_columns(chunk, features)}
        if stated := stated_uncertainties(chunk, features, self._options):
            values, shapes = np.zeros((len(chunk), len(features))), ["normal"] * len(features)
            for index, (source, distribution) in stated.items():
                values[:, index], shapes[index] = standard_uncertainty(chunk, source), distribution
            arguments |= {"input_uncertainty": values, "input_distribution": shapes}
        return arguments

    def for_chunk(self, chunk: Table) -> AddedColumns:
        stated, targets = self.inputs(chunk), self.columns.targets
        x = stated.pop("X")
        if isinstance(self.model, Classifier):
            return _class_columns(self.model, x, targets[0], self.coverage)
        prediction = self.model.predict_distribution(x, coverage=self.coverage, **stated)
        for row, _ in np.argwhere(~np.isfinite(prediction.variance.reshape(len(x), -1)))[:1]:
            logger.warning(f"The model has no finite value at some rows, first {chunk.where(row)}.")
        for index, target in enumerate(targets if stated else []):
            self._show_budget(prediction.target(index), target, chunk)
        return prediction_columns(prediction, targets, coverage_factor=self._coverage_factor)


def inverted_columns(
    line: Regressor, table: Table, reading_uncertainty: str | None, coverage_factor: float
) -> tuple[Prediction, AddedColumns]:
    """The values that a table's readings stand for, and the columns that hold them."""
    columns = model_columns(line)
    stated = standard_uncertainty(table, reading_uncertainty) if reading_uncertainty else None
    found = line.invert(numeric_columns(table, columns.targets), uncertainty=stated)
    parts: dict[str, Any] = {
        "pred": found.mean,
        "var": found.variance,
        "var_aleatoric": found.aleatoric,
        "var_epistemic": found.epistemic,
        "expanded": coverage_factor * found.variance**0.5,
    }
    return found, {f"{columns.features[0]}_{name}": part for name, part in parts.items()}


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
