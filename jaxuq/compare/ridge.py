"""The floor of every text table: ridge regression on character n-grams."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.special import ndtr
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict

from jaxuq.core import InputError, Prediction, Scale, stack_targets
from jaxuq.methods.calibration import CalibrationSet
from jaxuq.tables.splits import split_rows

_PENALTIES = (0.3, 1.0, 3.0)


class NgramRidge:
    """Its penalty and its one variance for all answers come from an inner cross-validation."""

    def __init__(self, scales: Sequence[Scale], *, calibration: float, seed: int) -> None:
        self.scales, self.calibration, self.seed = scales, calibration, seed

    def fit(self, texts: np.ndarray, scores: np.ndarray) -> Self:
        train, _, held = split_rows(
            np.zeros(len(texts)), calibration=self.calibration, validation=0, seed=self.seed
        )
        self._ngrams = TfidfVectorizer(analyzer="char", ngram_range=(2, 5), sublinear_tf=True)
        features = self._ngrams.fit_transform(_padded(texts[train]))
        self._fits = [self._fit_target(features, column) for column in scores[train].T]
        self.calibration_ = None
        if len(held):
            self.calibration_ = CalibrationSet(self._predict(texts[held]), scores[held])
        return self

    def predict_distribution(self, texts: np.ndarray, *, coverage: float) -> Prediction:
        prediction = self._predict(texts)
        if self.calibration_ is None:
            return prediction
        return self.calibration_.with_ranges(prediction, coverage)

    def _fit_target(self, features: np.ndarray, scores: np.ndarray) -> tuple[Ridge, float]:
        marked = np.flatnonzero(~np.isnan(scores))
        if len(marked) < 3:
            raise InputError("Each item needs at least 3 scored training rows in every fold.")
        features, scores = features[marked], scores[marked]
        inner = KFold(3, shuffle=True, random_state=self.seed)
        errors = {}
        for penalty in _PENALTIES:
            predicted = cross_val_predict(Ridge(penalty), features, scores, cv=inner)
            errors[penalty] = float(np.mean((predicted - scores) ** 2))
        best = min(errors, key=errors.__getitem__)
        return Ridge(best).fit(features, scores), max(errors[best], 1e-12)

    def _predict(self, texts: np.ndarray) -> Prediction:
        features, parts = self._ngrams.transform(_padded(texts)), []
        for (ridge, variance), scale in zip(self._fits, self.scales, strict=True):
            mean = ridge.predict(features).clip(scale.low, scale.high)
            below = ndtr((scale.levels[:-1] + scale.step / 2 - mean[:, None]) / np.sqrt(variance))
            probabilities = np.diff(below, prepend=0.0, append=1.0)
            parts.append(
                Prediction(
                    score=scale.snap(mean),
                    mean=mean,
                    variance=np.full(len(mean), variance),
                    uncertainty=np.full(len(mean), variance),
                    p_error=1 - probabilities[np.arange(len(mean)), scale.index(mean)],
                    probabilities=probabilities,
                    levels=np.broadcast_to(scale.levels, probabilities.shape),
                )
            )
        return stack_targets(parts)


def _padded(texts: np.ndarray) -> list[str]:
    """With marked ends, even an answer of one letter or none has an n-gram."""
    return [f"\x02{text}\x03" for text in texts]
