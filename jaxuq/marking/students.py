"""Each student's total, and the chance that the machine has put it on the wrong side of a pass."""

from typing import NamedTuple

import numpy as np

from jaxuq.marking.exam import Exam
from jaxuq.marking.learner import Estimates
from jaxuq.marking.rounds import Progress

# A student is in doubt above this chance.
DOUBT = 0.05


class Students(NamedTuple):
    """In the order of their first rows. `answers` are each one's that the machine scored."""

    names: list[str]
    totals: np.ndarray
    answers: list[np.ndarray]
    passes: np.ndarray
    wrong_side: np.ndarray

    @property
    def in_doubt(self) -> np.ndarray:
        """Their numbers, the most doubtful first."""
        order = np.argsort(-self.wrong_side, kind="stable")
        return order[self.wrong_side[order] > DOUBT]


def add_up(exam: Exam, human: np.ndarray, estimates: Estimates) -> Students:
    """`human` is each row's mark or NaN. The errors of one student count as independent."""
    pass_mark = (exam.request.pass_mark or 0) - 1e-6
    machine, chances = exam.points(estimates.scores), estimates.corrected_chances()
    totals, answers, wrong_side = [], [], []
    for by_question in exam.student_rows.values():
        attempts, total, fails = _attempts(by_question, exam.request.attempt), -np.inf, 1.0
        for rows in attempts:
            own, certain = exam.run.answer[rows][np.isnan(human[rows])], np.nansum(human[rows])
            levels = [exam.scales[question].levels for question in exam.questions[own]]
            sums, odds = sum_of_scores(levels, chances[own])
            total = max(total, certain + machine[own].sum())
            fails *= odds[certain + sums < pass_mark].sum() / odds.sum()
        wrong_side.append(fails if total >= pass_mark else 1 - fails)
        totals.append(round(total, 6))
        counted = np.unique(attempts)
        answers.append(exam.run.answer[counted][np.isnan(human[counted])])
    passes, names = np.array(totals) >= pass_mark, list(exam.student_rows)
    return Students(names, np.array(totals), answers, passes, np.array(wrong_side))


def _attempts(by_question: list[list[int]], attempt: str | None) -> list[list[int]]:
    """The rows of each attempt that may count. An answer stands until it is given again.

    >>> _attempts([[0, 2], [1]], "best"), _attempts([[0, 2], [1]], "last")
    ([[0, 1], [2, 1]], [[2, 1]])
    """
    if attempt is None:
        return [sorted(row for rows in by_question for row in rows)]
    count = max(map(len, by_question))
    attempts = [[rows[: number + 1][-1] for rows in by_question] for number in range(count)]
    return {"first": attempts[:1], "last": attempts[-1:], "best": attempts}[attempt]


def sum_of_scores(levels: list[np.ndarray], chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The possible sums of independent scores, and their chances.

    >>> sum_of_scores([np.array([0, 1])] * 2, np.array([[0.5, 0.5], [0.1, 0.9]]))
    (array([0., 1., 2.]), array([0.05, 0.5 , 0.45]))
    """
    sums: np.ndarray = np.zeros(1)
    odds: np.ndarray = np.ones(1)
    for points, of_points in zip(levels, chances, strict=True):
        sums, places = np.unique(np.add.outer(sums, points).round(8).ravel(), return_inverse=True)
        odds = np.bincount(places, np.outer(odds, of_points[: len(points)]).ravel())
    return sums, odds


def could_change_a_pass(students: Students, progress: Progress, risks: np.ndarray) -> np.ndarray:
    """Of each student in doubt, the riskiest answers, until the rest together are a small risk."""
    chosen, in_pool = set[int](), progress.in_pool
    for student in students.in_doubt:
        own = students.answers[student]
        own = own[np.argsort(risks[own])]
        # The risk of the rest counts only as far as this student's errors cross the pass mark.
        crossing = students.wrong_side[student] * np.cumsum(risks[own]) / risks[own].sum()
        chosen.update(own[(crossing > DOUBT) & in_pool[own]].tolist())
    return np.array(sorted(chosen), int)
