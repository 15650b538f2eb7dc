"""`trust-score`: a classifier, judged by the training answers nearest to the answer's vector."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from jaxuq.core.prediction import Prediction
from jaxuq.methods.scoring import classifier
from jaxuq.methods.scoring.readout import Method, Readout, State, gather


def fit(train: Sequence[Readout], validation: Sequence[Readout]) -> State:
    return classifier.fit(train, validation) | {
        "vectors": gather(train, lambda readout: readout.vectors).astype(np.float32),
        "classes": gather(train, lambda readout: readout.placement.classes[readout.human]),
    }


def predict(state: State, readout: Readout) -> Prediction:
    prediction = classifier.predict_single(state, readout)
    predicted = readout.placement.classes[readout.placement.scale.index(prediction.score)]
    distances = euclidean_distances(readout.vectors, state["vectors"]) + 1e-12
    same = state["classes"] == predicted[:, None]
    # A level that no training answer has is as good as infinitely far.
    to_predicted, to_other = (distances.min(-1, where=m, initial=1e30) for m in (same, ~same))
    return replace(prediction, uncertainty=-to_other / (to_other + to_predicted))


TRUST_SCORE = Method(classifier.OBJECTIVE, True, fit, predict)
