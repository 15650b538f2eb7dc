"""Which words the marked answers to each question use, and the marks that came with them.

Only hashes are kept. A word that no marked answer has counts as the commonest one that is spelt
nearly like it, so bad spelling makes no new words.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self
from zlib import crc32

import numpy as np

from jaxuq.scoring.gaming.reversals import reversals

# Shorter words that differ by a letter are mostly different words.
_LEAST_LETTERS, _STEM, _MOST_LETTERS = 4, 6, 40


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
        reversal_marks = self._find([_key(name, question) for name in reversals(words)], own_mark)[
            1
        ]
        return Usage(words, answers, marks, reversal_marks)

    def _find(self, keys: list[int], own_mark: float | None) -> tuple[np.ndarray, np.ndarray]:
        places = self.keys.searchsorted(keys)
        found = self.keys[places] == keys
        answers = found * (self.answers[places] - (own_mark is not None))
        sums = self.marks[places] - (own_mark or 0.0)
        return answers, (answers > 0) * sums / answers.clip(min=1)


def _key(word: str, question: int) -> int:
    """Saved models depend on this hash, so it must stay."""
    return crc32(word.encode(errors="replace"), question)


def _near_keys(word: str, question: int) -> list[int]:
    """Two words share one of these if one slip of the pen parts them, or they start alike."""
    forms = [word]
    if _LEAST_LETTERS <= len(word) <= _MOST_LETTERS and word.isalpha():
        forms += [word[:at] + word[at + 1 :] for at in range(len(word))] + [word[:_STEM]]
    return [_key(f" {form}", question) for form in forms]
