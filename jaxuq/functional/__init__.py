"""The equations, as pure functions. Members are on axis 0."""

from jaxuq.functional.betting import log_wealth, most_missed
from jaxuq.functional.conformal import (
    conformal_label_sets,
    conformal_p_values,
    conformal_rank,
    conformal_threshold,
    rows_for_coverage,
)
from jaxuq.functional.last_layer import (
    fourier_features,
    fourier_frequencies,
    last_layer_prior_precision,
    last_layer_root,
    last_layer_variance,
    last_layer_weights,
)
from jaxuq.functional.losses import gaussian_kl, gaussian_nll, laplace_nll, student_t_nll
from jaxuq.functional.masks import dropout
from jaxuq.functional.moments import (
    EntropySplit,
    Moments,
    entropy_split,
    level_probabilities,
    mixture_moments,
)
from jaxuq.functional.thresholds import (
    error_rate_threshold,
    rmse_threshold,
    rows_for_error_rate,
    rows_for_rmse,
)

__all__ = [
    "EntropySplit",
    "Moments",
    "conformal_label_sets",
    "conformal_p_values",
    "conformal_rank",
    "conformal_threshold",
    "dropout",
    "entropy_split",
    "error_rate_threshold",
    "fourier_features",
    "fourier_frequencies",
    "gaussian_kl",
    "gaussian_nll",
    "laplace_nll",
    "last_layer_prior_precision",
    "last_layer_root",
    "last_layer_variance",
    "last_layer_weights",
    "level_probabilities",
    "log_wealth",
    "mixture_moments",
    "most_missed",
    "rmse_threshold",
    "rows_for_coverage",
    "rows_for_error_rate",
    "rows_for_rmse",
    "student_t_nll",
]
