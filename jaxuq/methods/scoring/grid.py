"""Where the levels of each question lie for the heads of the ensemble that scores it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxuq.core.scale import Scale
from jaxuq.training.objective import Targets


class Placement(NamedTuple):
    """One scale: its levels from 0 to 1, the score that 0 stands for, and its softmax outputs."""

    scale: Scale
    origin: float
    units: np.ndarray
    classes: np.ndarray

    @property
    def span(self) -> float:
        return self.scale.high - self.origin


class Grid:
    """The scales, `[question][target]`, of the questions that share one ensemble.

    Full marks are 1 in every question, and 0 is the lowest score in any. So a small question in
    which nobody happened to score low is not stretched.
    """

    def __init__(self, scales: Sequence[Sequence[Scale]]) -> None:
        self.values: list[np.ndarray] = []
        self.placements: list[list[Placement]] = []  # [target][question]
        for of_target in zip(*scales, strict=True):
            origin = min(scale.low for scale in of_target)
            units = [((s.levels - origin) / (s.high - origin)).round(9) for s in of_target]
            values = np.unique(np.concatenate(units))
            self.values.append(values)
            pairs = zip(of_target, units, strict=True)
            self.placements.append(
                [Placement(s, origin, u, values.searchsorted(u)) for s, u in pairs]
            )

    @property
    def classes(self) -> int:
        return max(map(len, self.values))

    def targets(self, scores: np.ndarray, question: np.ndarray, classes: int) -> Targets:
        """`scores`, `[answer, target]`, for a softmax head with `classes` outputs a target."""
        unit, chosen = np.full(scores.shape, np.nan), np.zeros(scores.shape, int)
        classes = max(classes, self.classes)
        allowed = np.zeros((len(self.placements[0]), scores.shape[1], classes), bool)
        for target, placements in enumerate(self.placements):
            for number, placement in enumerate(placements):
                rows = (question == number) & ~np.isnan(scores[:, target])
                level = placement.scale.index(scores[rows, target])
                unit[rows, target], chosen[rows, target] = (
                    placement.units[level],
                    placement.classes[level],
                )
                allowed[number, target, placement.classes] = True
        values = np.array([np.pad(v, (0, classes - len(v))) for v in self.values])
        return Targets(unit, chosen, question, allowed, values)
