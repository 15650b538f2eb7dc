"""How strong each sign may be in an honest answer, by the marked answers."""

import numpy as np

from jaxuq.scoring.gaming.signs import Signs

# The share of honest answers that each sign may send to review.
_FALSE_ALARMS = Signs(
    repeated=0.001,
    jumbled=0.009,
    unrelated=0.002,
    rare_words=0.001,
    untested_reversal=0.008,
    untested_words=0.002,
)
# Weaker signs mean nothing, however regular the marked answers are.
_LEAST = Signs(
    repeated=0.35,
    jumbled=2.0,
    unrelated=15.0,
    rare_words=8.0,
    untested_reversal=1 / 25,
    untested_words=0.2,
)
# Where few answers earn marks, they may bear this many times their share of the false alarms.
_MOST_BURDEN = 5
_TAIL_SHARE, _LEAST_TAIL, _MOST_PAST_THE_LARGEST = 0.04, 10, 1.3


def fit_limits(signs: np.ndarray, questions: np.ndarray, earned: float, count: int) -> np.ndarray:
    """`[question, sign]` for `count` questions.

    Args:
        signs: `[answer, sign]`, of honest answers that earned marks. Only such are ever stopped.
        earned: Their share of all answers.
    """
    limits = np.tile(np.array(_LEAST), (count, 1))
    if not len(signs):
        return limits
    rates = np.array(_FALSE_ALARMS) * min(1 / earned, _MOST_BURDEN)
    # One question among many may ask for a list, or for the same thing said three times. That
    # raises its own limits, and nobody else's.
    excess, usual = np.zeros_like(limits), np.median(signs, axis=0)
    for question in np.unique(questions):
        own = signs[questions == question]
        if len(own) < len(signs):
            excess[question] = (np.median(own, axis=0) - usual).clip(min=0)
            limits[question] = np.maximum(limits[question], own.mean(0) + 2.5 * own.std(0))
    return np.maximum(limits, _upper_quantiles(signs - excess[questions], rates) + excess)


def _upper_quantiles(values: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """From an exponential tail through the largest values, as there are seldom enough to count.

    Its scale comes from their median, so a few gamed answers among the marked ones do no harm.
    """
    tail = np.sort(values, axis=0)[-max(round(_TAIL_SHARE * len(values)), _LEAST_TAIL) :]
    scale = np.median(tail - tail[0], axis=0) / np.log(2)
    quantiles = tail[0] + scale * np.log(len(tail) / len(values) / rates)
    return np.minimum(quantiles, _MOST_PAST_THE_LARGEST * tail[-1])
