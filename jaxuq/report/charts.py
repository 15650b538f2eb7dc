"""Charts as positions in percent, which the page draws at any width with text of one size."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

MOST_DOTS = 1500


class Axis(NamedTuple):
    label: str
    low: float
    high: float
    step: float
    is_share: bool

    @classmethod
    def over(cls, label: str, values: ArrayLike, *, is_share: bool = False) -> "Axis":
        """An axis with round ticks that holds every finite value.

        >>> Axis.over("Error", [0, 0.27], is_share=True).ticks[-1]
        (100.0, '30%')
        """
        finite = np.asarray(values, float)[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        high = high if high > low else low + (abs(low) or 1)
        unit = 10 ** math.floor(math.log10((high - low) / 5))
        step = next(unit * size for size in (1, 2, 5, 10) if unit * size * 5.001 >= high - low)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls(label, first * step, last * step, step, is_share)

    def place(self, values: ArrayLike) -> np.ndarray:
        return (100 * (np.asarray(values, float) - self.low) / (self.high - self.low)).round(2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        values = self.low + self.step * np.arange(round((self.high - self.low) / self.step) + 1)
        labels = [f"{100 * v:z.6g}%" if self.is_share else f"{v:z.6g}" for v in values]
        return list(zip(self.place(values).tolist(), labels, strict=True))


class Series(NamedTuple):
    """`style` is a class in the page's style sheet. Points are from the left and from the top."""

    style: str
    label: str
    points: list[tuple[float, float, float]]


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: list[Series] = field(default_factory=list)
    dots: list[Series] = field(default_factory=list)

    def line(self, style: str, label: str, x: ArrayLike, y: ArrayLike) -> None:
        self.lines.append(self._series(style, label, x, y, 0))

    def scatter(
        self, style: str, label: str, x: ArrayLike, y: ArrayLike, radius: ArrayLike = 3
    ) -> None:
        self.dots.append(self._series(style, label, x, y, radius))

    def _series(self, style: str, label: str, x: ArrayLike, y: ArrayLike, r: ArrayLike) -> Series:
        across, down = self.x.place(x), (100 - self.y.place(y)).round(2)
        points = np.column_stack([across, down, np.broadcast_to(r, across.shape).round(1)])
        return Series(style, label, points[np.isfinite(points).all(axis=1)].tolist())


def thinned(count: int) -> np.ndarray:
    """Positions of a fixed random sample that is small enough to draw."""
    return np.random.default_rng(0).permutation(count)[:MOST_DOTS]
