"""`gaussian` and `ensemble`: members that each predict a mean and a variance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxuq.core.prediction import Prediction
from jaxuq.functional.moments import moments_of
from jaxuq.methods.scoring.readout import Method, Readout, State
from jaxuq.methods.scoring.rescaling import fit_rescaling, rescaled_prediction
from jaxuq.training.objective import Objective

OBJECTIVE = Objective(gaussian=1.0)


def members(readout: Readout) -> tuple[np.ndarray, np.ndarray]:
    return readout.heads.mean, np.exp(readout.heads.log_variance)


def fit(train: Sequence[Readout], validation: Sequence[Readout]) -> State:
    return {"rescaling": fit_rescaling(validation, lambda r: moments_of(*members(r)))}


def predict(state: State, readout: Readout) -> Prediction:
    return rescaled_prediction(state["rescaling"], readout, members)


def predict_single(state: State, readout: Readout) -> Prediction:
    """One model cannot tell noise from its own ignorance, so it reports no split."""
    return replace(predict(state, readout), aleatoric=None, epistemic=None)


ENSEMBLE = Method(OBJECTIVE, False, fit, predict)
GAUSSIAN = Method(OBJECTIVE, True, fit, predict_single)
