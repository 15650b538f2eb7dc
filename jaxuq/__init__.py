"""Models that know when they may be wrong.

Names are imported on first use, so that the command line starts without loading JAX.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Classifier": "estimators.classifier",
    "EnsembleState": "training.state",
    "InputError": "core.errors",
    "Prediction": "core.prediction",
    "Regressor": "estimators.regressor",
    "Scale": "core.scale",
    "Scorer": "estimators.scorer",
    "apply_ensemble": "training.state",
    "init_ensemble": "training.state",
    "load_encoder": "pretrained.loading",
    "make_train_step": "training.step",
    "register_method": "methods.registration",
}

__all__ = [
    "Classifier",
    "EnsembleState",
    "InputError",
    "Prediction",
    "Regressor",
    "Scale",
    "Scorer",
    "apply_ensemble",
    "functional",
    "init_ensemble",
    "load_encoder",
    "make_train_step",
    "metrics",
    "register_method",
]


def __getattr__(name: str) -> Any:
    if name in ("functional", "metrics"):
        return import_module(f"jaxuq.{name}")
    if name in _HOMES:
        return getattr(import_module(f"jaxuq.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'jaxuq' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
