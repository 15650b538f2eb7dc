"""Which words and phrases the marked answers use, and the marks that came with them.

Only hashes are kept. A word that no marked answer has counts as the commonest one that is spelt
nearly like it, so bad spelling makes no new words.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple, Self
from zlib import crc32

import numpy as np
import pandas as pd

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


class Tally(NamedTuple):
    """For each word of some answers, end to end: how many marked ones have it, and their mean mark.

    `owners` has its answer's number. The mean of no marks is 0.
    """

    owners: np.ndarray
    answers: np.ndarray
    marks: np.ndarray


class Usage(NamedTuple):
    """Of some answers' words, and of their `reversals`.

    Attributes:
        lengths: Each answer's number of words.
        numbers: For each word, a number that equal words of one question share.
        long: Whether it is long enough to say something of the topic.
    """

    words: Tally
    reversals: Tally
    lengths: np.ndarray
    numbers: np.ndarray
    long: np.ndarray


class Lexicon(NamedTuple):
    """For each of the sorted `keys`, its number of answers and the sum of their marks."""

    keys: np.ndarray
    answers: np.ndarray
    marks: np.ndarray

    @classmethod
    def of(cls, answers: Sequence[list[str]], questions: np.ndarray, marks: np.ndarray) -> Self:
        """`questions` are numbers, and `marks` run from 0 to 1."""
        keys_of = cache(lambda word, question: [_key(word, question), *_near_keys(word, question)])
        each = [
            {key for word in words for key in keys_of(word, q)}
            | {_key(r, q) for r in reversals(words)}
            for words, q in zip(answers, questions.tolist(), strict=True)
        ]
        # The last key matches nothing, and gives every search a place to end.
        listed = np.array([key for keys in each for key in keys] + [1 << 32])
        keys, places, counts = np.unique(listed, return_inverse=True, return_counts=True)
        sums = np.bincount(places[:-1], np.repeat(marks, list(map(len, each))), len(keys))
        return cls(keys, counts.astype(np.int32), sums.astype(np.float32))

    def usage(
        self, answers: Sequence[list[str]], questions: np.ndarray, own: np.ndarray | None = None
    ) -> Usage:
        """Give the marked answers' `own` marks to judge each by the others alone."""
        owners, numbers, distinct = _numbered(answers, questions)
        places = self._places([_key(*pair) for pair in distinct])[numbers]
        # A word that no other answer has counts as the commonest that is spelt nearly like it.
        new, nearest = self._answers(places, own) == 0, np.zeros(len(distinct), int)
        for number in np.unique(numbers[new]).tolist():
            near = self._places(_near_keys(*distinct[number]))
            nearest[number] = near[self._answers(near, None).argmax()]
        words = self._tally(owners, np.where(new, nearest[numbers], places), own)

        reversers, kinds, found = _numbered(list(map(reversals, answers)), questions)
        reversing = self._tally(reversers, self._places([_key(*p) for p in found])[kinds], own)
        long = np.array([len(word.encode()) > 3 for word, _ in distinct], bool)
        return Usage(
            words, reversing, np.bincount(owners, minlength=len(answers)), numbers, long[numbers]
        )

    def _places(self, keys: list[int]) -> np.ndarray:
        """Among `keys`, or -1."""
        places = self.keys.searchsorted(keys)
        return np.where(self.keys[places] == keys, places, -1)

    def _answers(self, places: np.ndarray, own: np.ndarray | None) -> np.ndarray:
        return (places >= 0) * (self.answers[places] - (own is not None))

    def _tally(self, owners: np.ndarray, places: np.ndarray, own: np.ndarray | None) -> Tally:
        answers, sums = (
            self._answers(places, own),
            self.marks[places] - (0 if own is None else own[owners]),
        )
        return Tally(owners, answers, (answers > 0) * sums / answers.clip(min=1))


def _numbered(
    answers: Sequence[list[str]], questions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[tuple[str, int]]]:
    """Each word's answer, and its number among the distinct pairs of a word and a question."""
    owners = np.repeat(np.arange(len(answers)), list(map(len, answers)))
    codes, words = pd.factorize(np.fromiter(chain.from_iterable(answers), object, len(owners)))
    numbers, pairs = pd.factorize(questions[owners].astype(np.int64) * len(words) + codes)
    asked, said = np.divmod(pairs, max(len(words), 1))
    return owners, numbers, list(zip(words[said], asked.tolist(), strict=True))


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

    def babbling(self, answers: Sequence[list[str]], *, are_marked: bool = False) -> np.ndarray:
        """For each, how much better the last word predicts each next one than the last two do.

        Each of the marked answers is judged by the others alone.
        """
        owners, codes, vocabulary = _numbered(answers, np.zeros(len(answers)))
        ones, pairs, triples = self._times(owners, codes, [w for w, _ in vocabulary], are_marked)
        by_one = pairs[1:-1] / ones[1:-1].clip(min=1)
        smoothing = _PSEUDO_COUNT + _PSEUDO_SHARE * pairs[:-2]
        by_two = (triples[:-2] + smoothing * by_one) / (pairs[:-2] + smoothing)
        known = (by_one > 0) & (owners[:-2] == owners[2:])
        sums = np.bincount(owners[:-2][known], np.log(by_one[known] / by_two[known]), len(answers))
        return sums / np.sqrt(np.bincount(owners, minlength=len(answers)) + 5)

    def _times(
        self, owners: np.ndarray, codes: np.ndarray, words: list[str], are_marked: bool
    ) -> np.ndarray:
        """`[size, word]`: how often the run that starts there was written.

        Each distinct run is hashed once, and only if its start is known.
        """
        found, starts = np.zeros((3, len(codes)), int), np.arange(len(codes))
        numbers, runs, next_owners = codes, words, np.r_[owners, -1]
        for size in range(3):
            if size:
                goes_on = (found[size - 1, starts] > 0) & (
                    next_owners[starts + size] == owners[starts]
                )
                starts = starts[goes_on]
                numbers, longer = pd.factorize(numbers[goes_on] * len(words) + codes[starts + size])
                parts = zip(*np.divmod(longer, max(len(words), 1)), strict=True)
                runs = [f"{runs[run]} {words[word]}" for run, word in parts]
            keys = list(map(_key, runs))
            places = self.runs.searchsorted(keys)
            found[size, starts] = (self.times[places] * (self.runs[places] == keys))[numbers]
            if are_marked:
                own = pd.factorize(owners[starts] * len(runs) + numbers)[0]
                found[size, starts] -= np.bincount(own)[own]
        return found * (found >= _LEAST_ANSWERS)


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
