"""The signs of a gamed answer. Each is one number an answer, and larger is more suspect."""

from typing import NamedTuple

import numpy as np

from jaxuq.scoring.gaming.decoys import JUMBLED, UNRELATED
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


class Habits(NamedTuple):
    """Of one question's marked answers: their mean mark, and how rare their words are."""

    mark: float
    rarity: float
    rarity_spread: float


def signs_of(usage: Usage, log_odds: np.ndarray, babbling: float, habits: Habits) -> Signs:
    """`log_odds` is the detector's, `[token, kind]`, and `babbling` is from `Phrases`."""
    rare = (rarity(usage) - habits.rarity) / habits.rarity_spread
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
        untested_reversal=_untested(usage.reversal_marks, habits).any() / length,
        untested_words=weights @ _untested(usage.marks, habits) / length,
    )


def doubt(usage: Usage, habits: Habits) -> float:
    """The chance that untested words make the score meaningless. It fades fast with length."""
    length = max(len(usage.words), 1)
    by_words = _untested(usage.marks, habits).sum() / length * min(_SHORT / length, 1)
    by_reversal = _untested(usage.reversal_marks, habits).any() * _SHORT_FOR_A_REVERSAL**2
    return float(min(by_words + by_reversal / length**2, 1))


def rarity(usage: Usage) -> np.ndarray:
    """Of each word that is long enough to say something of the topic."""
    return 1 / np.sqrt(1 + usage.answers[[len(word.encode()) > 3 for word in usage.words]])


def _untested(marks: np.ndarray, habits: Habits) -> np.ndarray:
    """Whether each word is one that the model has never, or hardly ever, seen earn a mark."""
    return marks < _TESTED_MARK * habits.mark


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
