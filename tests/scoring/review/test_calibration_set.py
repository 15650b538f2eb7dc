import json

import numpy as np
import pytest

from jaxuq.core.prediction import Prediction, concatenate_rows
from jaxuq.methods.calibration import CalibrationSet
from jaxuq.tables.added_columns import prediction_columns


def measurements(rows, variance=1.0):
    return Prediction(np.zeros(rows), np.zeros(rows), np.full(rows, variance), np.ones(rows))


def covered(prediction, human):
    return (prediction.low <= human) & (human <= prediction.high)


def test_intervals_scale_the_hand_worked_rank_by_each_deviation():
    calibration = CalibrationSet(measurements(19), -np.arange(1.0, 20))
    ranged = calibration.with_ranges(measurements(2, variance=4.0), 0.9)
    assert (ranged.low.tolist(), ranged.high.tolist()) == ([-36, -36], [36, 36])


@pytest.mark.parametrize("coverage", [0.9, 0.97])
def test_ranges_cover_even_for_an_overconfident_model(simulate, coverage):
    new, human = simulate(3000, 1000, top=6, overconfidence=2.5)
    shares = []
    for seed in range(60):
        calibration = CalibrationSet(*simulate(99, seed, top=6, overconfidence=2.5))
        ranged = calibration.with_ranges(new, coverage)
        assert covered(ranged, ranged.score).all()
        assert np.isin([ranged.low, ranged.high], np.arange(7)).all()
        shares.append(covered(ranged, human).mean())
    assert np.mean(shares) == pytest.approx(coverage, abs=0.015)


def test_a_range_spans_the_dip_between_two_likely_levels():
    def two_peaks(rows):
        probabilities = np.tile([0.5, 0.0, 0.49, 0.01], (rows, 1))
        levels = np.tile([0, 0.5, 1, 1.5], (rows, 1))
        return Prediction(*[np.zeros(rows)] * 4, probabilities=probabilities, levels=levels)

    ranged = CalibrationSet(two_peaks(20), [0, 1] * 10).with_ranges(two_peaks(1), 0.9)
    assert (ranged.low[0], ranged.high[0]) == (0, 1)


def test_eight_rows_give_the_whole_scale_and_say_once_that_nine_are_needed(simulate, caplog):
    calibration = CalibrationSet(*simulate(8))
    for seed in (1, 2):
        ranged = calibration.with_ranges(simulate(5, seed)[0], 0.9)
        assert (ranged.low == 0).all()
        assert (ranged.high == 3).all()
    assert len(caplog.messages) == 1
    assert "need 9 calibration rows" in caplog.text


def test_large_questions_have_their_own_threshold_and_small_ones_share_one(caplog):
    residuals = [*np.arange(1.0, 20), *[100.0] * 5, *[200.0] * 5]
    calibration = CalibrationSet(measurements(29), residuals, ["a"] * 19 + ["b"] * 5 + ["c"] * 5)
    assert calibration.with_ranges(measurements(1), 0.9, ["a"]).high.tolist() == [18]
    assert not caplog.messages
    assert calibration.with_ranges(measurements(2), 0.9, ["b", "a"]).high.tolist() == [200, 18]
    assert "pooled" in caplog.text
    assert calibration.pooled(0.9) == ["b", "c"]


def test_mixed_scales_missing_targets_and_unscored_rows_survive_saving(simulate):
    (short, first), (long, second) = simulate(40, items=2), simulate(40, 1, top=5, items=2)
    prediction, human = concatenate_rows([short, long]), np.concatenate([first, second])
    human[::7, 1] = prediction.score[3] = prediction.mean[3] = np.nan
    prediction.forced[3] = "empty"
    questions = ["a"] * 40 + ["b"] * 40
    original = CalibrationSet(prediction, human, questions)
    assert all(array.dtype.kind in "fi" for array in original.arrays().values())
    description = json.loads(json.dumps(original.description()))
    restored = CalibrationSet.restore(description, original.arrays())
    before, after = (each.with_ranges(prediction, 0.95, questions) for each in (original, restored))
    np.testing.assert_array_equal([before.low, before.high], [after.low, after.high])
    assert restored.prediction.forced[3] == "empty"
    assert np.isnan(after.low).any(axis=1).nonzero()[0].tolist() == [3]
    assert np.nanmax(after.high[:40]) == 3


def test_columns_that_do_not_apply_are_left_out_or_empty():
    columns = prediction_columns(measurements(2), ["y"])
    names = ["pred", "mean", "var", "var_aleatoric", "var_epistemic", "uncertainty", "low", "high"]
    assert list(columns) == [f"y_{name}" for name in names]
    assert np.isnan([columns["y_low"], columns["y_var_epistemic"]]).all()


def test_a_question_with_no_rows_is_listed_as_pooled(simulate, caplog):
    calibration = CalibrationSet(*simulate(40), ["a"] * 40)
    assert calibration.pooled(0.9, ["a", "b"]) == ["b"]
    calibration.with_ranges(simulate(2)[0], 0.9, ["a", "b"])
    assert "calibration rows (b)" in caplog.text
