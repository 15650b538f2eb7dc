"""What members with branches read beside an answer's tokens: n-grams, its question, and hints.

The hints are how well it covers its rubric, its length, its overlap with any reference, and how
well it covers each key element. Each is standardised on the training answers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from jaxuq import text
from jaxuq.methods.scoring import wording
from jaxuq.scoring.answers import Answers
from jaxuq.scoring.rubric import Rubric, token_vectors
from jaxuq.training import bucket

_COMMON_HINTS = 4
# An answer far outside the training answers should not pull the score off the scale.
_MOST_DEVIATIONS = 4
# A rubric has several key elements, and each alone says less than their sum.
_ELEMENT_GAIN = 0.5


def feature_count(elements: int) -> int:
    """For an ensemble whose questions have so many key elements between them."""
    return wording.GRAMS + 1 + _COMMON_HINTS + (bucket(elements, least=8) if elements else 0)


@dataclass(frozen=True, eq=False)
class Hints:
    """Of one group of `questions`.

    Attributes:
        rubrics: By the number of each question that has one.
        grams: The hashes of the n-grams that are read.
        centres: `[question, hint]`, as are the `factors` that standardise.
    """

    questions: list[str]
    rubrics: dict[int, Rubric]
    grams: np.ndarray
    centres: np.ndarray
    factors: np.ndarray

    @classmethod
    def fit(
        cls,
        backbone: text.Backbone,
        answers: Answers,
        encoded: text.EncodedAnswers,
        rows: np.ndarray,
        questions: list[str],
        elements: Mapping[str, Sequence[str]],
    ) -> Self:
        """From the training `rows` alone."""
        numbers = np.searchsorted(questions, answers.questions)
        rubrics = {
            number: Rubric.fit(backbone, elements[name], encoded, own)
            for number, name in enumerate(questions)
            if name in elements and len(own := rows[numbers[rows] == number])
        }
        raw = _raw_hints(backbone, answers, encoded, numbers, rubrics)[rows]
        centres, variances = (
            np.tile(of_all, (len(questions), 1)) for of_all in (raw.mean(0), raw.var(0))
        )
        # Rubrics differ, so what comes from one is measured against that question's answers.
        columns = np.r_[0, _COMMON_HINTS : raw.shape[1]]
        centres[:, columns] = 0
        for number in rubrics:
            own = raw[numbers[rows] == number][:, columns]
            centres[number, columns], variances[number, columns] = own.mean(0), own.var(0)
        factors = 1 / np.sqrt(variances + 1e-5)
        factors[:, _COMMON_HINTS:] *= _ELEMENT_GAIN
        grams = wording.commonest_grams(answers.texts[rows].tolist())
        return cls(questions, rubrics, grams, centres, factors)

    def added_to(
        self, backbone: text.Backbone, answers: Answers, encoded: text.EncodedAnswers
    ) -> text.EncodedAnswers:
        numbers = np.searchsorted(self.questions, answers.questions)
        raw = _raw_hints(backbone, answers, encoded, numbers, self.rubrics)
        hints = (raw - self.centres[numbers]) * self.factors[numbers]
        return encoded.with_features(
            wording.bags(self.grams, answers.texts.tolist()),
            numbers[:, None].astype(np.float32),
            hints.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS),
        )

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {"grams": self.grams, "centres": self.centres, "factors": self.factors}
        for number, rubric in self.rubrics.items():
            arrays |= {f"{number}.{name}": array for name, array in rubric._asdict().items()}
        return arrays

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], questions: list[str]) -> Self:
        rubrics = {
            number: Rubric(*(arrays[f"{number}.{name}"] for name in Rubric._fields))
            for number in range(len(questions))
            if f"{number}.tokens" in arrays
        }
        return cls(questions, rubrics, arrays["grams"], arrays["centres"], arrays["factors"])


def _raw_hints(
    backbone: text.Backbone,
    answers: Answers,
    encoded: text.EncodedAnswers,
    numbers: np.ndarray,
    rubrics: Mapping[int, Rubric],
) -> np.ndarray:
    """`[answer, hint]`. Each question's key elements have columns of their own."""
    texts, references = answers.lists()
    raw = np.zeros((len(answers), backbone.design.features - wording.GRAMS - 1), np.float32)
    raw[:, 1] = np.log(15 + wording.lengths(texts))
    if references is not None:
        raw[:, 2:4] = wording.overlaps(texts, references).T
    column = _COMMON_HINTS
    for number, rubric in rubrics.items():
        rows = np.flatnonzero(numbers == number)
        matches = rubric.matches(token_vectors(backbone, encoded, rows))
        raw[rows, 0], raw[rows, column : column + matches.shape[1]] = matches.sum(axis=1), matches
        column += matches.shape[1]
    return raw
