"""Methods for numeric tables. The names here are what a new one is written with.

Subclass `Method` for a solver, `Network` for a neural network, or `GradientMethod` for any other
module that learns by gradient steps. Then give the class to `jaxuq.register_method`.
"""

from jaxuq.core import choice, count, flag, number, positive, setting
from jaxuq.methods.measurement.gradient import GradientMethod
from jaxuq.methods.measurement.method import (
    ClassEstimate,
    Estimate,
    FitOptions,
    Method,
    State,
    TrainingRows,
)
from jaxuq.methods.measurement.mlp import MLP, Dense, TrainingOnly
from jaxuq.methods.measurement.network import Network

__all__ = [
    "MLP",
    "ClassEstimate",
    "Dense",
    "Estimate",
    "FitOptions",
    "GradientMethod",
    "Method",
    "Network",
    "State",
    "TrainingOnly",
    "TrainingRows",
    "choice",
    "count",
    "flag",
    "number",
    "positive",
    "setting",
]
