import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from jaxuq import metrics
from jaxuq.core.scale import Scale


@pytest.mark.parametrize(
    ("human", "machine", "high", "expected"),
    [([0, 1, 2], [0, 1, 1], 2, 2 / 3), ([0, 1, 3, 3], [0, 3, 1, 3], 3, 11 / 27)],
)
def test_qwk_by_hand(human, machine, high, expected):
    assert metrics.qwk(human, machine, Scale(0, high)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(10))
def test_agreement_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    scale = Scale(1, 4, 0.5)
    human = rng.choice([0, 1, 2, 5, 6], 60)
    machine = np.clip(human + rng.integers(-2, 3, 60), 0, 6)
    scores = np.append(scale.levels[human], np.nan), np.append(scale.levels[machine], 1)
    weighted = sk.cohen_kappa_score(human, machine, labels=range(7), weights="quadratic")
    assert metrics.qwk(*scores, scale) == pytest.approx(weighted)
    assert metrics.kappa(*scores, scale) == pytest.approx(sk.cohen_kappa_score(human, machine))
    assert metrics.agreement_rate(*scores, scale) == pytest.approx(
        sk.accuracy_score(human, machine)
    )
    assert metrics.agreement_rate(*scores, scale, within=1) == np.mean(abs(human - machine) < 2)
    assert metrics.rmse(*scores) == pytest.approx(sk.root_mean_squared_error(human, machine) / 2)
    assert metrics.pearson(*scores) == pytest.approx(stats.pearsonr(human, machine).statistic)
    assert metrics.paired_t_test(*scores) == pytest.approx(stats.ttest_rel(human, machine).pvalue)


@pytest.mark.parametrize("seed", range(5))
def test_uncertainty_matches_scikit_learn_and_scipy(seed):
    rng = np.random.default_rng(seed)
    p_error = rng.random(300)
    wrong, tied = rng.random(300) < p_error**2, p_error.round(1)
    assert metrics.error_auc(wrong, tied) == pytest.approx(sk.roc_auc_score(wrong, tied))
    observed, stated = calibration_curve(wrong, p_error, n_bins=10, strategy="uniform")
    gap = np.average(abs(observed - stated), weights=np.histogram(p_error, 10, (0, 1))[0])
    assert metrics.calibration_error(wrong, p_error) == pytest.approx(gap)
    target, mean = rng.normal(size=(2, 300))
    density = stats.norm.logpdf(target, mean, p_error**0.5)
    assert metrics.gaussian_log_score(target, mean, p_error) == pytest.approx(-density.mean())


def test_small_cases_by_hand():
    assert metrics.mean_squared_z([1, 4], [0, 0], [1, 4]) == 2.5
    assert metrics.range_coverage([1, 2, 3], [1, -np.inf, 0], [1, np.inf, 2]) == pytest.approx(
        2 / 3
    )
    assert metrics.risk_coverage_area([1, 0, 1], [3, 1, 2]) == pytest.approx(
        (0 + 1 / 2 + 2 / 3) / 3
    )
    assert metrics.risk_coverage_area([1, 0, 0, 0], [np.inf] * 4) == pytest.approx(1 / 4)


def test_prmse_sees_through_rater_noise():
    rng = np.random.default_rng(0)
    true = rng.normal(size=40_000)
    ratings = true[:, None] + rng.normal(0, 0.8, (40_000, 3))
    ratings[:, 1:][rng.random((40_000, 2)) < 0.6] = np.nan
    assert metrics.prmse(ratings, true + rng.normal(0, 0.5, 40_000)) == pytest.approx(
        0.75, abs=0.02
    )


@pytest.mark.filterwarnings("error")
def test_undefined_metrics_say_why():
    for value, reason in [
        (metrics.qwk([2, 2, 2], [2, 2, 2], Scale(0, 3)), "same score"),
        (metrics.kappa([2, 2], [2, 2], Scale(0, 3)), "same score"),
        (metrics.pearson([0.1] * 3, [1, 2, 3]), "same score"),
        (metrics.smd([1], [2]), "all the same"),
        (metrics.rmse([np.nan], [1]), "no rows"),
        (metrics.calibration_error([], []), "no rows"),
        (metrics.error_auc([0, 0], [1, 2]), "no prediction is wrong"),
        (metrics.gaussian_log_score([1], [1], [0]), "variance"),
        (metrics.prmse([[1, np.nan], [2, np.nan]], [1, 2]), "two human scores"),
        (metrics.paired_t_test([1, 2], [1, 2]), "same amount"),
    ]:
        assert np.isnan(value)
        assert reason in value.reason


