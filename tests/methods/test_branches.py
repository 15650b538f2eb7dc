"""What a head with branches starts from."""

import numpy as np
import pytest
from flax import nnx
from scipy.special import softmax
from sklearn.linear_model import RidgeCV

from jaxuq import Scale, text
from jaxuq.methods.scoring import branch_start, wording
from jaxuq.methods.scoring.branch_start import Start, fit_ridge
from jaxuq.methods.scoring.branches import BranchHead
from jaxuq.methods.scoring.levels import SharedLevels
from jaxuq.methods.scoring.objective import starting_bias
from tests.tiny import answers

TEXTS, SCORES = answers(150, noise=0)
BAGS, ROWS = wording.bags(wording.commonest_grams(TEXTS), TEXTS), np.arange(100)
DESIGN = text.Design(evidence=5, features=wording.GRAMS + 2)


def start_from(scores):
    targets = SharedLevels([[Scale(0, 3)]]).targets(scores[:, None], np.zeros(len(scores)), 4)
    blank = Start.blank(starting_bias(targets, ROWS), DESIGN, questions=1)
    return blank.suiting(targets, ROWS, BAGS).with_ridge(targets, ROWS, BAGS)


def heads_of(start, rubric=0.0):
    """For the answers that are not among `ROWS`."""
    vectors = np.pad(BAGS[100:].astype(np.float32), [(0, 0), (8 + 5, 3)])
    vectors[:, -2] = rubric
    return BranchHead(start, vectors.shape[1], nnx.Rngs(0))(vectors)


def test_the_ridge_is_scikit_learns_with_the_penalty_of_least_leave_one_out_error():
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(40, 60))
    targets = inputs @ generator.normal(size=60) + generator.normal(0, 6, 40)
    theirs = RidgeCV(branch_start._PENALTIES, fit_intercept=False).fit(inputs, targets)
    weights, error = fit_ridge(inputs, targets)
    np.testing.assert_allclose(weights, theirs.coef_, atol=1e-8)
    assert error == pytest.approx(-theirs.best_score_)


def test_before_any_step_the_wording_scores_new_answers_and_a_rubric_raises_every_branch():
    start = start_from(SCORES)
    plain, covering = heads_of(start), heads_of(start, rubric=1.0)
    assert np.mean(plain.logits[:, 0, 2].argmax(-1) == SCORES[100:]) > 0.9
    assert np.corrcoef(plain.mean[:, 0, 2], SCORES[100:])[0, 1] > 0.95
    assert (covering.mean > plain.mean).all()
    expected = [softmax(one.logits[:, 0, :2], axis=-1) @ np.arange(4) for one in (plain, covering)]
    assert (expected[1] > expected[0]).all()


def test_no_score_outside_a_members_rows_shapes_its_start():
    others = np.r_[SCORES[:100], 3 - SCORES[100:]]
    for ours, theirs in zip(start_from(SCORES), start_from(others), strict=True):
        np.testing.assert_array_equal(ours, theirs)
