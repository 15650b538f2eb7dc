"""Agreement with raters, and the quality of uncertainty.

Plain NumPy. Rows with NaN are left out, and a metric that the rest do not define is a NaN
with a `reason`.
"""

from jaxuq.metrics.agreement import agreement_rate, dsm, kappa, pearson, prmse, qwk, rmse, smd
from jaxuq.metrics.significance import paired_t_test
from jaxuq.metrics.uncertainty import (
    calibration_error,
    error_auc,
    gaussian_nll,
    mean_squared_z,
    range_coverage,
    risk_coverage_area,
)

__all__ = [
    "agreement_rate",
    "calibration_error",
    "dsm",
    "error_auc",
    "gaussian_nll",
    "kappa",
    "mean_squared_z",
    "paired_t_test",
    "pearson",
    "prmse",
    "qwk",
    "range_coverage",
    "risk_coverage_area",
    "rmse",
    "smd",
]
