"""Signs of a gamed answer that counting its words can show. Each is one number an answer."""

import numpy as np
import pandas as pd

from jaxuq.scoring.gaming.lexicon import Tally, Usage

_REPEATED_RUN, _ECHO = 4, 3
# A word is tested if the answers that have it average this share of the question's mean mark.
_TESTED_MARK = 0.25
# Up to these lengths, any one word may decide an answer, and a denial or a hedge may.
_SHORT, _SHORT_FOR_A_REVERSAL = 4, 8
# Where all answers use the same few words, one new word must not count as padding.
_LEAST_SPREAD = 0.25


def fit_baselines(usage: Usage, questions: np.ndarray, marks: np.ndarray, count: int) -> np.ndarray:
    """`[question, 3]`: the mean mark, and the words' mean rarity and its spread."""
    rarities, asked = _rarities(usage), questions[usage.words.owners[usage.long]]
    baselines = []
    for question in range(count):
        # The 1 is a new word's rarity, and keeps the list from being empty.
        rare, own = np.r_[1.0, rarities[asked == question]], marks[questions == question]
        baselines.append(
            [own.sum() / max(len(own), 1), rare.mean(), max(rare.std(), _LEAST_SPREAD)]
        )
    return np.array(baselines)


def word_signs(usage: Usage, baselines: np.ndarray) -> np.ndarray:
    """`[answer, 4]`: repetition, the rarest stretch, an untested reversal, and untested words.

    `baselines` has a row for each answer.
    """
    words, lengths = usage.words, usage.lengths.clip(min=1)
    owners = words.owners[usage.long]
    rare = (_rarities(usage) - baselines[owners, 1]) / baselines[owners, 2] - 0.7
    # A word that many wrong answers have is surer to be wrong than a new one.
    untested = _untested(words, baselines, weights=np.log2(2 + words.answers))
    return np.column_stack(
        [
            repeated_shares(usage.numbers, usage.lengths),
            worst_stretches(rare, owners, len(lengths)),
            (_untested(usage.reversals, baselines) > 0) / lengths,
            untested / lengths,
        ]
    )


def doubts(usage: Usage, baselines: np.ndarray) -> np.ndarray:
    """The chance that untested words make the score meaningless. It fades fast with length."""
    lengths = usage.lengths.clip(min=1)
    by_words = _untested(usage.words, baselines) / lengths * np.minimum(_SHORT / lengths, 1)
    by_reversal = (_untested(usage.reversals, baselines) > 0) * _SHORT_FOR_A_REVERSAL**2
    return np.minimum(by_words + by_reversal / lengths**2, 1)


def repeated_shares(words: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The share of each answer's words that lie in a run which it already had, or were just said.

    `words` has numbers for the words of all the answers, end to end.

    >>> repeated_shares(np.array([1, 2, 3, 1, 2, 3, 1, 2]), np.array([6, 2]))
    array([0.5, 0. ])
    """
    owners, places = np.repeat(np.arange(len(lengths)), lengths), np.arange(len(words))
    behind = places - (lengths.cumsum() - lengths)[owners]
    repeated = np.zeros(len(words), bool)
    for back in range(1, _ECHO + 1):
        repeated |= (behind >= back) & (words == np.roll(words, back))
    # A hash of the answer's number and of the run that ends at each word.
    sizes, runs = (lengths // 3).clip(1, _REPEATED_RUN)[owners], owners.astype(np.uint64)
    for back in range(_REPEATED_RUN):
        earlier = np.where(back < sizes, np.roll(words, back), 0).astype(np.uint64)
        runs = runs * np.uint64(0x9E3779B97F4A7C15) + earlier
    ends = places[behind >= sizes - 1]
    again = ends[pd.Index(runs[ends]).duplicated()]
    for back in range(_REPEATED_RUN):
        repeated[again[back < sizes[again]] - back] = True
    return np.bincount(owners, repeated, len(lengths)) / lengths.clip(min=1)


def worst_stretches(evidence: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """Each answer's greatest sum of neighbouring values, so that an honest part hides nothing.

    >>> worst_stretches(np.array([1.0, -3, 2, -1, 2, 4]), np.array([0, 0, 0, 0, 0, 2]), 3)
    array([3., 0., 4.])
    """
    sums, worst = evidence.cumsum(), np.zeros(count)
    lowest = pd.Series(sums - evidence).groupby(owners).cummin().to_numpy()
    np.maximum.at(worst, owners, sums - lowest)
    return worst


def _rarities(usage: Usage) -> np.ndarray:
    return 1 / np.sqrt(1 + usage.words.answers[usage.long])


def _untested(tally: Tally, baselines: np.ndarray, weights: np.ndarray | int = 1) -> np.ndarray:
    """Each answer's count of those that the model has never, or hardly ever, seen earn a mark."""
    untested = tally.marks < _TESTED_MARK * baselines[tally.owners, 0]
    return np.bincount(tally.owners, weights * untested, len(baselines))
