"""The audit's plan, against audits that are simulated here from the rules in docs/marking.md."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
from scipy.special import expit, ndtr

from jaxuq.marking.audit_plan import AuditPlan, draw, plan_audit
from jaxuq.marking.rounds import AUDIT, UNMARKED, Progress, Round

COUNT = 500


def exam(limit, most_weight):
    """The start, and each answer's true chance of a wrong score."""
    generator = np.random.default_rng(0)
    weights = generator.integers(1, most_weight + 1, COUNT)
    start = Progress(weights, int(limit * weights.sum()), 0.9, np.full(COUNT, UNMARKED))
    return start, expit(generator.normal(-2.5, 1.5, COUNT))


def passing_share(progress, risks, plan, trials, off_by=0.0):
    """How often the gambler against one error too many ends with 10.

    In each trial, all the risks are off by a common factor with the deviation `off_by`.
    """
    generator, weights = np.random.default_rng(1), progress.weights
    wrong = generator.random((trials, COUNT)) < risks * generator.normal(1, off_by, (trials, 1))
    rates = weights[plan.others] / plan.stakes
    # Gumbel's noise on the log rates gives draws in proportion to the rates, without replacement.
    keys = np.log(rates) + generator.gumbel(size=(trials, len(rates)))
    order = np.argsort(-keys, axis=1)[:, : plan.draws]
    missed = np.take_along_axis(wrong[:, plan.others], order, axis=1)
    found = missed * weights[plan.others][order]
    pools = rates.sum() - rates[order].cumsum(axis=1) + rates[order]
    left = progress.allowed + 1 + found.sum(axis=1, keepdims=True) - found.cumsum(axis=1) + found
    wealth = np.cumprod(1 + left / pools - missed * plan.stakes[order], axis=1)

    # Errors that are found now were still in the pool at every earlier draw.
    found_since, earlier_pools, losses = progress.bets()
    since = found.sum(axis=1) + wrong[:, plan.riskiest] @ weights[plan.riskiest]
    left = progress.allowed + 1 + since[:, None] + found_since
    wealth *= np.prod(1 + left / earlier_pools - losses, axis=1, keepdims=True)
    return np.mean(wealth[:, -1] >= 10)


def after_a_short_audit(start, risks):
    generator = np.random.default_rng(2)
    plan = AuditPlan(np.zeros(0, int), np.arange(COUNT), np.full(COUNT, 0.5), 40)
    drawn, stakes, pools = draw(plan, start.weights, generator)
    marks = start.marks.copy()
    marks[drawn] = generator.random(40) < risks[drawn]
    new = Round(AUDIT, drawn, drawn * 0, risks[drawn], stakes, pools)
    return replace(start.with_round(new, np.zeros(COUNT, int)), marks=marks)


@pytest.mark.parametrize("is_second", [False, True])
@pytest.mark.parametrize(("limit", "most_weight"), [(0.1, 1), (0.1, 4), (0.05, 4)])
def test_a_plan_passes_about_as_often_as_its_margin_says(limit, most_weight, is_second):
    progress, risks = exam(limit, most_weight)
    progress = after_a_short_audit(progress, risks) if is_second else progress
    for margin in (-1, 0, 1, 3.5):
        plan = plan_audit(progress, risks, margin)
        assert sorted([*plan.riskiest, *plan.others]) == np.flatnonzero(progress.in_pool).tolist()
        found = passing_share(progress, risks, plan, trials=1000, off_by=0.08)
        # The forecast is rough, and had better err towards passing.
        assert ndtr(margin) - 0.05 <= found <= ndtr(margin) + 0.25


@pytest.mark.parametrize(("limit", "most_weight"), [(0.1, 1), (0.1, 4), (0.05, 4)])
def test_no_plan_with_a_tenth_fewer_marks_passes_as_often(limit, most_weight):
    progress, risks = exam(limit, most_weight)
    ours = plan_audit(progress, risks, margin=0)
    cost, order, shares = int(0.9 * ours.cost), np.argsort(-risks * progress.weights), []
    for chosen, highest, power in product((0.2, 0.45, 0.7, 0.85), (0.4, 0.7, 0.95), (0, 0.3)):
        riskiest, others = np.split(order, [int(chosen * cost)])
        stakes = highest * np.minimum(np.quantile(risks[others], 0.3) / risks[others], 1) ** power
        rival = AuditPlan(riskiest, others, stakes, cost - len(riskiest))
        shares.append(passing_share(progress, risks, rival, trials=300))
    assert 0.1 < max(shares) < passing_share(progress, risks, ours, trials=1000)


@pytest.mark.parametrize("allowed", [0, 4, 9])
def test_where_no_audit_pays_it_marks_the_fewest_that_leave_no_more_than_the_limit(allowed):
    weights = np.array([3, 1, 7, 2, 2, 5, 1])
    plan = plan_audit(Progress(weights, allowed, 0.9, np.full(7, UNMARKED)), np.full(7, 0.9), 1)
    kept = (kept for size in range(8) for kept in combinations(weights, size))
    assert plan.cost == 7 - max(len(some) for some in kept if sum(some) <= allowed)
    assert (plan.draws, np.delete(weights, plan.riskiest).sum() <= allowed) == (0, True)


def test_each_draw_has_the_chance_that_the_bound_takes_it_to_have():
    weights, stakes = np.array([1, 4, 2, 1]), np.array([0.2, 0.8, 0.5, 0.9])
    plan, generator = AuditPlan(np.zeros(0, int), np.arange(4), stakes, 2), np.random.default_rng(0)
    rates, pairs = weights / stakes, np.zeros((4, 4))
    for _ in range(5000):
        drawn, drawn_stakes, pools = draw(plan, weights, generator)
        pairs[*drawn] += 1 / 5000
    np.testing.assert_array_equal(drawn_stakes, stakes[drawn])
    np.testing.assert_allclose(pools, [rates.sum(), rates.sum() - rates[drawn[0]]])
    expected = np.outer(rates / rates.sum() / (rates.sum() - rates), rates) * (1 - np.eye(4))
    np.testing.assert_allclose(pairs, expected, atol=0.015)
