"""Models that know when they may be wrong.

Names are imported on first use, so that the command line starts without loading JAX.
"""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

_HOMES = {
    "Classifier": "measurement.classifier",
    "EnsembleState": "training.state",
    "InputError": "core.errors",
    "Prediction": "core.prediction",
    "Regressor": "measurement.regressor",
    "Scale": "core.scale",
    "Scorer": "scoring.scorer",
    "Shared": "training.variables",
    "Tied": "training.variables",
    "apply_ensemble": "training.apply",
    "explain": "scoring.explanation.explaining",
    "fit_ensemble": "training.fit",
    "init_ensemble": "training.state",
    "load_encoder": "text.encoders.loading",
    "load_ensemble": "training.saving",
    "make_train_step": "training.step",
    "propagate": "measurement.propagation",
    "register_method": "methods.registration",
    "save_ensemble": "training.saving",
}

__all__ = [
    "Classifier",
    "EnsembleState",
    "InputError",
    "Prediction",
    "Regressor",
    "Scale",
    "Scorer",
    "Shared",
    "Tied",
    "apply_ensemble",
    "explain",
    "fit_ensemble",
    "functional",
    "init_ensemble",
    "load_encoder",
    "load_ensemble",
    "make_train_step",
    "marking",
    "metrics",
    "propagate",
    "register_method",
    "save_ensemble",
    "text",
]


def __getattr__(name: str) -> Any:
    if name in ("functional", "marking", "metrics", "text"):
        return import_module(f"jaxuq.{name}")
    if name in _HOMES:
        return getattr(import_module(f"jaxuq.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'jaxuq' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
