"""The equations, as pure functions. Members are on axis 0."""

from jaxuq.functional.levels import level_probabilities
from jaxuq.functional.losses import gaussian_nll
from jaxuq.functional.moments import entropy_split, mixture_moments

__all__ = ["entropy_split", "gaussian_nll", "level_probabilities", "mixture_moments"]
