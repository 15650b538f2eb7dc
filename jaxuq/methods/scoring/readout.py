"""What a scoring method is given, and what it must provide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxuq.core.prediction import Prediction
from jaxuq.methods.scoring.grid import Placement
from jaxuq.nn.scoring import Heads, split_heads
from jaxuq.training.members import Readings
from jaxuq.training.objective import Objective

State = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Readout:
    """The members' view of some answers to one question, for one target, from 0 to 1.

    The members run only when a method asks: most never look at the training answers again.

    Attributes:
        read: Runs the members over a larger set of answers; with True, samples under dropout.
        rows: These answers' places in that set.
        human: Their human scores' level numbers, where known.
        similar_rows: How many training answers are like each of them.
    """

    read: Callable[[bool], Readings]
    rows: np.ndarray
    target: int
    placement: Placement
    texts: list[str]
    human: np.ndarray
    similar_rows: np.ndarray

    @cached_property
    def heads(self) -> Heads:
        """`[member, row]`, and `[member, row, level]` for the logits."""
        return self._heads(self.read(False))

    @cached_property
    def sampled_heads(self) -> Heads:
        """As `heads`, with the first member's dropout samples in place of members."""
        return self._heads(self.read(True))

    @property
    def vectors(self) -> np.ndarray:
        return self.read(False).vectors[self.rows]

    @property
    def units(self) -> np.ndarray:
        return self.placement.units

    @property
    def human_units(self) -> np.ndarray:
        return self.units[self.human]

    def _heads(self, readings: Readings) -> Heads:
        heads = split_heads(readings.outputs[:, self.rows, self.target])
        levels = self.placement.classes if heads.logits.size else slice(0)
        return heads._replace(logits=heads.logits[..., levels])

    def prediction(
        self,
        probabilities: np.ndarray,
        moments: Any,
        *,
        level: np.ndarray | None = None,
        uncertainty: np.ndarray | None = None,
    ) -> Prediction:
        """On the user's scale. By default the score is the rounded mean, and the measure of
        uncertainty is the variance. Either part of `moments` may be None."""
        scale, span = self.placement.scale, self.placement.span
        mean = self.placement.origin + span * moments.mean
        level = scale.index(mean) if level is None else level
        variance, aleatoric, epistemic = (
            None if part is None else span**2 * part
            for part in (moments.total, moments.aleatoric, moments.epistemic)
        )
        assert variance is not None
        # Summing the other levels keeps the order of tiny values, which 1 - p would round away.
        others = np.arange(scale.count) != level[:, None]
        return Prediction(
            score=scale.levels[level],
            mean=mean,
            variance=variance,
            uncertainty=variance if uncertainty is None else uncertainty,
            aleatoric=aleatoric,
            epistemic=epistemic,
            p_error=probabilities.sum(-1, where=others).clip(0, 1),
            probabilities=probabilities,
            levels=np.broadcast_to(scale.levels, probabilities.shape),
        )


class Method(NamedTuple):
    """A way to score.

    Attributes:
        objective: What its members train on. Methods with the same one can share members.
        single: Whether it has one member, whatever `members` says.
        fit: From the training and validation readouts of one target, one for each question,
            to the arrays that `predict` needs.
    """

    objective: Objective
    single: bool
    fit: Callable[[Sequence[Readout], Sequence[Readout]], State]
    predict: Callable[[State, Readout], Prediction]


def gather(readouts: Sequence[Readout], take: Callable[[Readout], Any]) -> np.ndarray:
    """One array over the rows of all questions."""
    return np.concatenate([take(readout) for readout in readouts])
