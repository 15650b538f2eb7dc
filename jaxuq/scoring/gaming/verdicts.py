"""What the defence's verdicts do to a `[row, target]` prediction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxuq.core import Prediction
from jaxuq.scoring.gaming.defence import Verdict


def earns_marks(prediction: Prediction) -> np.ndarray:
    """Whether each row has more than the lowest score for any target."""
    lowest = -np.inf if prediction.levels is None else prediction.levels[..., 0]
    return np.asarray((prediction.score > lowest).any(axis=1))


def with_verdicts(
    prediction: Prediction, rows: np.ndarray, verdicts: Sequence[Verdict]
) -> Prediction:
    """The scores stay. A reason forces review, and doubt spreads its share over all levels."""
    forced, p_error, probabilities = prediction.forced, prediction.p_error, prediction.probabilities
    assert forced is not None
    reasons, doubts = np.full(len(prediction), "", object), np.zeros((len(prediction), 1))
    for row, verdict in zip(rows, verdicts, strict=True):
        reasons[row], doubts[row] = verdict
    prediction = replace(prediction, forced=np.where(forced == "", reasons.astype(str), forced))
    if p_error is None or probabilities is None or prediction.levels is None:
        return prediction

    on_scale = ~np.isnan(prediction.levels)
    even = on_scale / on_scale.sum(-1, keepdims=True)
    raised = p_error + doubts * (1 - even[..., 0] - p_error)
    is_the_measure = prediction.uncertainty == p_error
    return replace(
        prediction,
        p_error=raised,
        probabilities=probabilities + doubts[..., None] * (even - probabilities),
        uncertainty=np.where(is_the_measure, raised, prediction.uncertainty),
    )
