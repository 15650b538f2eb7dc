"""The rows that a Scorer trains or calibrates on, and which of them are independent evidence."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxuq.core import InputError
from jaxuq.scoring.answers import Answers, read_strings, score_values
from jaxuq.scoring.raters import read_raters
from jaxuq.tables.copies import find_originals
from jaxuq.tables.scores import ScaleOf
from jaxuq.tables.splits import Records
from jaxuq.tables.strays import check_targets
from jaxuq.tables.tables import Table
from jaxuq.tables.trained_rows import TrainedRows

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class MarkedAnswers:
    """`scores` is `[row, target]`, and `raters` `[row, target, rater]`. The rest are `[row]`."""

    answers: Answers
    targets: Sequence[str]
    scores: np.ndarray
    students: np.ndarray | None
    train_only: np.ndarray
    raters: np.ndarray

    @classmethod
    def read(
        cls,
        answers: Answers,
        scores: Any,
        targets: Sequence[str],
        scale_of: Sequence[ScaleOf],
        students: Any = None,
        train_only: Any = None,
        raters: Any = None,
    ) -> "MarkedAnswers":
        values = score_values(scores, answers.questions, targets, scale_of)
        mask = np.zeros(len(answers), bool) if train_only is None else np.asarray(train_only)
        if mask.shape != (len(answers),) or mask.dtype != bool:
            raise InputError("`train_only` must be a list with True or False for each answer.")
        # A row that only a further rater scored can teach, but tells nothing about the target.
        only_trains = mask | np.isnan(values).all(axis=1)
        further = read_raters(raters, answers.questions, targets, scale_of)
        students = None if students is None else read_strings("students", students, len(answers))
        return cls(answers, targets, values, students, only_trains, further)

    def check_strays(self, given: Sequence[ScaleOf]) -> None:
        """Refuse scores that would spoil a scale which is not `given`."""
        rows = Table([], [], [], list(range(1, len(self.scores) + 1)), "the scores")
        names = [*self.targets, *(f"rater {n + 2}" for n in range(self.raters[0].size))]
        scores = np.hstack([self.scores, *np.moveaxis(self.raters, -1, 0)])
        check_targets(rows, names, scores, self.answers.questions, given)

    def take(self, rows: np.ndarray) -> "MarkedAnswers":
        students = None if self.students is None else self.students[rows]
        answers = self.answers.take(rows)
        scores, raters = self.scores[rows], self.raters[rows]
        return MarkedAnswers(answers, self.targets, scores, students, self.train_only[rows], raters)

    @cached_property
    def records(self) -> Records:
        texts, questions, students = self._identities
        return Records(find_originals(texts, questions, self.scores, students), self.train_only)

    def trained_rows(self, learnt: np.ndarray) -> TrainedRows:
        """`learnt` marks the rows that were trained or validated on."""
        return TrainedRows.of(*self._identities, learnt, self.records.is_original)

    def independent(self, trained: TrainedRows | None, seed: int) -> np.ndarray:
        """The numbers of the rows that may calibrate a model: new ones, and each record once."""
        rows = self.records.one_of_each(np.arange(len(self.scores)), seed)
        if copies := len(self.scores) - len(rows):
            logger.warning("Left out %d rows that repeat another row's record.", copies)
        if trained is None:
            logger.warning(
                "This model is older, and does not know its training rows. Make sure that the "
                "sample has none of them."
            )
            return rows
        known = trained.check(*self.take(rows)._identities)
        if known.all():
            raise InputError("The model was trained on every one of these rows. Give new ones.")
        if known.any():
            logger.warning("Left out %d rows that the model was trained on.", known.sum())
        return rows[~known]

    @cached_property
    def _identities(self) -> tuple[list[str], np.ndarray, list[str] | None]:
        """Without a question column, an answer's reference may be all that tells its question."""
        texts, questions = self.answers.without_markup().texts.tolist(), self.answers.questions
        if self.answers.references is not None:
            pairs = zip(questions.tolist(), self.answers.references, strict=True)
            questions = np.array([f"{name}\n{reference}" for name, reference in pairs], object)
        return texts, questions, None if self.students is None else self.students.tolist()
