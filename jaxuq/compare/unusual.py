"""Inputs unlike a fold's training rows, about which a method should be unsure."""

import numpy as np

from jaxuq.compare.folds import Fold, FoldedData
from jaxuq.core import Prediction

_MOST_ANSWERS = 300


def rows_out_of_range(data: FoldedData, fold: Fold) -> np.ndarray:
    """The test rows, each with one feature 1 to 3 standard deviations past its training range."""
    generator = np.random.default_rng(fold.test)
    train, moved = data.inputs[fold.train], data.inputs[fold.test]
    feature = generator.integers(moved.shape[1], size=len(moved))
    spread = np.where(np.ptp(train, axis=0) > 0, train.std(axis=0), 1.0)
    distance = generator.uniform(1, 3, len(moved)) * spread[feature]
    above, below = train.max(axis=0)[feature] + distance, train.min(axis=0)[feature] - distance
    goes_above = generator.random(len(moved)) < 0.5
    moved[np.arange(len(moved)), feature] = np.where(goes_above, above, below)
    return moved


def off_topic_rows(data: FoldedData, fold: Fold) -> np.ndarray:
    """The row numbers of some answers to the table's other questions, if it has any."""
    shuffled = np.random.default_rng(fold.test).permutation(data.other_rows)
    return shuffled[: min(len(fold.test), _MOST_ANSWERS)]


def doubt(prediction: Prediction) -> np.ndarray:
    """What should mark an unusual input: the epistemic variance, where a method has one."""
    return prediction.uncertainty if prediction.epistemic is None else prediction.epistemic
