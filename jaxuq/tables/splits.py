"""Which rows train, validate and calibrate."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxuq.core import check_number


class Split(NamedTuple):
    train: np.ndarray
    validation: np.ndarray
    calibration: np.ndarray


class Records(NamedTuple):
    """What a split must know of the rows, where they are not all independent random draws.

    Attributes:
        originals: For each row, the first row of which it is a copy, or itself.
        train_only: Whether each row was chosen, and so may not calibrate.
    """

    originals: np.ndarray
    train_only: np.ndarray

    @property
    def is_original(self) -> np.ndarray:
        return self.originals == np.arange(len(self.originals))

    def take(self, rows: np.ndarray) -> "Records":
        """`rows` are in order, and hold the original of each."""
        return Records(np.searchsorted(rows, self.originals[rows]), self.train_only[rows])

    def one_of_each(self, rows: np.ndarray, seed: int) -> np.ndarray:
        """One of `rows` for each record, since a second copy is no further evidence.

        It is drawn at random, so that no one rater's scores are favoured.
        """
        mixed = np.random.default_rng(seed).permutation(rows[~self.train_only[rows]])
        return np.sort(mixed[np.unique(self.originals[mixed], return_index=True)[1]])


def split_records(
    strata: np.ndarray, records: Records, *, calibration: float, validation: float, seed: int
) -> Split:
    """As `split_rows`, with all copies of a record in one part. Without copies, it is the same."""
    role = np.zeros(len(strata), int)
    for share, among in ((calibration, ~records.train_only), (0.0, records.train_only)):
        rows = np.flatnonzero(records.is_original & among)
        split = split_rows(strata[rows], calibration=share, validation=validation, seed=seed)
        role[rows[split.validation]], role[rows[split.calibration]] = 1, 2
    train, held, aside = (np.flatnonzero(role[records.originals] == n) for n in range(3))
    return Split(train, held, records.one_of_each(aside, seed))


def deal_folds(
    rows: np.ndarray, strata: Sequence[np.ndarray], records: Records, count: int, seed: int
) -> list[np.ndarray]:
    """`rows` in `count` folds that are alike in each of `strata`. Copies share a fold."""
    originals = np.random.default_rng(seed).permutation(np.unique(records.originals[rows]))
    originals = originals[np.lexsort([values[originals] for values in strata])]
    return [rows[np.isin(records.originals[rows], originals[n::count])] for n in range(count)]


def split_rows(strata: np.ndarray, *, calibration: float, validation: float, seed: int) -> Split:
    """Random row numbers, with the given shares of each stratum (question) held out.

    Scores and texts play no part: balancing by score, or removing answers that different students
    wrote alike, would void the guarantees that rest on the calibration rows.
    """
    calibration = check_number("`calibration`", calibration, 0.0, 0.8)
    generator = np.random.default_rng(seed)
    role = np.zeros(len(strata), int)
    for stratum in np.unique(strata):
        rows = generator.permutation(np.flatnonzero(strata == stratum))
        # Rounding at random gives every row the same chance, however small its stratum.
        shares = np.array([calibration, calibration + validation])
        first, second = np.floor(shares * len(rows) + generator.random()).astype(int)
        role[rows[:first]], role[rows[first:second]] = 2, 1
    return Split(*(np.flatnonzero(role == number) for number in range(3)))