def test_unequal_shapes_are_refused():
    with pytest.raises(ValueError, match="shapes"):
        metrics.rmse([1, 2], [[1], [2]])


@pytest.mark.parametrize("seed", range(5))
def test_crps_is_the_integral_of_the_squared_gap_between_distributions(seed):
    rng = np.random.default_rng(seed)
    target, mean, spread = rng.normal(), rng.normal(), rng.uniform(0.2, 2)
    grid = np.linspace(-20, 20, 400_001)
    gap = stats.norm.cdf(grid, mean, spread) - (grid >= target)
    found = metrics.gaussian_crps([target, np.nan], [mean, 0], [spread**2, 1])
    assert found == pytest.approx(np.trapezoid(gap**2, grid), abs=1e-3)

    levels, probabilities = np.array([1, 1.5, 2, 2.5]), rng.dirichlet(np.ones(4), 8)
    human = np.arange(8) % 4
    gaps = probabilities.cumsum(1) - (np.arange(4) >= human[:, None])
    # As in a Prediction, where a shorter scale is padded.
    padded = np.c_[probabilities, np.zeros(8)], np.append(levels, np.nan)
    expected = 0.5 * (gaps**2).sum(1).mean()
    assert metrics.level_crps(levels[human], *padded) == pytest.approx(expected)
    expected = sk.log_loss(human, probabilities)
    assert metrics.level_log_score(levels[human], *padded) == pytest.approx(expected)


def test_out_of_distribution_auc_is_scikit_learns():
    values = np.random.default_rng(0).integers(8, size=50) + (np.arange(50) >= 30)
    found = metrics.out_of_distribution_auc(values[:30], [*values[30:], np.nan])
    assert found == pytest.approx(sk.roc_auc_score(np.arange(50) >= 30, values))
    assert metrics.out_of_distribution_auc([1.0], []).reason == "no rows"


def test_crps_takes_levels_in_any_order():
    probabilities, levels = np.array([[0.2, 0.5, 0, 0.3]]), np.array([3, 0, np.nan, 1])
    # The distribution function is 0.5 from 0 to 1, and 0.8 from there to 3.
    assert metrics.level_crps([1], probabilities, levels) == pytest.approx(0.5**2 + 2 * 0.2**2)


@pytest.mark.parametrize(
    ("metric", "arguments", "message"),
    [
        (metrics.calibration_error, ([0, 1], [20, 80]), "from 0 to 1"),
        (metrics.calibration_error, ([0.2, 0.8], [0, 1]), "`wrong`"),
        (metrics.error_auc, ([-1, 1], [0.1, 0.2]), "`wrong`"),
        (metrics.risk_coverage_area, ([0.2, 0.8], [0, 1]), "`wrong`"),
        (metrics.level_crps, ([0], [[50, 50]], [0, 1]), "sum to 1"),
        (metrics.level_crps, ([0], [[0.5, 0.5]], [0, np.nan]), "sum to 1"),
        (metrics.level_log_score, ([0], [[2, -1]], [0, 1]), "0 or more"),
        (metrics.level_log_score, ([0], [[0.5, 0.5]], [1, 2]), "none of the `levels`"),
        (metrics.range_coverage, ([1], [2], [0]), "lower ends first"),
        (metrics.qwk, ([0, -99], [0, 1], Scale(0, 3)), "-99 is not on the scale"),
        (metrics.kappa, ([0, 4], [0, 1], Scale(0, 3)), "4 is not on the scale"),
        (metrics.agreement_rate, ([50], [100], Scale(0, 3)), "50 is not on the scale"),
        (metrics.dsm, ([0, 1, 2], [0, 2, 1], [1, 2, 3]), "`in_group`"),
        (metrics.prmse, ([[0, 1], [2, 2]], [[0], [2]]), "row, rater"),
    ],
)
def test_input_of_another_kind_is_refused(metric, arguments, message):
    with pytest.raises(ValueError, match=message):
        metric(*arguments)


def test_nan_is_left_out_and_not_refused():
    assert metrics.calibration_error([1, np.nan, 0], [0.75, 0.1, np.nan]) == 0.25
    assert metrics.level_crps([0, 1], [[0.5, 0.5], [np.nan, np.nan]], [0, 1]) == 0.25
    assert metrics.level_log_score([1], [[np.nan, np.nan]], [0, 1]).reason == "no rows"
