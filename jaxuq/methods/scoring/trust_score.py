"""`trust-score`: a classifier, judged by the training answers nearest to the answer's vector."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from jaxuq.core import Prediction
from jaxuq.methods.scoring import classifier
from jaxuq.methods.scoring.method import MemberOutputs, Method, State, gather


def fit(train: Sequence[MemberOutputs], validation: Sequence[MemberOutputs]) -> State:
    return classifier.fit(train, validation) | {
        "vectors": gather(train, lambda outputs: outputs.vectors).astype(np.float32),
        "classes": gather(train, lambda outputs: outputs.unit_scale.classes[outputs.human]),
    }


def predict(state: State, outputs: MemberOutputs) -> Prediction:
    prediction = classifier.predict_single(state, outputs)
    predicted = outputs.unit_scale.classes[outputs.unit_scale.scale.index(prediction.score)]
    distances = euclidean_distances(outputs.vectors, state["vectors"]) + 1e-12
    same = state["classes"] == predicted[:, None]
    # A level that no training answer has is as good as infinitely far.
    to_predicted, to_other = (distances.min(-1, where=m, initial=1e30) for m in (same, ~same))
    return replace(prediction, uncertainty=-to_other / (to_other + to_predicted))


TRUST_SCORE = Method(classifier.OBJECTIVE, fit, predict, single=True, reads_training=1)
