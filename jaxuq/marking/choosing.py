"""Which answers the next round asks for."""

import heapq
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxuq.marking.audit_plan import draw, plan_audit
from jaxuq.marking.learner import Estimates, Group
from jaxuq.marking.rounds import AUDIT, PASSES, REST, TEACH, Progress, Round

MOST_ROUNDS = 8
_TEACHING_ROUNDS = 4
_SMALLEST_ROUND = 20
# The first round is the largest of a number, a share of the answers, and a number a question.
_FIRST_SIZE, _FIRST_SHARE, _FIRST_FOR_A_QUESTION = 40, 0.05, 4
# A plan's margin in standard deviations, by the rounds that may follow. While many may, falling
# short is cheap.
_MARGINS = (3.5, 1.0, 0.0, -1.0)
# A mark says little about an answer that is less similar than this.
_NEAR = 0.5


def first_round(
    progress: Progress, groups: list[Group], estimates: Estimates, always: Sequence[int] = ()
) -> Round:
    """Answers that stand for many others, or all of them if the batch is too small.

    `always` are answers that need a person in any case.
    """
    pool = np.flatnonzero(progress.in_pool)
    size = max(_FIRST_SIZE, _FIRST_SHARE * len(pool), _FIRST_FOR_A_QUESTION * len(groups))
    asked = _most_informative(groups, progress.weights * progress.in_pool, int(size))
    first = asking(TEACH, np.union1d(asked, np.array(always, int)), estimates)
    return asking(REST, pool, estimates, 0) if _saves_nothing(progress, first) else first


def next_round(
    progress: Progress, groups: list[Group], estimates: Estimates, generator: np.random.Generator
) -> Round:
    """Teach while many risky answers remain, since those need a person anyway. Then audit."""
    done = sum(past.kind != PASSES for past in progress.rounds)
    likely = plan_audit(progress, estimates.risks, margin=0.3)
    if progress.fixed_scores is None and done < _TEACHING_ROUNDS:
        size = len(likely.riskiest) // (_TEACHING_ROUNDS - done + 1)
        if done == 1:  # No model is fixed before new marks have tested the risks that it states.
            size = max(size, min(len(progress.rounds[0].asked), likely.cost + _SMALLEST_ROUND))
        if size >= _SMALLEST_ROUND:
            gains = estimates.risks * progress.weights * progress.in_pool
            asked = _most_informative(groups, gains, size)
            return asking(TEACH, asked, estimates, likely.cost - len(asked))

    least_margin = _MARGINS[np.clip(MOST_ROUNDS - done - 1, 0, len(_MARGINS) - 1)]
    for margin in np.arange(least_margin, max(_MARGINS) + 0.1, 0.5):
        plan = plan_audit(progress, estimates.risks, margin)
        if plan.cost >= _SMALLEST_ROUND:
            break
    drawn, stakes, pools = draw(plan, progress.weights, generator)
    kind = AUDIT if len(plan.others) else REST
    chosen = asking(kind, np.r_[plan.riskiest, drawn], estimates, max(likely.cost - plan.cost, 0))
    return replace(chosen, stakes=stakes, pools=pools)


def asking(kind: str, asked: np.ndarray, estimates: Estimates, later: int | None = None) -> Round:
    scores, risks = estimates.scores[asked], estimates.raw_risks[asked]
    return Round(kind, asked, scores, risks, likely_later=later)


def _saves_nothing(progress: Progress, first: Round) -> bool:
    """Whether even a model that errs half as often as is allowed would spare under a round."""
    marks = progress.marks.copy()
    marks[first.asked] = 0
    after = replace(progress, marks=marks)
    if after.in_pool.sum() < _SMALLEST_ROUND:
        return True
    risks = np.full(len(marks), progress.allowed / progress.weights.sum() / 2)
    return after.in_pool.sum() - plan_audit(after, risks, margin=1).cost < _SMALLEST_ROUND


def _most_informative(groups: list[Group], gains: np.ndarray, size: int) -> np.ndarray:
    """Greedily, the answers whose marks clear up most doubt, in themselves and in their like."""
    size = min(size, int(np.count_nonzero(gains)))
    reach = [np.square((group.similarity - _NEAR).clip(min=0) / (1 - _NEAR)) for group in groups]
    doubts = [gains[group.answers].astype(np.float32) for group in groups]
    # What a mark would clear up only falls, so an old figure is renewed only when it leads.
    queue = [
        (-clears, number, place)
        for number, doubt in enumerate(doubts)
        for place, clears in enumerate((reach[number] @ doubt).tolist())
        if doubt[place]
    ]
    heapq.heapify(queue)
    chosen: list[int] = []
    while len(chosen) < size:
        _, number, place = heapq.heappop(queue)
        renewed = (-float(reach[number][place] @ doubts[number]), number, place)
        if queue and renewed > queue[0]:
            heapq.heappush(queue, renewed)
        else:
            chosen.append(groups[number].answers[place])
            doubts[number] *= 1 - reach[number][place]
    return np.array(chosen, int)
