from dataclasses import replace

import numpy as np
import pytest

from jaxuq.core.errors import InputError
from jaxuq.core.prediction import concatenate_rows
from jaxuq.methods.calibration import CalibrationSet
from jaxuq.scoring.review.policy import Policy, apply_policy
from jaxuq.scoring.review.risk import assess


def decide(prediction, calibration, questions=None, promise="overall", **limits):
    policy = Policy(**limits, scope=promise)
    batch = assess(prediction, calibration, questions, squared=policy.squared)
    return apply_policy(policy, batch, calibration)


def test_an_error_rate_promise_is_stated_and_kept(simulate, caplog):
    new, human = simulate(5000, 1)
    decision = decide(new, CalibrationSet(*simulate(1000)), max_error_rate=0.1)
    assert 0.4 < (~decision.review).mean() < 0.9
    assert (new.score != human)[~decision.review].mean() <= 0.1
    np.testing.assert_array_equal(decision.risk, new.p_error[:, 0])
    assert decision.risk[decision.review].min() > decision.risk[~decision.review].max()
    assert ((decision.reason != "") == decision.review).all()
    for words in (
        "90% confidence",
        "at most 10%",
        "assumes",
        f"{decision.review.sum():,} of 5,000",
    ):
        assert words in decision.statement
    assert not caplog.messages


def test_an_rmse_promise_counts_reviewed_answers_as_right(simulate):
    new, human = simulate(5000, 1, items=2)
    decision = decide(new, CalibrationSet(*simulate(1000, items=2)), max_rmse=0.3)
    final = np.where(decision.review[:, None], human, new.score)
    assert 0.15 < np.sqrt(np.mean((final - human) ** 2)) <= 0.3
    assert "over all items" in decision.statement


def test_a_row_is_wrong_when_any_item_is(simulate):
    new, human = simulate(5000, 1, items=3)
    decision = decide(new, CalibrationSet(*simulate(2000, items=3)), max_error_rate=0.3)
    np.testing.assert_allclose(decision.risk, 1 - (1 - new.p_error).prod(axis=1), atol=1e-12)
    assert 0.2 < (new.score != human).any(axis=1)[~decision.review].mean() <= 0.3


@pytest.mark.parametrize("rows", [None, 21])
def test_too_few_rows_send_everything_to_review(simulate, rows):
    calibration = rows and CalibrationSet(simulate(rows)[0], simulate(rows)[0].score)
    decision = decide(simulate(50)[0], calibration, max_error_rate=0.1)
    assert decision.review.all()
    assert set(decision.reason) == {"promise not supported"}
    assert "at least 22" in decision.statement
    assert decide(simulate(50)[0], calibration, max_rmse=0.2).review.all()


def test_forced_and_half_marked_calibration_rows_are_no_evidence(simulate):
    prediction, _ = simulate(23, items=2)
    human = prediction.score.copy()

    def accepts():
        calibration = CalibrationSet(prediction, human)
        return not decide(prediction, calibration, max_error_rate=0.1).review.all()

    prediction.forced[0] = "empty"
    assert accepts()
    human[1, 0] = np.nan
    assert not accepts()


def test_a_share_counts_forced_rows_and_breaks_ties_by_row_order(simulate):
    new, _ = simulate(10)
    new.p_error[:], new.novelty[:] = 0.2, 0.0
    new.forced[9], new.epistemic[1], new.novelty[2] = "empty", new.variance[1], 9.0
    decision = decide(new, CalibrationSet(*simulate(100)), review_share=0.4)
    assert decision.review.nonzero()[0].tolist() == [0, 1, 2, 9]
    reasons = ["between two levels", "members disagree", "unlike the training answers", "empty"]
    assert decision.reason[decision.review].tolist() == reasons
    assert "20.0% of accepted" in decision.statement
    for policy in ({}, {"review_share": 0.0}):
        assert decide(new, None, **policy).review.nonzero()[0].tolist() == [9]


def test_a_reason_names_the_part_of_the_variance_that_is_large(simulate):
    new, _ = simulate(4)
    epistemic = new.variance * [[0.9], [0.9], [0.5], [0.1]]
    disagreement = new.variance * [[0.8], [0.1], [0.25], [0.1]]
    new = replace(new, epistemic=epistemic, disagreement=disagreement)
    reasons = ["members disagree", "few similar training answers", *["between two levels"] * 2]
    assert decide(new, None, review_share=1).reason.tolist() == reasons


def test_a_promise_for_each_question_needs_rows_for_each(simulate):
    calibration = CalibrationSet(*simulate(610), ["big"] * 600 + ["small"] * 10)
    new, questions = simulate(300, 1)[0], np.array(["big", "small", "other"] * 100)
    together = decide(new, calibration, questions, max_error_rate=0.1)
    alone = decide(new, calibration, questions, max_error_rate=0.1, promise="per-question")
    assert set(questions[~together.review]) == {"big", "small"}
    assert set(questions[~alone.review]) == {"big"}
    assert "all questions together" in together.statement
    assert "no calibration rows for question other" in together.statement
    assert "question small has 10 calibration rows" in alone.statement


def test_a_batch_unlike_the_calibration_rows_is_warned_of(simulate, caplog):
    calibration = CalibrationSet(*simulate(300))
    for seed in range(1, 30):
        decide(simulate(200, seed)[0], calibration)
    assert not caplog.messages
    strange = simulate(100, 1)[0]
    strange.novelty[:] += 3
    decide(concatenate_rows([strange, simulate(200, 2)[0]]), calibration)
    assert "less like the training answers" in caplog.text


@pytest.mark.parametrize(
    "policy",
    [
        {"max_error_rate": 10},
        {"max_error_rate": float("nan")},
        {"max_rmse": 0},
        {"review_share": -0.1},
        {"confidence": 1},
        {"promise": "each"},
        {"max_rmse": 1, "review_share": 0.1},
    ],
)
def test_a_senseless_policy_is_refused(simulate, policy):
    with pytest.raises(InputError, match=f"`{next(iter(policy))}`"):
        decide(simulate(3)[0], None, **policy)


def test_errors_are_divided_by_side_and_question(simulate):
    prediction, _ = simulate(40)
    prediction.score[:] = 1.0
    human = np.array([0] * 5 + [1] * 15 + [0, 2, 2] + [1] * 17)
    prediction.p_error[:, 0] = [0.9] + [0.1] * 39
    questions = ["a"] * 20 + ["b"] * 20
    calibration = CalibrationSet(prediction, human, questions)
    assert decide(prediction, calibration, questions, review_share=0.02).errors.splitlines() == [
        "On the 39 calibration rows as sure as the accepted answers, the wrong scores were 5 too "
        "high and 2 too low.",
        "  Question a: 4 too high and 0 too low, of 19",
        "  Question b: 1 too high and 2 too low, of 20",
    ]
    assert "6 too high" in decide(prediction, calibration, questions, review_share=1).errors


def test_a_refusal_never_reads_as_a_pass(simulate):
    prediction, _ = simulate(60)
    prediction.p_error[:, 0] = [0.001] * 22 + [0.0010001] * 38
    human = prediction.score + (np.arange(60) >= 40)[:, None]
    said = decide(prediction, CalibrationSet(prediction, human), max_error_rate=0.1).statement
    assert said.startswith("No promise: every answer goes to review.")
    assert ("too few" in said, "0.0%" in said.replace("100.0%", "")) == (True, False)
