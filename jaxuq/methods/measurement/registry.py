"""The methods for numeric tables, by name. A new method needs one file and one line here."""

from typing import Any

from jaxuq.methods.measurement.batch_ensemble import BatchEnsemble
from jaxuq.methods.measurement.bnn import BNN
from jaxuq.methods.measurement.deep_gp import DeepGP
from jaxuq.methods.measurement.deming import Deming
from jaxuq.methods.measurement.ensemble import Ensemble
from jaxuq.methods.measurement.fisher import Fisher
from jaxuq.methods.measurement.gp import ExactGP
from jaxuq.methods.measurement.laplace import Laplace
from jaxuq.methods.measurement.mc_dropout import MCDropout
from jaxuq.methods.measurement.method import Method
from jaxuq.methods.measurement.reliable import Reliable
from jaxuq.methods.measurement.repulsive import Repulsive
from jaxuq.methods.measurement.sngp import SNGP
from jaxuq.methods.measurement.sparse_gp import SparseGP
from jaxuq.methods.measurement.swag import SWAG
from jaxuq.methods.measurement.version_space import VersionSpace
from jaxuq.methods.registry import Registry

_BUILT_IN: dict[str, type[Method]] = {
    "ensemble": Ensemble,
    "mc-dropout": MCDropout,
    "bnn": BNN,
    "batch-ensemble": BatchEnsemble,
    "repulsive": Repulsive,
    "swag": SWAG,
    "laplace": Laplace,
    "sngp": SNGP,
    "gp": ExactGP,
    "sparse-gp": SparseGP,
    "deep-gp": DeepGP,
    "fisher": Fisher,
    "deming": Deming,
    "version-space": VersionSpace,
    "reliable": Reliable,
}


def _regresses(kind: type[Method]) -> bool:
    return kind.predict is not Method.predict


def _classifies(kind: type[Method]) -> bool:
    return kind.classify is not Method.classify


def _is_method(kind: Any) -> bool:
    is_subclass = isinstance(kind, type) and issubclass(kind, Method)
    return is_subclass and (_regresses(kind) or _classifies(kind))


METHODS = Registry(_BUILT_IN, _is_method)
REGRESSORS = METHODS.where(_regresses)
CLASSIFIERS = METHODS.where(_classifies)
