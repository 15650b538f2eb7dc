"""The metrics of each finished fold."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxuq import metrics
from jaxuq.compare.store import FoldResult

# Each metric's column in the CSV files, and its heading.
HEADINGS = {
    "rmse": "RMSE",
    "r": "r",
    "roc_auc": "ROC-AUC",
    "qwk": "QWK",
    "p_error_auc": "AUC of p_error",
    "nll": "NLL",
    "mean_z2": "Mean z²",
    "calibration_error": "Calibration error",
    "risk_coverage_area": "Risk-coverage area",
    "coverage": "Coverage",
    "range_width": "Range width",
    "seconds": "Training seconds",
}
# A level that a model rules out in float32 would otherwise make the mean infinite.
_LEAST_PROBABILITY = 1e-12
_CLASSIFIERS = ("classifier", "classifier-ensemble", "trust-score")


def score_folds(results: Sequence[FoldResult]) -> pd.DataFrame:
    """A row for each method, item and fold, with the metrics that apply."""
    results = [result for result in results if len(result.truth)]
    names = [(result.label, result.item, result.fold) for result in results]
    index = pd.MultiIndex.from_tuples(names, names=["method", "item", "fold"])
    frame = pd.DataFrame([_score(result) for result in results], index)
    return frame[["rows", *(name for name in HEADINGS if name in frame)]]


def wrong_scores(result: FoldResult) -> np.ndarray:
    assert result.scale is not None
    return result.scale.index(result.prediction.score) != result.scale.index(result.truth)


def _score(result: FoldResult) -> dict[str, float]:
    truth, prediction, scale = result.truth, result.prediction, result.scale
    scores = {
        "rows": len(truth),
        "rmse": metrics.rmse(truth, _unrounded(result)),
        "r": metrics.pearson(truth, _unrounded(result)),
        "mean_z2": metrics.mean_squared_z(truth, prediction.mean, prediction.variance),
        "seconds": result.seconds,
    }
    if prediction.low is not None and prediction.high is not None:
        scores["coverage"] = metrics.range_coverage(truth, prediction.low, prediction.high)
        scores["range_width"] = float(np.mean(prediction.high - prediction.low))
    if scale is None:
        return scores | {
            "nll": metrics.gaussian_log_score(truth, prediction.mean, prediction.variance)
        }
    wrong, p_error = wrong_scores(result), np.asarray(prediction.p_error)
    likelihood = np.asarray(prediction.probabilities)[np.arange(len(truth)), scale.index(truth)]
    return scores | {
        "roc_auc": metrics.error_auc(wrong, prediction.uncertainty),
        "qwk": metrics.qwk(truth, prediction.score, scale),
        "p_error_auc": metrics.error_auc(wrong, p_error),
        "nll": float(-np.log(likelihood.clip(min=_LEAST_PROBABILITY)).mean()),
        "calibration_error": metrics.calibration_error(wrong, p_error),
        "risk_coverage_area": metrics.risk_coverage_area(wrong, p_error),
    }


def _unrounded(result: FoldResult) -> np.ndarray:
    """The prediction as the paper defines it: a classifier's is its most probable level."""
    classifies = result.scale is not None and result.method in _CLASSIFIERS
    return result.prediction.score if classifies else result.prediction.mean
