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
    assert exam.request.student
    rows_of: dict[str, list[int]] = {}
    for row, name in enumerate(exam.table.labels(exam.request.student).tolist()):
        rows_of.setdefault(name, []).append(row)
    pass_mark = (exam.request.pass_mark or 0) - 1e-6
    machine, chances = exam.points(estimates.scores), estimates.corrected_chances()
    totals, answers, wrong_side = [], [], []
    for rows in rows_of.values():
        own, certain = exam.run.answer[rows][np.isnan(human[rows])], np.nansum(human[rows])
        total = certain + machine[own].sum()
        levels = [exam.scales[question].levels for question in exam.questions[own]]
        sums, odds = sum_of_scores(levels, chances[own])
        wrong_side.append(odds[(certain + sums >= pass_mark) != (total >= pass_mark)].sum())
        totals.append(round(total, 6))
        answers.append(own)
    passes = np.array(totals) >= pass_mark
    return Students(list(rows_of), np.array(totals), answers, passes, np.array(wrong_side))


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
