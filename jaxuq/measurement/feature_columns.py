"""The columns that a model of numeric features adds to a table, forwards or inverted."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxuq.core import InputError, Prediction
from jaxuq.measurement.classifier import Classifier
from jaxuq.measurement.feature_inputs import (
    StatedUncertainty,
    numeric_columns,
    standard_uncertainty,
    stated_correlations,
    stated_uncertainties,
)
from jaxuq.measurement.regressor import Regressor
from jaxuq.measurement.uncertain_inputs import check_coverage_factor
from jaxuq.methods.calibration import by_target
from jaxuq.tables.added_columns import prediction_columns
from jaxuq.tables.predicting import AddedColumns, ColumnMaker, model_columns
from jaxuq.tables.tables import Table

logger = logging.getLogger(__name__)

COVERAGE_FACTOR = 2.0
# Takes one target's prediction, its name, the coverage factor and the rows that it is for.
ShowBudget = Callable[[Prediction, str, float, Table], None]


class FeatureColumns(ColumnMaker):
    """`show_budget` is called for each chunk and target, if an input is uncertain or there is a
    `coverage_factor`.
    """

    def __init__(
        self,
        model: Regressor | Classifier,
        coverage: float,
        *,
        input_uncertainty: Sequence[str],
        input_correlation: Sequence[str],
        coverage_factor: float | None,
        show_budget: ShowBudget,
    ) -> None:
        super().__init__(model, coverage)
        self._has_budget = bool(input_uncertainty) or coverage_factor is not None
        self._coverage_factor = COVERAGE_FACTOR if coverage_factor is None else coverage_factor
        check_coverage_factor(self._coverage_factor)
        if input_uncertainty and isinstance(model, Classifier):
            raise InputError("--input-uncertainty is for a model of numbers, not of classes.")
        if coverage_factor is not None and isinstance(model, Classifier):
            logger.warning("--coverage-factor has no effect on a model of classes.")
        self._options, self._correlations = input_uncertainty, input_correlation
        self._outside, self._first_outside = 0, ""
        self._show_budget = show_budget

    def further_inputs(self, table: Table) -> list[str]:
        stated = stated_uncertainties(table, self.columns.features, self._options)
        return [uncertainty.source for uncertainty in stated.values()]

    def inputs(self, chunk: Table) -> dict[str, Any]:
        features = self.columns.features
        arguments: dict[str, Any] = {"X": numeric_columns(chunk, features)}
        stated = stated_uncertainties(chunk, features, self._options)
        pairs = stated_correlations(list(stated), self._correlations)
        if stated:
            each = [stated.get(name, StatedUncertainty("0", "normal")) for name in features]
            values = [standard_uncertainty(chunk, one.source) for one in each]
            arguments["input_uncertainty"] = np.column_stack(values)
            arguments["input_distribution"] = [one.distribution for one in each]
            arguments["input_correlation"] = pairs
        return arguments

    def for_chunk(self, chunk: Table, inputs: dict[str, Any]) -> AddedColumns:
        stated, targets = dict(inputs), self.columns.targets
        x = stated.pop("X")
        if isinstance(self.model, Classifier):
            added = _class_columns(self.model, x, targets[0], self.coverage)
        else:
            added = self._number_columns(chunk, x, stated)
        if self.model.feature_range_ is not None:
            outside = self.model.extrapolates(x)
            if outside.any() and not self._outside:
                self._first_outside = chunk.where(int(outside.argmax()))
            self._outside += int(outside.sum())
            added |= {f"{target}_extrapolated": outside for target in targets}
        return added

    def for_batch(self) -> AddedColumns:
        if self._outside:
            logger.warning(
                f"Extrapolation: {self._outside:,} row(s) lie outside the range of the training "
                f"table, first {self._first_outside}. {self.columns.targets[0]}_extrapolated "
                "marks them."
            )
        return {}

    def _number_columns(self, chunk: Table, x: np.ndarray, stated: dict[str, Any]) -> AddedColumns:
        targets, factor = self.columns.targets, self._coverage_factor
        prediction = by_target(self.model.predict_distribution(x, coverage=self.coverage, **stated))
        for row, _ in np.argwhere(~np.isfinite(prediction.variance))[:1]:
            logger.warning(f"The model has no finite value at some rows, first {chunk.where(row)}.")
        added = prediction_columns(prediction, targets, coverage_factor=factor)
        for index, target in enumerate(targets if self._has_budget else []):
            self._show_budget(prediction.target(index), target, factor, chunk)
            added[f"{target}_expanded"] = factor * np.sqrt(prediction.variance[:, index])
        return added


def inverted_columns(
    curve: Regressor, table: Table, reading_uncertainty: str | None, coverage_factor: float
) -> tuple[Prediction, AddedColumns]:
    """The values that a table's readings stand for, and the columns that hold them."""
    columns = model_columns(curve)
    stated = standard_uncertainty(table, reading_uncertainty) if reading_uncertainty else None
    found = curve.invert(numeric_columns(table, columns.targets), uncertainty=stated)
    parts: dict[str, Any] = {
        "pred": found.mean,
        "var": found.variance,
        "var_aleatoric": found.aleatoric,
        "var_epistemic": found.epistemic,
        "expanded": coverage_factor * found.variance**0.5,
    }
    if curve.feature_range_ is not None:
        parts["extrapolated"] = curve.extrapolates(found.mean)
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
