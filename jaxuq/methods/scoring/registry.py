"""The scoring methods, by the names that `--method` takes."""

from jaxuq.methods.registry import Registry
from jaxuq.methods.scoring import (
    batch_ensemble,
    classifier,
    gaussian,
    gp,
    hybrid,
    laplace,
    mc_dropout,
    sngp,
    trust_score,
)
from jaxuq.methods.scoring.method import Method

_BUILT_IN = {
    "hybrid": hybrid.HYBRID,
    "ensemble": gaussian.ENSEMBLE,
    "gaussian": gaussian.GAUSSIAN,
    "mc-dropout": mc_dropout.MC_DROPOUT,
    "gp": gp.GP,
    "classifier-ensemble": classifier.CLASSIFIER_ENSEMBLE,
    "classifier": classifier.CLASSIFIER,
    "trust-score": trust_score.TRUST_SCORE,
    "batch-ensemble": batch_ensemble.BATCH_ENSEMBLE,
    "laplace": laplace.LAPLACE,
    "sngp": sngp.SNGP,
}
METHODS = Registry(_BUILT_IN, lambda method: isinstance(method, Method))
DEFAULT_METHOD = "hybrid"
