"""The equations, as pure functions. Members are on axis 0."""

from jaxuq.functional.conformal import (
    conformal_label_sets,
    conformal_p_values,
    conformal_threshold,
)
from jaxuq.functional.levels import level_probabilities
from jaxuq.functional.losses import gaussian_nll
from jaxuq.functional.moments import entropy_split, mixture_moments
from jaxuq.functional.thresholds import error_rate_threshold, rmse_threshold

__all__ = [
    "conformal_label_sets",
    "conformal_p_values",
    "conformal_threshold",
    "entropy_split",
    "error_rate_threshold",
    "gaussian_nll",
    "level_probabilities",
    "mixture_moments",
    "rmse_threshold",
]
