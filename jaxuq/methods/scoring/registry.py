"""The scoring methods, by name."""

from jaxuq.methods.registry import Registry
from jaxuq.methods.scoring import classifier, gaussian, gp, hybrid, laplace, sngp, trust_score
from jaxuq.methods.scoring.method import Method

_BUILT_IN = {
    "hybrid": hybrid.HYBRID,
    "ensemble": gaussian.ENSEMBLE,
    "gaussian": gaussian.GAUSSIAN,
    "mc-dropout": gaussian.MC_DROPOUT,
    "gp": gp.GP,
    "classifier-ensemble": classifier.CLASSIFIER_ENSEMBLE,
    "classifier": classifier.CLASSIFIER,
    "trust-score": trust_score.TRUST_SCORE,
    "batch-ensemble": gaussian.BATCH_ENSEMBLE,
    "laplace": laplace.LAPLACE,
    "sngp": sngp.SNGP,
}
METHODS = Registry(_BUILT_IN, lambda method: isinstance(method, Method))
DEFAULT_METHOD = "hybrid"
