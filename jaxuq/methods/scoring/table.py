"""The scoring methods, by the names that `--method` takes."""

from jaxuq.methods.scoring import classifier, gaussian, gp, hybrid, mc_dropout, trust_score

METHODS = {
    "hybrid": hybrid.HYBRID,
    "ensemble": gaussian.ENSEMBLE,
    "gaussian": gaussian.GAUSSIAN,
    "mc-dropout": mc_dropout.MC_DROPOUT,
    "gp": gp.GP,
    "classifier-ensemble": classifier.CLASSIFIER_ENSEMBLE,
    "classifier": classifier.CLASSIFIER,
    "trust-score": trust_score.TRUST_SCORE,
}
DEFAULT_METHOD = "hybrid"
