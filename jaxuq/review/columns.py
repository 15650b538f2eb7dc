"""The columns that `predict` adds to a table."""

from collections.abc import Sequence

import numpy as np

from jaxuq.core.prediction import Prediction

REVIEW_COLUMNS = ("review", "review_risk", "review_reason")


def prediction_columns(
    prediction: Prediction, targets: Sequence[str], *, coverage_factor: float = 2.0
) -> dict[str, np.ndarray]:
    """`T_pred`, `T_mean` and the rest for each target `T`, in the order that they are written."""
    columns: dict[str, np.ndarray] = {}
    empty = np.full(len(prediction), np.nan)
    for index, target in enumerate(targets):
        one = prediction.target(index) if prediction.mean.ndim > 1 else prediction
        uncertain_inputs = one.input_variance is not None
        parts = {
            "pred": one.score,
            "mean": one.mean,
            "var": one.variance,
            "var_aleatoric": empty if one.aleatoric is None else one.aleatoric,
            "var_epistemic": empty if one.epistemic is None else one.epistemic,
            "var_input": one.input_variance,
            "expanded": coverage_factor * np.sqrt(one.variance) if uncertain_inputs else None,
            "uncertainty": one.uncertainty,
            "entropy_aleatoric": one.aleatoric_entropy,
            "entropy_epistemic": one.epistemic_entropy,
            "p_error": one.p_error,
            "low": empty if one.low is None else one.low,
            "high": empty if one.high is None else one.high,
        }
        columns |= {f"{target}_{name}": part for name, part in parts.items() if part is not None}
    return columns
