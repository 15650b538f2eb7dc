"""Held-out rows with their true targets, and the conformal ranges that they support."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxuq.core import Prediction, stack_targets
from jaxuq.functional import conformal_rank, rows_for_coverage
from jaxuq.tables.wording import listed, percent

logger = logging.getLogger(__name__)


class CalibrationSet:
    """Predictions for rows that nothing was fitted or chosen on. It holds no text.

    `prediction` and `targets` are `[row, target]`, with NaN for a missing target.
    """

    def __init__(
        self, prediction: Prediction, targets: ArrayLike, questions: ArrayLike | None = None
    ) -> None:
        self.prediction = by_target(prediction)
        self.targets: np.ndarray = np.asarray(targets, float).reshape(self.prediction.mean.shape)
        self.questions = question_labels(questions, len(prediction))
        self._scores = _nonconformity(self.prediction, self.targets)
        self._said: set[str] = set()

    def __len__(self) -> int:
        return len(self.targets)

    def with_ranges(
        self, prediction: Prediction, coverage: float, questions: ArrayLike | None = None
    ) -> Prediction:
        """`prediction` with a `low` and `high` that hold the target with that probability."""
        needed = rows_for_coverage(coverage)
        new = by_target(prediction)
        labels = question_labels(questions, len(new))
        names, question_of_row = np.unique(labels, return_inverse=True)
        thresholds = np.full((len(names), new.mean.shape[1]), np.inf)
        scored = names[np.unique(question_of_row[~np.isnan(new.mean).all(axis=1)])]
        pooled = self.pooled(coverage, scored)
        for target in range(new.mean.shape[1]):
            own, pool = self._groups(target, needed)
            for index in np.unique(question_of_row[~np.isnan(new.mean[:, target])]):
                scores = own.get(names[index], pool)
                if len(scores) < needed:
                    outcome = "unbounded" if new.levels is None else "the whole scale"
                    self._say_once(
                        f"Ranges at {percent(coverage)} coverage need {needed} calibration rows, "
                        f"and the model has {len(scores)}, so each range is {outcome}."
                    )
                    continue
                if names[index] not in own and pooled:
                    self._say_once(
                        f"Ranges are pooled for the questions with fewer than {needed} calibration "
                        f"rows ({listed(pooled)}): they hold for the pool, not for each question."
                    )
                thresholds[index, target] = scores[conformal_rank(len(scores), coverage) - 1]
        low, high = _ranges(new, thresholds[question_of_row])
        shape = prediction.mean.shape
        return replace(prediction, low=low.reshape(shape), high=high.reshape(shape))

    def pooled(self, coverage: float, questions: Iterable[str] = ()) -> list[str]:
        """The questions that have too few rows for ranges of their own.

        `questions` may name more, which have no rows here at all.
        """
        names = np.union1d(self.questions, np.array(list(questions), str))
        counts = np.zeros((len(names), self.targets.shape[1]))
        np.add.at(counts, names.searchsorted(self.questions), ~np.isnan(self._scores))
        # A count of 0 beside others is an item that the question does not have.
        few = ((counts > 0) & (counts < rows_for_coverage(coverage))).any(axis=1)
        return names[few | ~counts.any(axis=1)].tolist() if len(names) > 1 else []

    def description(self) -> dict[str, Any]:
        """The part to save as JSON: the strings that `arrays` refers to by number."""
        return {"rows": len(self)} | {n: np.unique(s).tolist() for n, s in self._strings().items()}

    def arrays(self) -> dict[str, np.ndarray]:
        """The part to save as numbers."""
        codes = {n: np.unique(s, return_inverse=True)[1] for n, s in self._strings().items()}
        return self.prediction.arrays() | codes | {"targets": self.targets}

    @classmethod
    def restore(cls, description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        parts = dict(arrays)
        for name in {"questions", "forced"} & set(description):
            parts[name] = np.array(description[name], str)[parts[name]]
        targets, questions = parts.pop("targets"), parts.pop("questions")
        return cls(Prediction(**parts), targets, questions)

    def _strings(self) -> dict[str, np.ndarray]:
        forced = self.prediction.forced
        return {"questions": self.questions} | ({} if forced is None else {"forced": forced})

    def _groups(self, target: int, needed: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The sorted scores of each question that has enough, and the pool for the others."""
        known = ~np.isnan(self._scores[:, target])
        scores, questions = self._scores[known, target], self.questions[known]
        names, counts = np.unique(questions, return_counts=True)
        own = {name: np.sort(scores[questions == name]) for name in names[counts >= needed]}
        # Small questions stand for each other better than the large ones stand for them.
        small = scores[~np.isin(questions, list(own))]
        return own, np.sort(small if len(small) >= needed else scores)

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            logger.warning(message)


def by_target(prediction: Prediction) -> Prediction:
    """The prediction as `[row, target]`, also where it has one target."""
    return prediction if prediction.mean.ndim > 1 else stack_targets([prediction])


def question_labels(questions: ArrayLike | None, rows: int) -> np.ndarray:
    return np.full(rows, "") if questions is None else np.asarray(questions).astype(str)


def _nonconformity(prediction: Prediction, targets: np.ndarray) -> np.ndarray:
    """The nonconformity score of each target; NaN where it or its prediction is missing."""
    if prediction.levels is None:
        return np.abs(targets - prediction.score) / _deviation(prediction)
    level = _nearest(prediction.levels, targets)
    scores = np.take_along_axis(_level_nonconformity(prediction), level, axis=-1)[..., 0]
    return np.where(np.isnan(targets + prediction.score), np.nan, scores)


def _ranges(prediction: Prediction, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if prediction.levels is None:
        half_width = thresholds * _deviation(prediction)
        return prediction.score - half_width, prediction.score + half_width
    kept = _level_nonconformity(prediction) <= thresholds[..., None]
    levels = np.where(kept & ~np.isnan(prediction.score)[..., None], prediction.levels, np.nan)
    return np.fmin.reduce(levels, axis=-1), np.fmax.reduce(levels, axis=-1)


def _level_nonconformity(prediction: Prediction) -> np.ndarray:
    """Minus the probability of each level or one further out; -1 for the predicted level.

    It grows away from the predicted level on both sides, so any threshold keeps an unbroken
    range around it. A tail's mass means the same on every scale, so questions can be pooled.
    """
    assert prediction.levels is not None
    probabilities = np.asarray(prediction.probabilities, float)
    offset = np.arange(probabilities.shape[-1]) - _nearest(prediction.levels, prediction.score)
    below = probabilities.cumsum(axis=-1)
    above = probabilities[..., ::-1].cumsum(axis=-1)[..., ::-1]
    return -np.select([offset < 0, offset > 0], [below, above], 1.0).clip(max=1.0)


def _nearest(levels: np.ndarray, values: np.ndarray) -> np.ndarray:
    distances = np.nan_to_num(np.abs(levels - values[..., None]), nan=np.inf)
    return distances.argmin(axis=-1, keepdims=True)


def _deviation(prediction: Prediction) -> np.ndarray:
    return np.sqrt(np.maximum(np.asarray(prediction.variance, float), 1e-200))
