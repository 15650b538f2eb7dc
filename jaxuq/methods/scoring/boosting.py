"""Gradient boosting of oblivious trees on yes-or-no features, by squared error.

Every node of one level asks the same question (as in CatBoost), so a forest is two plain arrays
and a split is found by one matrix product.
"""

from typing import NamedTuple

import numpy as np


class Forest(NamedTuple):
    """`asked[tree, level]` is a feature. A tree's answers, read as bits, pick from `leaves`."""

    asked: np.ndarray
    leaves: np.ndarray

    def predict(self, features: np.ndarray) -> np.ndarray:
        """`features` is `[feature, row]`."""
        total = np.zeros(features.shape[1])
        for asked, leaves in zip(self.asked, self.leaves, strict=True):
            total += leaves[_leaf_numbers(features[asked])]
        return total


def fit_forest(
    features: np.ndarray,
    targets: np.ndarray,
    candidates: np.ndarray,
    *,
    rate: float,
    penalty: float,
    row_share: float,
    generator: np.random.Generator,
) -> Forest:
    """`candidates[tree, level]` lists the features to choose from. `penalty` counts as so many
    rows without error in every leaf, and each tree sees a random `row_share` of the rows."""
    trees, depth, _ = candidates.shape
    forest = Forest(np.zeros((trees, depth), np.int32), np.zeros((trees, 2**depth), np.float32))
    residuals = targets - targets.mean()
    for asked, leaves, choices in zip(*forest, candidates, strict=True):
        seen = (generator.random(len(targets)) < row_share).astype(float)
        leaf = np.zeros(len(targets), int)
        for level, choice in enumerate(choices):
            members = np.eye(2**level)[leaf] * seen[:, None]
            asked[level] = choice[_gains(features[choice], members, residuals, penalty).argmax()]
            leaf = 2 * leaf + features[asked[level]]
        sums, counts = (np.bincount(leaf, each, len(leaves)) for each in (seen * residuals, seen))
        leaves[:] = rate * sums / (counts + penalty)
        residuals = residuals - leaves[leaf]
    forest.leaves[0] += targets.mean()
    return forest


def _gains(
    features: np.ndarray, members: np.ndarray, residuals: np.ndarray, penalty: float
) -> np.ndarray:
    """How much error each feature explains if it splits every node of `members[row, node]`."""
    weights = np.stack([members * residuals[:, None], members]).astype(np.float32)
    yes = features.astype(np.float32) @ weights
    no = weights.sum(1, keepdims=True) - yes
    return (yes[0] ** 2 / (yes[1] + penalty) + no[0] ** 2 / (no[1] + penalty)).sum(-1)


def _leaf_numbers(answers: np.ndarray) -> np.ndarray:
    return (2 ** np.arange(len(answers))[::-1]) @ answers
