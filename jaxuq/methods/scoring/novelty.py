import numpy as np


def fit_novelty(encoded, rows, reader):
    return {"threshold": np.ones(1)}


def novelty(state, encoded, reader):
    return np.zeros(len(encoded.windows))
