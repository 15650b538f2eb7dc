"""The rows that a metric takes, and a metric that they do not define."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jaxuq.core.errors import InputError


class Undefined(float):
    """NaN that knows why.

    >>> Undefined("no rows"), Undefined("no rows").reason
    (nan, 'no rows')
    """

    reason: str

    def __new__(cls, reason: str) -> Self:
        value = super().__new__(cls, "nan")
        value.reason = reason
        return value


NO_ROWS = Undefined("no rows")


def complete_rows(*columns: ArrayLike) -> list[np.ndarray]:
    """The columns as floats, without the rows in which any of them is NaN."""
    arrays = [np.asarray(column, float) for column in columns]
    if len({array.shape for array in arrays}) > 1:
        raise ValueError(f"The shapes {[array.shape for array in arrays]} should be equal.")
    complete = ~np.isnan(arrays).any(axis=0)
    return [array[complete] for array in arrays]


def check_true_or_false(name: str, values: np.ndarray) -> None:
    if not np.isin(values, (0, 1)).all():
        raise InputError(f"`{name}` must be True or False for each row.")


def average(values: ArrayLike) -> float:
    """The mean of the values that are not NaN."""
    (values,) = complete_rows(values)
    return float(values.mean()) if values.size else NO_ROWS
