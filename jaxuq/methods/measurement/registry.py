"""The methods for numeric tables, by name. A new method needs one file and one line here."""

from jaxuq.methods.measurement.bnn import BNN
from jaxuq.methods.measurement.deep_gp import DeepGP
from jaxuq.methods.measurement.deming import Deming
from jaxuq.methods.measurement.ensemble import Ensemble
from jaxuq.methods.measurement.fisher import Fisher
from jaxuq.methods.measurement.gp import ExactGP
from jaxuq.methods.measurement.mc_dropout import MCDropout
from jaxuq.methods.measurement.method import Method
from jaxuq.methods.measurement.reliable import Reliable
from jaxuq.methods.measurement.sparse_gp import SparseGP
from jaxuq.methods.measurement.version_space import VersionSpace

METHODS: dict[str, type[Method]] = {
    "ensemble": Ensemble,
    "mc-dropout": MCDropout,
    "bnn": BNN,
    "gp": ExactGP,
    "sparse-gp": SparseGP,
    "deep-gp": DeepGP,
    "fisher": Fisher,
    "deming": Deming,
    "version-space": VersionSpace,
    "reliable": Reliable,
}

REGRESSORS = {name: kind for name, kind in METHODS.items() if kind.predict is not Method.predict}
CLASSIFIERS = {name: kind for name, kind in METHODS.items() if kind.classify is not Method.classify}
