"""Agreement with raters, and the quality of uncertainty.

Plain NumPy, with the truth as the first argument. Rows with NaN are left out, and a metric that
the rest do not define is a NaN with a `reason`.
"""

import warnings
from typing import Any

from jaxuq.metrics.agreement import agreement_rate, dsm, kappa, pearson, prmse, qwk, rmse, smd
from jaxuq.metrics.significance import paired_t_test
from jaxuq.metrics.uncertainty import (
    calibration_error,
    error_auc,
    gaussian_crps,
    gaussian_log_score,
    level_crps,
    level_log_score,
    mean_squared_z,
    out_of_distribution_auc,
    range_coverage,
    risk_coverage_area,
)

__all__ = [
    "agreement_rate",
    "calibration_error",
    "dsm",
    "error_auc",
    "gaussian_crps",
    "gaussian_log_score",
    "kappa",
    "level_crps",
    "level_log_score",
    "mean_squared_z",
    "out_of_distribution_auc",
    "paired_t_test",
    "pearson",
    "prmse",
    "qwk",
    "range_coverage",
    "risk_coverage_area",
    "rmse",
    "smd",
]


def __getattr__(name: str) -> Any:
    if name == "gaussian_nll":
        warnings.warn(
            "metrics.gaussian_nll is now metrics.gaussian_log_score(target, mean, variance). The "
            "old name is too like that of the loss, functional.gaussian_nll(mean, log_variance, "
            "target).",
            DeprecationWarning,
            stacklevel=2,
        )
        return gaussian_log_score
    raise AttributeError(f"module 'jaxuq.metrics' has no attribute {name!r}")
