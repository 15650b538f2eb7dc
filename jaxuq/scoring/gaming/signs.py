"""The signs of a gamed answer, and how strong each may be in an honest one.

Each sign is one number an answer, and larger is more suspect.
"""

from typing import NamedTuple

import numpy as np

from jaxuq.scoring.gaming.detector import JUMBLED, UNRELATED
from jaxuq.scoring.gaming.lexicon import Usage

_REPEATED_RUN, _ECHO, _BABBLING_WEIGHT = 4, 3, 2.5
# A word is tested if the answers that have it average this share of the question's mean mark.
_TESTED_MARK = 0.25
# Up to these lengths, any one word may decide an answer, and a denial or a hedge may.
_SHORT, _SHORT_FOR_A_REVERSAL = 4, 8


class Signs(NamedTuple):
    repeated: float
    jumbled: float
    unrelated: float
    rare_words: float
    untested_reversal: float
    untested_words: float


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


class Baseline(NamedTuple):
    """Of one question's marked answers: their mean mark, and how rare their words are."""

    mark: float
    rarity: float
    rarity_spread: float


def signs_of(usage: Usage, log_odds: np.ndarray, babbling: float, baseline: Baseline) -> Signs:
    """`log_odds` is the detector's, `[token, kind]`, and `babbling` is from `Phrases`."""
    rare = (rarity(usage) - baseline.rarity) / baseline.rarity_spread
    length = max(len(usage.words), 1)
    # A word that many wrong answers have is surer to be wrong than a new one.
    weights = np.log2(2 + usage.answers)
    # A long answer has more chances of an awkward stretch.
    jumbled = worst_stretch(log_odds[:, JUMBLED] - 0.5) / np.sqrt(len(log_odds) + 5)
    return Signs(
        repeated=repeated_share(usage.words),
        jumbled=jumbled + _BABBLING_WEIGHT * babbling,
        unrelated=worst_stretch(log_odds[:, UNRELATED] + 1),
        rare_words=worst_stretch(rare - 0.7),
        untested_reversal=_untested(usage.reversal_marks, baseline).any() / length,
        untested_words=weights @ _untested(usage.marks, baseline) / length,
    )


def doubt(usage: Usage, baseline: Baseline) -> float:
    """The chance that untested words make the score meaningless. It fades fast with length."""
    length = max(len(usage.words), 1)
    by_words = _untested(usage.marks, baseline).sum() / length * min(_SHORT / length, 1)
    by_reversal = _untested(usage.reversal_marks, baseline).any() * _SHORT_FOR_A_REVERSAL**2
    return float(min(by_words + by_reversal / length**2, 1))


def rarity(usage: Usage) -> np.ndarray:
    """Of each word that is long enough to say something of the topic."""
    return 1 / np.sqrt(1 + usage.answers[[len(word.encode()) > 3 for word in usage.words]])


def _untested(marks: np.ndarray, baseline: Baseline) -> np.ndarray:
    """Whether each word is one that the model has never, or hardly ever, seen earn a mark."""
    return marks < _TESTED_MARK * baseline.mark


def repeated_share(words: list[str]) -> float:
    """The share of the words that lie in a run which the answer already had, or were just said.

    >>> repeated_share("it is salt it is salt".split())
    0.5
    """
    size = min(max(len(words) // 3, 1), _REPEATED_RUN)
    echoes = [word in words[max(place - _ECHO, 0) : place] for place, word in enumerate(words)]
    seen, repeated = set(), np.array(echoes, bool)
    for start in range(len(words) - size + 1):
        run = tuple(words[start : start + size])
        if run in seen:
            repeated[start : start + size] = True
        seen.add(run)
    return float(repeated.sum() / max(len(words), 1))


def worst_stretch(evidence: np.ndarray) -> float:
    """The greatest sum of neighbouring values, so that an honest part cannot hide the rest.

    >>> worst_stretch(np.array([1.0, -3, 2, -1, 2, -1]))
    3.0
    """
    sums = np.concatenate([[0.0], np.cumsum(evidence)])
    return float((sums - np.minimum.accumulate(sums)).max())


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
