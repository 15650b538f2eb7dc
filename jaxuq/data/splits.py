"""Which rows train, validate and calibrate."""

from typing import NamedTuple

import numpy as np

from jaxuq.core.errors import InputError


class Split(NamedTuple):
    train: np.ndarray
    validation: np.ndarray
    calibration: np.ndarray


def split_rows(strata: np.ndarray, *, calibration: float, validation: float, seed: int) -> Split:
    """Random row numbers, with the given shares of each stratum (question) held out.

    Scores and texts play no part: balancing by score or removing duplicates would void the
    guarantees that rest on the calibration rows.
    """
    if not 0 <= calibration <= 0.8:
        raise InputError(f"The calibration share must be from 0 to 0.8, not {calibration}.")
    generator = np.random.default_rng(seed)
    role = np.zeros(len(strata), int)
    for stratum in np.unique(strata):
        rows = generator.permutation(np.flatnonzero(strata == stratum))
        # Rounding at random gives every row the same chance, however small its stratum.
        shares = np.array([calibration, calibration + validation])
        first, second = np.floor(shares * len(rows) + generator.random()).astype(int)
        role[rows[:first]], role[rows[first:second]] = 2, 1
    return Split(*(np.flatnonzero(role == number) for number in range(3)))
