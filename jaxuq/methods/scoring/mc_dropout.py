"""`mc-dropout`: one Gaussian model, sampled with dropout on."""

from collections.abc import Sequence

import numpy as np

from jaxuq.core.prediction import Prediction
from jaxuq.functional.moments import moments_of
from jaxuq.methods.scoring.gaussian import OBJECTIVE
from jaxuq.methods.scoring.readout import Method, Readout, State
from jaxuq.methods.scoring.rescaling import fit_rescaling, rescaled_prediction


def samples(readout: Readout) -> tuple[np.ndarray, np.ndarray]:
    return readout.sampled_heads.mean, np.exp(readout.sampled_heads.log_variance)


def fit(train: Sequence[Readout], validation: Sequence[Readout]) -> State:
    return {"rescaling": fit_rescaling(validation, lambda r: moments_of(*samples(r)))}


def predict(state: State, readout: Readout) -> Prediction:
    return rescaled_prediction(state["rescaling"], readout, samples)


MC_DROPOUT = Method(OBJECTIVE, True, fit, predict)
