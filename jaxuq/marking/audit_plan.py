"""Which answers the next round asks for: the cheapest way to the promise."""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxuq.functional import log_wealth
from jaxuq.marking.learner import Estimates, Group
from jaxuq.marking.rounds import AUDIT, PASSES, REST, TEACH, Progress, Round

_BINS = 48
# The grid of plans. A base stake is that of an answer whose risk is about typical. At an intensity,
# an answer is drawn with a chance of `1 - exp(-intensity * weight / stake)`.
_BASE_STAKES = np.array([0.2, 0.35, 0.55, 0.75, 0.9, 0.97])
_INTENSITIES = np.r_[0, np.geomspace(0.001, 2, 44)]
# How far all the risks together may be off, as a share of them.
_MISCALIBRATION = 0.08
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


class AuditPlan(NamedTuple):
    """`riskiest` are answers, and `stakes` are those of the `others`, from which to draw."""

    riskiest: np.ndarray
    others: np.ndarray
    stakes: np.ndarray
    draws: int

    @property
    def cost(self) -> int:
        return len(self.riskiest) + self.draws


def plan_audit(progress: Progress, risks: np.ndarray, margin: float) -> AuditPlan:
    """The fewest marks after which the bound passes by `margin` standard deviations."""
    pool = np.flatnonzero(progress.in_pool)
    pool = pool[np.argsort(-(risks * progress.weights)[pool], kind="stable")]
    # The bins are smallest among the riskiest answers, where the cut matters most.
    starts = np.unique((len(pool) * np.linspace(0, 1, _BINS, endpoint=False) ** 1.6).astype(int))
    count = np.diff(starts, append=len(pool))
    weight = np.add.reduceat(progress.weights[pool], starts) / count
    # By row, since in one bin the answers that weigh more are those with less risk.
    risk = np.add.reduceat((risks * progress.weights)[pool], starts) / count / weight
    # The risk that is typical of what the machine may keep.
    typical = (progress.allowed + 1) / progress.weights[pool].sum()

    draws, mean, variance = _forecast(progress, count, weight, risk, typical)
    passes = mean - margin * np.sqrt(variance) >= -np.log1p(-progress.confidence)
    cost = np.where(passes, starts + draws, np.inf)
    certain = _without_audit(progress, pool)
    if cost.min() >= certain.cost:
        return certain
    base, _, cut = best = np.unravel_index(cost.argmin(), cost.shape)
    riskiest, others = np.split(pool, [starts[cut]])
    stakes = _stakes(risks[others], typical, _BASE_STAKES[base])
    return AuditPlan(riskiest, others, stakes, int(np.ceil(draws[best])))


def draw(
    plan: AuditPlan, weights: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The drawn answers in order, their stakes, and the pool before each draw."""
    rates = weights[plan.others] / plan.stakes
    # The first of several exponential clocks to ring is a draw in proportion to their rates.
    order = np.argsort(generator.exponential(size=len(rates)) / rates)
    taken = order[: plan.draws]
    return plan.others[taken], plan.stakes[taken], _from_cut(rates[order])[: plan.draws]


def _forecast(
    progress: Progress, count: np.ndarray, weight: np.ndarray, risk: np.ndarray, typical: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each plan's draws, and the mean and variance of the log wealth that it ends with.

    The wealth is staked against one error too many; see `functional/betting.py`. The arguments
    are by bin. The results are `[base stake, intensity, cut]`: the bins before the cut are marked
    whole, and the others are drawn from.
    """
    intensity, stake = _INTENSITIES[:, None], _stakes(risk, typical, _BASE_STAKES[:, None, None])
    drawn = count * -np.expm1(-intensity * weight / stake)
    errors, drawn_errors, draws = count * risk, drawn * risk, _from_cut(drawn)
    too_many = max(progress.allowed_in_pool, 0) + 1

    # Every draw wins about what the one halfway through does, and a wrong one loses its stake.
    found_by_draws = _from_cut(drawn_errors * weight)
    gain = (too_many + found_by_draws / 2) / _from_cut((count - drawn / 2) * weight / stake)
    loss = np.log1p(-stake / (1 + typical * stake))
    # An error that is found now also makes every draw of an earlier audit worth more.
    missed = np.linspace(too_many, too_many + 1 + (errors * weight).sum(), 16)
    earlier = log_wealth(missed, *progress.bets())[:, -1:].sum(axis=1)
    mean = np.interp(too_many + (found_by_draws + _before_cut(errors * weight)), missed, earlier)
    mean += draws * np.log1p(gain) + _from_cut(drawn_errors * loss)

    # What one more error does to the log wealth, among the riskiest and among the draws.
    if_chosen = (earlier[-1] - earlier[0]) / (missed[-1] - missed[0]) * weight
    if_drawn = loss + if_chosen + intensity * weight / 2
    variance = _from_cut(drawn_errors * (1 - drawn_errors / count) * if_drawn**2)
    variance += _before_cut(errors * (1 - risk) * if_chosen**2)
    of_all_errors = _from_cut(drawn_errors * if_drawn) + _before_cut(errors * if_chosen)
    return draws, mean, variance + (_MISCALIBRATION * of_all_errors) ** 2


def _without_audit(progress: Progress, riskiest_first: np.ndarray) -> AuditPlan:
    """Mark so much that the promise holds even if all the rest is wrong."""
    pool = riskiest_first[np.argsort(-progress.weights[riskiest_first], kind="stable")]
    needed = _from_cut(progress.weights[pool]) > progress.allowed_in_pool
    return AuditPlan(pool[needed], pool[:0], np.zeros(0), 0)


def _stakes(risks: np.ndarray, typical: float, base: np.ndarray) -> np.ndarray:
    """Draws in proportion to the root of the risk vary least, but no stake may reach 1."""
    return 1 / np.sqrt(1 + (risks / typical + 0.1) * (base**-2 - 1))


def _from_cut(values: np.ndarray) -> np.ndarray:
    """For each place on the last axis, the sum from there on."""
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]


def _before_cut(values: np.ndarray) -> np.ndarray:
    return np.cumsum(values) - values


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
