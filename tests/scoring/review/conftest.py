import numpy as np
import pytest
from scipy.special import ndtr

from jaxuq.core.prediction import Prediction


def _simulate(rows, seed=0, *, top=3, items=1, overconfidence=1.0):
    generator = np.random.default_rng(seed)
    mean = generator.uniform(-0.4, top + 0.4, (rows, items))
    deviation = generator.uniform(0.1, 0.5, (rows, items))
    human = np.rint(generator.normal(mean, deviation * overconfidence)).clip(0, top)
    below = ndtr((np.arange(top) + 0.5 - mean[..., None]) / deviation[..., None])
    probabilities = np.diff(below, prepend=0.0, append=1.0)
    score = np.rint(mean).clip(0, top)
    prediction = Prediction(
        score=score,
        mean=mean,
        variance=deviation**2,
        uncertainty=deviation**2,
        aleatoric=0.9 * deviation**2,
        epistemic=0.1 * deviation**2,
        p_error=1 - np.take_along_axis(probabilities, score.astype(int)[..., None], -1)[..., 0],
        probabilities=probabilities,
        levels=np.broadcast_to(np.arange(top + 1.0), probabilities.shape),
        novelty=generator.normal(size=rows),
        forced=np.full(rows, "", "U40"),
    )
    return prediction, human


@pytest.fixture
def simulate():
    """Synthetic `[row, item]` predictions on the scale 0 to `top`, and the human scores."""
    return _simulate
