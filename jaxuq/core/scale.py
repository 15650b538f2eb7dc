"""The evenly spaced levels that a score can take."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jaxuq.core.errors import InputError

MAX_LEVELS = 1001
# In steps: wide enough for thirds that a spreadsheet shows as 0.33.
_TOLERANCE = 0.02


@dataclass(frozen=True)
class Scale:
    """Scores from `low` to `high`, `step` apart.

    >>> Scale.parse("0:1.5:0.5").levels.tolist()
    [0.0, 0.5, 1.0, 1.5]
    """

    low: float
    high: float
    step: float = 1.0

    def __post_init__(self) -> None:
        for name in ("low", "high", "step"):
            object.__setattr__(self, name, float(getattr(self, name)))
        finite = math.isfinite(self.low + self.high + self.step)
        if not (finite and self.low < self.high and self.step > 0):
            raise InputError(f"The scale {self} needs MIN below MAX and a STEP above 0.")
        steps = (self.high - self.low) / self.step
        if steps > MAX_LEVELS - 0.5:
            raise InputError(f"The scale {self} has more than {MAX_LEVELS} levels.")
        if round(steps) < 1 or abs(steps - round(steps)) > _TOLERANCE:
            raise InputError(f"The steps of the scale {self} do not lead from MIN to MAX.")

    def __str__(self) -> str:
        return f"{self.low:.12g}:{self.high:.12g}:{self.step:.12g}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `MIN:MAX:STEP`, as `str` writes it."""
        try:
            low, high, step = map(float, text.split(":"))
        except ValueError:
            raise InputError(f"A scale is MIN:MAX:STEP, such as 0:3:1, not {text!r}.") from None
        return cls(low, high, step)

    @classmethod
    def infer(cls, scores: ArrayLike) -> Self:
        """The least score, the greatest and their greatest common step. NaN is skipped."""
        seen = np.unique(np.asarray(scores, float))
        seen = seen[~np.isnan(seen)]
        if len(seen) < 2:
            raise InputError("The scores are all the same, so they show no scale. Give --scale.")
        span = seen[-1] - seen[0]
        positions = np.arange(1, MAX_LEVELS)[:, None] * ((seen[:MAX_LEVELS] - seen[0]) / span)
        misses = np.abs(positions - np.rint(positions)).max(axis=1)
        # Thirds saved to a few decimals are accepted only where they make a short scale.
        fits = np.flatnonzero(misses[:30] < _TOLERANCE / 10)
        if not fits.size or len(np.unique(np.rint(positions[fits[0]]))) < len(seen):
            fits = np.flatnonzero(misses < 1e-4)
        if len(seen) > MAX_LEVELS or not fits.size:
            raise InputError(
                f"The scores fit no scale of at most {MAX_LEVELS} even steps. "
                "Round them to the steps that markers use."
            )
        return cls(seen[0], seen[-1], round(span / (fits[0] + 1), 10))

    @property
    def count(self) -> int:
        return round((self.high - self.low) / self.step) + 1

    @property
    def levels(self) -> np.ndarray:
        return np.linspace(self.low, self.high, self.count).round(10)

    def index(self, scores: ArrayLike) -> np.ndarray:
        """The nearest level's number. A score halfway goes up; NaN gives 0."""
        position = np.nan_to_num((np.asarray(scores, float) - self.low) / self.step)
        return np.clip(np.floor(position + 0.5 + 1e-9), 0, self.count - 1).astype(int)

    def snap(self, scores: ArrayLike) -> np.ndarray:
        """The nearest level. NaN stays NaN."""
        return np.where(
            np.isnan(np.asarray(scores, float)), np.nan, self.levels[self.index(scores)]
        )

    def holds(self, scores: ArrayLike) -> np.ndarray:
        """Whether each score is a level."""
        return np.abs(self.snap(scores) - np.asarray(scores, float)) <= _TOLERANCE * self.step
