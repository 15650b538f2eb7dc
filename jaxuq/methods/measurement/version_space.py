"""The labels that some straight boundary, consistent with every training row, still allows."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linprog, nnls

from jaxuq.core import InputError
from jaxuq.methods.measurement.method import ClassEstimate, Method, State


def with_intercept(x: np.ndarray) -> np.ndarray:
    return np.column_stack([x, np.ones(len(x))])


def signed_rows(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Rows such that the weights w classify row i correctly when `rows[i] @ w > 0`."""
    if (classes := len(np.unique(y))) != 2:
        raise InputError(f"This method needs exactly two classes, and there are {classes}.")
    return with_intercept(x) * (2 * y[:, None] - 1)


@dataclass(frozen=True)
class VersionSpace(Method):
    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> State:
        rows = signed_rows(x, y)
        # The widest-margin boundary in the L1 norm, with w split into its two signs.
        cost = np.tile(np.r_[np.ones(x.shape[1]), 0.0], 2)
        found = linprog(cost, A_ub=np.hstack([-rows, rows]), b_ub=-np.ones(len(rows)))
        if not found.success:
            raise InputError(
                "No straight boundary separates the two classes, so the version space is empty. "
                "Use `method='reliable'`, which allows for noisy labels."
            )
        positive, negative = np.split(found.x, 2)
        return {"rows": rows, "weights": positive - negative}

    def classify(self, state: State, x: np.ndarray) -> ClassEstimate:
        points = with_intercept(x)
        best = (points @ state["weights"] > 0).astype(int)
        points *= (2 * best[:, None] - 1) / np.linalg.norm(points, axis=1, keepdims=True)
        # Farkas' lemma: every consistent boundary agrees on a point exactly when the signed
        # point is a non-negative combination of the signed training rows.
        open_rows = np.array([nnls(state["rows"].T, point)[1] > 1e-9 for point in points], bool)
        possible = (best[:, None] == np.arange(2)) | open_rows[:, None]
        size = possible.sum(1).astype(float)
        return ClassEstimate(best, np.zeros(len(x)), size, possible, None, possible.astype(float))
