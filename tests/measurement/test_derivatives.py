"""Slopes that a complex step cannot take, against their closed forms."""

import math

import numpy as np
import pytest

from jaxuq.methods.formulas import derivative

X = np.arange(1.0, 11.0)
NEAR_ZERO = np.array([1e-6, 1e-3, 0.1, 1, 100])


@pytest.mark.parametrize("place", [0, 500, 1e9])
def test_a_narrow_peak_anywhere(place):
    centre = place + 5.125
    found = derivative(lambda c: np.exp(-(abs(place + X - c) ** 2) / 4), centre, centre)
    offsets = X - 5.125
    np.testing.assert_allclose(found, offsets / 2 * np.exp(-(offsets**2) / 4), rtol=1e-8)


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (lambda b: 1e9 + abs(b) * X, 0.5, X),
        (lambda c: abs(X - c), 5 - 1e-7, np.where(X < 5, 1, -1)),
        (lambda c: np.maximum(X - np.real(c), 0), 5.001, np.where(X > 5, -1, 0)),
        (lambda x: np.sqrt(np.real(x)), NEAR_ZERO, 0.5 / np.sqrt(NEAR_ZERO)),
        (lambda x: np.array([math.log(one.real) for one in x]), NEAR_ZERO, 1 / NEAR_ZERO),
    ],
    ids=["large offset", "kink", "flat side", "NaN outside", "raises outside"],
)
def test_beside_an_offset_a_kink_or_the_end_of_the_domain(function, at, expected):
    np.testing.assert_allclose(derivative(function, at, 5.0), expected, rtol=1e-5)
