"""Whether an answer's words go on as they do in the marked answers, or only fit in pairs.

In babble, such as a phone's suggestions give, each word suits the last one but not the last two.
An encoder's lower layers hardly notice. Unfamiliar or misspelt wording counts neither way.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self
from zlib import crc32

import numpy as np

# Only hashes of what so many answers share are kept, so that no answer can be pieced together.
_LEAST_ANSWERS = 3
# A pair of words is imagined to have been seen this much more, followed by whatever suits its last.
_IMAGINED_TIMES, _IMAGINED_SHARE = 3, 0.4


class Phrases(NamedTuple):
    """The sorted hashes of runs of one to three words, and how often each was written."""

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
        imagined = _IMAGINED_TIMES + _IMAGINED_SHARE * pairs[:-1]
        by_two = (triples + imagined * by_one) / (pairs[:-1] + imagined)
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
    """Saved models depend on this hash, so it must stay."""
    runs = (" ".join(words[start : start + size]) for start in range(len(words) - size + 1))
    return [crc32(run.encode(errors="replace")) for run in runs]
