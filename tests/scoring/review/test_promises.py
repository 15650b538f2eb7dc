"""The experiment behind the published failure rates, on a synthetic population."""

import pytest

from experiments.promises import measure
from jaxuq.methods.calibration import CalibrationSet
from jaxuq.scoring.review.risk import gather_evidence


@pytest.mark.parametrize(
    ("squared", "target", "overconfidence", "least_accepted"),
    [
        (False, 0.15, 1.0, 0.65),
        (False, 0.15, 1.4, 0.4),
        (False, 0.1, 0.7, 0.6),
        (True, 0.3, 1.0, 0.4),
    ],
)
def test_promises_hold_where_the_naive_threshold_fails(
    simulate, squared, target, overconfidence, least_accepted
):
    marked = CalibrationSet(*simulate(3000, overconfidence=overconfidence))
    population = gather_evidence(marked, squared=squared)
    found = measure(population, target, squared=squared, rows=330, samples=300, confidence=0.9)
    assert found["failed"] <= 0.1
    assert found["naive_failed"] > 0.3
    assert found["accepted"] > least_accepted
