"""The equations, as pure functions. Members are on axis 0."""

from jaxuq.functional.conformal import (
    conformal_label_sets,
    conformal_p_values,
    conformal_threshold,
)
from jaxuq.functional.fourier import fourier_features, fourier_frequencies
from jaxuq.functional.last_layer import (
    last_layer_prior_precision,
    last_layer_root,
    last_layer_variance,
    last_layer_weights,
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
    "fourier_features",
    "fourier_frequencies",
    "gaussian_nll",
    "last_layer_prior_precision",
    "last_layer_root",
    "last_layer_variance",
    "last_layer_weights",
    "level_probabilities",
    "mixture_moments",
    "rmse_threshold",
]
