"""The cheapest way to the promise: how many of the riskiest to mark, and how many to draw.

The model's risks steer only the cost. The bound holds whatever is planned here.
"""

from typing import NamedTuple

import numpy as np

from jaxuq.functional import log_wealth
from jaxuq.marking.rounds import Progress

_BINS = 48
_BOLDNESS = np.array([0.2, 0.35, 0.55, 0.75, 0.9, 0.97])
# As an answer of weight 1 and stake 1 is drawn with a chance of 1 - exp(-effort).
_EFFORTS = np.r_[0, np.geomspace(0.001, 2, 44)]
# How far all the risks together may be off, as a share of them.
_DOUBT = 0.08


class AuditPlan(NamedTuple):
    """`riskiest` are answers, and `stakes` are those of the `others`, from which to draw."""

    riskiest: np.ndarray
    others: np.ndarray
    stakes: np.ndarray
    draws: int

    @property
    def cost(self) -> int:
        return len(self.riskiest) + self.draws


def plan_audit(progress: Progress, risks: np.ndarray, caution: float) -> AuditPlan:
    """The fewest marks after which the bound passes with `caution` standard deviations to spare.

    Every plan on a grid is tried on bins of the answers. Arrays are `[boldness, effort, bin]`,
    where the bin is the first that is left to the draws.
    """
    pool = np.flatnonzero(progress.in_pool)
    pool = pool[np.argsort(-(risks * progress.weights)[pool], kind="stable")]
    starts = np.unique((len(pool) * np.linspace(0, 1, _BINS, endpoint=False) ** 1.6).astype(int))
    count = np.diff(starts, append=len(pool))
    weight, risk = (np.add.reduceat(x[pool], starts) / count for x in (progress.weights, risks))
    # The risk that is typical of what the machine may keep.
    typical = (progress.allowed + 1) / progress.weights[pool].sum()
    stake = _stakes(risk, typical, _BOLDNESS[:, None, None])
    drawn = count * -np.expm1(-_EFFORTS[:, None] * weight / stake)

    def of_draws(values: np.ndarray) -> np.ndarray:
        return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]

    def of_riskiest(values: np.ndarray) -> np.ndarray:
        return np.cumsum(values) - values

    draws = of_draws(drawn)
    found_by_draws = of_draws(drawn * risk * weight)
    too_many = max(progress.allowed_in_pool, 0) + 1
    mean_pool = of_draws((count - drawn / 2) * weight / stake)
    gain = (too_many + found_by_draws / 2) / mean_pool
    loss = np.log1p(-stake / (1 + typical * stake))

    # An error that is found now makes every earlier draw worth more.
    missed = np.linspace(too_many, too_many + 1 + (count * risk * weight).sum(), 16)
    earlier = log_wealth(missed, *progress.bets())[:, -1:].sum(axis=1)
    worth = (earlier[-1] - earlier[0]) / (missed[-1] - missed[0]) * weight
    found = found_by_draws + of_riskiest(count * risk * weight)
    wealth = np.interp(too_many + found, missed, earlier)
    wealth += draws * np.log1p(gain) + of_draws(drawn * risk * loss)

    effect = loss + worth + _EFFORTS[:, None] * weight / 2
    variance = of_draws(drawn * risk * (1 - risk * drawn / count) * effect**2)
    variance += of_riskiest(count * risk * (1 - risk) * worth**2)
    variance += (
        _DOUBT * (of_draws(drawn * risk * effect) + of_riskiest(count * risk * worth))
    ) ** 2
    passes = wealth - caution * np.sqrt(variance) >= -np.log1p(-progress.confidence)
    cost = np.where(passes, starts + draws, np.inf)

    certain = without_audit(progress, pool)
    if cost.min() >= certain.cost:
        return certain
    boldness, _, first = best = np.unravel_index(cost.argmin(), cost.shape)
    riskiest, others = np.split(pool, [starts[first]])
    stakes = _stakes(risks[others], typical, _BOLDNESS[boldness])
    return AuditPlan(riskiest, others, stakes, int(np.ceil(draws[best])))


def without_audit(progress: Progress, riskiest_first: np.ndarray) -> AuditPlan:
    """Mark so much that the promise holds even if all the rest is wrong."""
    pool = riskiest_first[np.argsort(-progress.weights[riskiest_first], kind="stable")]
    needed = np.cumsum(progress.weights[pool][::-1])[::-1] > progress.allowed_in_pool
    return AuditPlan(pool[needed], pool[:0], np.zeros(0), 0)


def draw(
    plan: AuditPlan, weights: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The drawn answers in order, their stakes, and the pool before each draw."""
    rates = weights[plan.others] / plan.stakes
    # The first of several exponential clocks to ring is a draw in proportion to their rates.
    order = np.argsort(generator.exponential(size=len(rates)) / rates)
    pools = np.cumsum(rates[order][::-1])[::-1]
    taken = order[: plan.draws]
    return plan.others[taken], plan.stakes[taken], pools[: plan.draws]


def _stakes(risks: np.ndarray, typical: float, boldness: np.ndarray) -> np.ndarray:
    """Draws in proportion to the root of the risk vary least, but no stake may reach 1."""
    return 1 / np.sqrt(1 + (risks / typical + 0.1) * (boldness**-2 - 1))
