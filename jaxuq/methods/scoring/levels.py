"""Where the levels of each question lie for the heads of the ensemble that scores it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxuq.core import Scale
from jaxuq.methods.scoring.objective import Targets


class UnitScale(NamedTuple):
    """One scale as the heads see it.

    Attributes:
        origin: The score that 0 stands for. Full marks are 1.
        units: Each level's place from 0 to 1.
        classes: Each level's softmax output.
        all_classes: How many of those the ensemble's questions use between them.
    """

    scale: Scale
    origin: float
    units: np.ndarray
    classes: np.ndarray
    all_classes: int

    @property
    def span(self) -> float:
        return self.scale.high - self.origin

    def level_shares(self, scores: np.ndarray) -> np.ndarray:
        """`[score, level]`: 1 for a score's level, or its share of the two that it lies between."""
        levels = np.arange(self.scale.count)
        between = np.interp(scores, self.scale.levels, levels)
        place = np.where(self.scale.holds(scores), self.scale.index(scores), between)
        return (1 - np.abs(place[:, None] - levels)).clip(min=0)


class SharedLevels:
    """The scales, given as `[question][target]`, of the questions that share one ensemble.

    Full marks are 1 in every question, and 0 is the lowest score in any. So a small question in
    which nobody happened to score low is not stretched.

    Attributes:
        unit_scales: `[target][question]`.
    """

    def __init__(self, scales: Sequence[Sequence[Scale]]) -> None:
        self.unit_scales: list[list[UnitScale]] = []
        for of_target in zip(*scales, strict=True):
            origin = min(scale.low for scale in of_target)
            units = [((s.levels - origin) / (s.high - origin)).round(9) for s in of_target]
            distinct = np.unique(np.concatenate(units))
            pairs = zip(of_target, units, strict=True)
            self.unit_scales.append(
                [
                    UnitScale(scale, origin, own, distinct.searchsorted(own), len(distinct))
                    for scale, own in pairs
                ]
            )

    @property
    def classes(self) -> int:
        return max(of_target[0].all_classes for of_target in self.unit_scales)

    def targets(self, scores: np.ndarray, question: np.ndarray, classes: int) -> Targets:
        """`scores`, `[answer, target]`, for a softmax head with `classes` outputs a target.

        With 0, for no such head, the arrays by class are empty, so that their shape never varies.
        """
        unit = np.full(scores.shape, np.nan)
        allowed = np.zeros((*scores.shape, max(classes, self.classes)), bool)
        shares, class_units = np.zeros((2, *allowed.shape), np.float32)
        for target, unit_scales in enumerate(self.unit_scales):
            for number, unit_scale in enumerate(unit_scales):
                class_units[:, target, unit_scale.classes] = unit_scale.units
                own = np.flatnonzero(question == number)
                allowed[own[:, None], target, unit_scale.classes] = True
                scored = own[~np.isnan(scores[own, target])]
                weights = unit_scale.level_shares(scores[scored, target])
                unit[scored, target] = weights @ unit_scale.units
                shares[scored[:, None], target, unit_scale.classes] = weights
        return Targets(unit, *(part[..., :classes] for part in (shares, allowed, class_units)))
