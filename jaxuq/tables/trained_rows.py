"""Digests of the rows that a model learnt from, so that `calibrate` can tell them from new ones."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import bdtrc

from jaxuq.core import InputError, StoredModel
from jaxuq.tables.copies import answer_key, is_long

_FALSE_ALARM = 1e-4
# New answers may be a little more like the training ones than those are like each other.
_LEEWAY = 0.03
_NEIGHBOURS = 3
# Where fewer new rows than this share match by chance, leaving out all matches biases nothing.
_RARE = 0.01


@dataclass(frozen=True, eq=False)
class TrainedRows:
    """A new student may write a short answer that was trained on, so one match proves nothing.

    A row is known in three ways: by its answer, by that and its student, and by that and the
    answers above it. A sample is refused if it matches, in any way, far more often than chance.

    Attributes:
        digests: For each way, those of the rows that were trained or validated on.
        chances: For each way, the share of new rows that would match by chance.
    """

    digests: dict[str, np.ndarray]
    chances: dict[str, float]

    @classmethod
    def of(
        cls,
        texts: Sequence[str],
        questions: np.ndarray,
        students: Sequence[str] | None,
        learnt: np.ndarray,
        is_original: np.ndarray,
    ) -> Self:
        """`learnt` marks the rows that were trained or validated on."""
        ways, counted = _digests(texts, questions, students), learnt & is_original
        chances = {}
        for way, digests in ways.items():
            # Good and Turing: a new row is one already seen as often as a row here has a twin.
            counts = np.unique(digests[counted], return_counts=True)[1]
            chances[way] = float(counts[counts > 1].sum() / counts.sum())
        if students is not None:
            # Ids may start again each year, and two students under one id may write alike.
            answers = Counter(ways["answer"][counted].tolist())
            sizes = Counter(questions[counted].tolist())
            pairs = zip(ways["answer"][counted].tolist(), questions[counted].tolist(), strict=True)
            chances["student"] = float(np.mean([(answers[a] - 1) / sizes[q] for a, q in pairs]))
        return cls({way: np.unique(digests[learnt]) for way, digests in ways.items()}, chances)

    def check(
        self, texts: Sequence[str], questions: np.ndarray, students: Sequence[str] | None
    ) -> np.ndarray:
        """Refuse a sample that holds training rows. Marks the odd row that is surely one."""
        ways = _digests(texts, questions, students)
        found = {
            way: np.isin(ways[way], known) for way, known in self.digests.items() if way in ways
        }
        for way, matches in found.items():
            error = np.sqrt(self.chances[way] * (1 - self.chances[way]) / len(self.digests[way]))
            chance = min(self.chances[way] + 2 * error + _LEEWAY, 1.0)
            if matches.any() and bdtrc(matches.sum() - 1, len(matches), chance) < _FALSE_ALARM:
                raise InputError(
                    f"{matches.sum():,} of these {len(matches):,} rows are ones that the model was "
                    "trained on. It scores those better than new ones, so its promises would not "
                    "hold. Have a random sample of new answers marked, and calibrate on that alone."
                )
        long = found["answer"] & np.array([is_long(answer_key(text)) for text in texts], bool)
        return np.any([long, *(found[way] for way in found if self.chances[way] < _RARE)], axis=0)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.digests | {f"{way}.chance": np.array(c) for way, c in self.chances.items()}

    @classmethod
    def stored_in(cls, model: StoredModel) -> Self | None:
        """None for a model that was saved without them."""
        if "trained-rows.safetensors" not in model.description["files"]:
            return None
        arrays = model.arrays("trained-rows")
        digests = {way: array for way, array in arrays.items() if "." not in way}
        return cls(digests, {way: float(arrays[f"{way}.chance"]) for way in digests})


def _digests(
    texts: Sequence[str], questions: np.ndarray, students: Sequence[str] | None
) -> dict[str, np.ndarray]:
    answers = [_digest(q, answer_key(t)) for q, t in zip(questions.tolist(), texts, strict=True)]
    above = (answers[max(row - _NEIGHBOURS, 0) : row + 1] for row in range(len(answers)))
    ways = {"answer": answers, "place": [_digest(*stretch) for stretch in above]}
    if students is not None:
        ways["student"] = [_digest(*pair) for pair in zip(students, answers, strict=True)]
    return {way: np.array(digests, np.int64) for way, digests in ways.items()}


def _digest(*parts: object) -> int:
    content = "\0".join(map(str, parts)).encode(errors="replace")
    return int.from_bytes(hashlib.sha256(content).digest()[:7])
