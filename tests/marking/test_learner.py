"""The model of the rounds, against refitting it without each mark."""

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct

from jaxuq.marking import vectors
from jaxuq.marking.learner import Learner, _evidence, _regress, group_answers
from jaxuq.marking.rounds import UNMARKED
from tests.tiny import answers

TEXTS, TRUTH = answers(70)


@pytest.fixture(scope="module")
def group():
    means = np.random.default_rng(0).normal(size=(70, 8))
    return group_answers(np.full(70, ""), TEXTS, means, None)[0]


def first_marks(group, count):
    return np.where(group.answers < count, TRUTH[group.answers].astype(int), UNMARKED)


@pytest.mark.parametrize("noise", [0.1, 1.0])
def test_leave_one_out_is_scikit_learns_gp_refitted_without_each_mark(group, noise):
    marks = first_marks(group, 25)
    marked, targets = marks != UNMARKED, np.eye(4)[marks] - 0.25
    means, variances = _regress(group.similarity, marked, targets[marked], noise)
    # Points whose dot products are the similarities.
    strengths, axes = np.linalg.eigh(group.similarity.astype(float))
    points = axes * np.sqrt(strengths.clip(min=0))
    for row in range(70):
        others = marked & (np.arange(70) != row)
        peer = GaussianProcessRegressor(DotProduct(1, "fixed"), alpha=noise)
        peer.fit(points[others], targets[others])
        mean, deviation = peer.predict(points[[row]], return_std=True)
        np.testing.assert_allclose(means[row], mean[0], atol=1e-4)
        assert variances[row] == pytest.approx(deviation[0, 0] ** 2 + noise, abs=1e-4)


def test_a_marked_answers_evidence_is_what_it_would_get_unmarked(group):
    marks = first_marks(group, 25)
    evidence = _evidence(group, marks, 4)
    for row in np.flatnonzero(marks != UNMARKED):
        without = np.where(np.arange(70) == row, UNMARKED, marks)
        np.testing.assert_allclose(evidence[row], _evidence(group, without, 4)[row], atol=1e-4)


def test_a_mark_does_not_choose_the_key_phrases_that_judge_it(group):
    marks = first_marks(group, 60)  # enough for key phrases
    evidence = _evidence(group, marks, 4)
    assert not np.allclose(evidence[..., 3], evidence[..., 6])
    for row in np.flatnonzero(marks != UNMARKED)[::12]:
        changed = _evidence(group, np.where(np.arange(70) == row, (marks + 2) % 4, marks), 4)
        np.testing.assert_allclose(changed[row], evidence[row], atol=1e-5)
        assert not np.allclose(changed, evidence, atol=1e-2)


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


@pytest.mark.parametrize("name", ["matches", "coverage"])
def test_the_learner_gains_from_what_only_the_phrases_or_the_rubric_know(name):
    generator = np.random.default_rng(0)
    texts, truth = answers(300)[0], generator.integers(3, size=300)
    signal = {"matches": np.eye(3)[truth], "coverage": truth[:, None]}[name]
    known = {name: signal + generator.normal(0, 0.1, signal.shape)}
    groups = group_answers(np.full(300, ""), texts, np.zeros((300, 4)), None, **known)
    marks = np.where(np.arange(300) < 100, truth, UNMARKED)
    scores = Learner(groups, np.full(300, 3)).chances(marks).argmax(axis=1)
    assert np.mean(scores[100:] == truth[100:]) > 0.8


def test_an_answer_matches_its_own_phrases_however_many_are_read_at_once(tiny_encoder, monkeypatch):
    texts, questions = ["sun", *TEXTS[:8], "", "sun"], np.array(["a", *"b" * 10])
    whole = vectors.exam_vectors(str(tiny_encoder), questions, texts, texts[::-1], {})
    # Each phrase was drawn from one of the question's answers.
    np.testing.assert_allclose(whole["matches"][1:].max(axis=0), 1, atol=1e-3)
    np.testing.assert_allclose(whole["references"], whole["answers"][::-1], atol=2e-3)
    monkeypatch.setattr(vectors, "_ANSWERS_AT_ONCE", 4)
    parts = vectors.exam_vectors(str(tiny_encoder), questions, texts, None, {})
    np.testing.assert_allclose(parts["matches"][1:].max(axis=0), 1, atol=1e-3)
    np.testing.assert_allclose(parts["answers"], whole["answers"], atol=2e-3)
