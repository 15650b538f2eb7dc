"""The rounds and the bound, on arrays. experiments/marking_promise.py does this at length."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from experiments.marking_promise import play
from jaxuq.marking.audit_plan import AuditPlan, draw
from jaxuq.marking.choosing import MOST_ROUNDS, first_round
from jaxuq.marking.learner import Group, Learner, estimate_scores, group_answers
from jaxuq.marking.rounds import AUDIT, UNMARKED, Progress, Round
from tests.tiny import answers

COUNT = 300
UNRELATED = [Group(np.arange(COUNT), np.eye(COUNT, dtype=np.float32), None, None)]


def unmarked(weights, limit=0.1):
    return Progress(weights, int(limit * weights.sum()), 0.9, np.full(len(weights), UNMARKED))


def audited(truth, weights, draws, generator):
    """After one audit of a machine that gives every answer 0."""
    plan = AuditPlan(np.zeros(0, int), np.arange(COUNT), np.linspace(0.3, 0.9, COUNT), draws)
    drawn, stakes, pools = draw(plan, weights, generator)
    new = Round(AUDIT, drawn, drawn * 0, stakes * 0, stakes, pools)
    marks = np.where(np.isin(range(COUNT), drawn), truth, UNMARKED)
    return replace(unmarked(weights).with_round(new, truth * 0), marks=marks)


def test_the_bound_covers_the_truth_as_often_as_it_says_and_is_not_idle():
    generator = np.random.default_rng(0)
    truth, weights = (generator.random(COUNT) < 0.2) * 1, generator.integers(1, 5, COUNT)
    ends = [audited(truth, weights, 120, generator) for _ in range(500)]
    broken = np.mean([end.most_wrong() < (weights * truth)[end.in_pool].sum() for end in ends])
    assert 0.03 < broken <= 0.1


@pytest.mark.parametrize("seed", range(10))
def test_leaving_answers_blank_never_lowers_the_bound(seed):
    generator = np.random.default_rng(seed)
    truth, weights = (generator.random(COUNT) < 0.1) * 1, generator.integers(1, 5, COUNT)
    whole = audited(truth, weights, 100, generator)
    for skipped in (truth == 1, generator.random(COUNT) < 0.1):
        partly = replace(whole, marks=np.where(skipped, UNMARKED, whole.marks))
        assert partly.most_wrong() >= whole.most_wrong() + weights[partly.is_blank].sum()


@pytest.mark.parametrize(
    ("skill", "boast", "most_marked"), [(2.5, 1, 0.6), (2.5, 6, 0.7), (0, 6, 0.95)]
)
def test_honest_overconfident_and_useless_models_keep_the_promise(skill, boast, most_marked):
    broken, marked = 0, []
    for generator in map(np.random.default_rng, range(10)):
        truth, weights = generator.integers(3, size=COUNT), generator.integers(1, 4, COUNT)
        seen = skill * np.eye(3)[truth] + generator.normal(size=(COUNT, 3))
        chances = softmax(boast * max(skill, 1) * seen, axis=1)
        end, final = play(
            unmarked(weights, 0.05), UNRELATED, lambda _, c=chances: c, truth, generator
        )
        assert len(end.rounds) <= MOST_ROUNDS
        broken += weights[final != truth].sum() > end.allowed
        marked.append(np.mean(end.marks != UNMARKED))
    assert broken <= 2
    assert np.mean(marked) < most_marked


def test_the_first_round_covers_most_students_and_skips_near_copies():
    texts = [f"{text} {number}" for number, text in enumerate(answers(COUNT - 2)[0])]
    texts, weights = [*texts, "Congress", "congress."], np.ones(COUNT, int)
    weights[[5, -2, -1]] = 50, 40, 30
    vectors = np.random.default_rng(0).normal(size=(COUNT, 16))
    vectors[-1] = vectors[-2]
    groups = group_answers(np.full(COUNT, ""), texts, vectors, None)
    start = unmarked(weights)
    asked = first_round(start, groups, estimate_scores(start, np.full((COUNT, 2), 0.5))).asked
    assert 5 in asked
    assert np.isin([COUNT - 2, COUNT - 1], asked).sum() == 1


@pytest.mark.parametrize("is_noise", [False, True])
def test_the_learner_states_its_own_error_rate(is_noise):
    texts, truth = answers(600, noise=0.15)
    truth = np.random.default_rng(0).permutation(truth) if is_noise else truth
    groups = group_answers(np.full(600, ""), texts, np.zeros((600, 4)), None)
    marks = np.where(np.arange(600) < 250, truth.astype(int), UNMARKED)
    chances = Learner(groups, np.full(600, 4)).chances(marks)[250:]
    wrong = np.mean(chances.argmax(axis=1) != truth[250:])
    assert 1 - chances.max(axis=1).mean() == pytest.approx(wrong, abs=0.08)
    assert is_noise or wrong < 0.2
