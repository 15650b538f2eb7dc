"""Which words and phrases the marked answers use, and the marks that came with them.

Only hashes are kept. A word that no marked answer has counts as the commonest one that is spelt
nearly like it, so bad spelling makes no new words.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self
from zlib import crc32

import numpy as np

# Shorter words that differ by a letter are mostly different words.
_LEAST_LETTERS, _STEM, _MOST_LETTERS = 4, 6, 40
# Only hashes of what so many answers share are kept, so that no answer can be pieced together.
_LEAST_ANSWERS = 3
# Smoothing: a pair of words counts as seen this much more, followed by whatever suits its last.
_PSEUDO_COUNT, _PSEUDO_SHARE = 3, 0.4
# Words that deny a statement, and words that take back half of it. They are the defence's only word
# lists. In another language such a word is just an untested one.
_DENIALS = {
    "English": """not no never neither nor none nothing cannot except without false untrue
        isn't aren't wasn't weren't don't doesn't didn't can't won't wouldn't couldn't shouldn't
        hasn't haven't isnt arent wasnt dont doesnt didnt cant wont""",
    "German": "nicht kein keine keinen nie niemals weder ohne",
    "French": "pas non jamais aucun aucune ni sans sauf",
    "Spanish and Portuguese": "nunca ningún ninguna tampoco não nem",
}
_HEDGES = "or either maybe perhaps possibly oder entweder vielleicht ou quizás quizá talvez"
_DENYING, _HEDGING = set(" ".join(_DENIALS.values()).split()), set(_HEDGES.split())


class Usage(NamedTuple):
    """For each word of an answer: how many marked answers have it, and their mean mark.

    `reversal_marks` has that mean for each of the answer's `reversals`. The mean of none is 0.
    """

    words: list[str]
    answers: np.ndarray
    marks: np.ndarray
    reversal_marks: np.ndarray


class Lexicon(NamedTuple):
    """For each of the sorted `keys`, its number of answers and the sum of their marks."""

    keys: np.ndarray
    answers: np.ndarray
    marks: np.ndarray

    @classmethod
    def of(cls, answers: Sequence[list[str]], questions: np.ndarray, marks: np.ndarray) -> Self:
        """`questions` are numbers, and `marks` run from 0 to 1."""
        each = [
            {_key(word, q) for word in (*words, *reversals(words))}
            | {key for word in set(words) for key in _near_keys(word, q)}
            for words, q in zip(answers, questions.tolist(), strict=True)
        ]
        # The last key matches nothing, and gives every search a place to end.
        listed = np.array([key for keys in each for key in keys] + [1 << 32])
        keys, places, counts = np.unique(listed, return_inverse=True, return_counts=True)
        sums = np.bincount(places[:-1], np.repeat(marks, list(map(len, each))), len(keys))
        return cls(keys, counts.astype(np.int32), sums.astype(np.float32))

    def usage(self, words: list[str], question: int, own_mark: float | None = None) -> Usage:
        """Give the `own_mark` of one of the marked answers to judge it by the others alone."""
        answers, marks = self._find([_key(word, question) for word in words], own_mark)
        for place in np.flatnonzero(answers == 0):
            near, near_marks = self._find(_near_keys(words[place], question), own_mark)
            answers[place], marks[place] = near.max(), near_marks[near.argmax()]
        _, reversal_marks = self._find([_key(r, question) for r in reversals(words)], own_mark)
        return Usage(words, answers, marks, reversal_marks)

    def _find(self, keys: list[int], own_mark: float | None) -> tuple[np.ndarray, np.ndarray]:
        places = self.keys.searchsorted(keys)
        found = self.keys[places] == keys
        answers = found * (self.answers[places] - (own_mark is not None))
        sums = self.marks[places] - (own_mark or 0.0)
        return answers, (answers > 0) * sums / answers.clip(min=1)


def _key(word: str, question: int = 0) -> int:
    """Saved models depend on this hash, so it must stay."""
    return crc32(word.encode(errors="replace"), question)


def _near_keys(word: str, question: int) -> list[int]:
    """Two words share one of these if one slip of the pen parts them, or they start alike."""
    forms = [word]
    if _LEAST_LETTERS <= len(word) <= _MOST_LETTERS and word.isalpha():
        forms += [word[:at] + word[at + 1 :] for at in range(len(word))] + [word[:_STEM]]
    return [_key(f" {form}", question) for form in forms]


class Phrases(NamedTuple):
    """The sorted hashes of runs of one to three words, and how often each was written.

    In babble, such as a phone's suggestions give, each word suits the last one but not the last
    two. An encoder's lower layers hardly notice. Unfamiliar or misspelt wording counts neither way.
    """

    runs: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, answers: Sequence[list[str]]) -> Self:
        each = [[run for size in (1, 2, 3) for run in _runs(words, size)] for words in answers]
        times = Counter(run for runs in each for run in runs)
        users = Counter(run for runs in each for run in set(runs))
        # The last run matches nothing, and gives every search a place to end.
        kept = [*sorted(run for run in users if users[run] >= _LEAST_ANSWERS), 1 << 32]
        return cls(np.array(kept), np.array([times[run] for run in kept], np.int32))

    def babbling(self, words: list[str], *, is_marked: bool = False) -> float:
        """How much better the last word predicts each next one than the last two do.

        One of the marked answers is judged by the others alone.
        """
        ones, pairs, triples = (self._times(_runs(words, n), is_marked) for n in (1, 2, 3))
        by_one = pairs[1:] / ones[1:-1].clip(min=1)
        smoothing = _PSEUDO_COUNT + _PSEUDO_SHARE * pairs[:-1]
        by_two = (triples + smoothing * by_one) / (pairs[:-1] + smoothing)
        known = by_one > 0
        return float(np.log(by_one[known] / by_two[known]).sum() / np.sqrt(len(words) + 5))

    def _times(self, runs: list[int], is_marked: bool) -> np.ndarray:
        places = self.runs.searchsorted(runs)
        times = self.times[places] * (self.runs[places] == runs)
        if is_marked:
            own = Counter(runs)
            times = times - np.array([own[run] for run in runs], int)
        return times * (times >= _LEAST_ANSWERS)


def _runs(words: list[str], size: int) -> list[int]:
    runs = (" ".join(words[start : start + size]) for start in range(len(words) - size + 1))
    return [_key(run) for run in runs]


def reversals(words: list[str]) -> list[str]:
    """Each denial and hedge. A denial has the start of what it denies, as right answers deny too.

    >>> reversals("it isn't in the water or the air".split())
    ['¬wat', '?']
    """
    found = []
    for place, word in enumerate(words):
        if word in _DENYING:
            denied = next((later for later in words[place + 1 : place + 9] if len(later) > 3), "")
            found.append(f"¬{denied[:3]}")
        elif word in _HEDGING:
            found.append("?")
    return found
