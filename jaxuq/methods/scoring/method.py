"""What a scoring method is given, and what it must provide."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from flax import nnx

from jaxuq.core import Prediction
from jaxuq.methods.scoring.levels import UnitScale
from jaxuq.methods.scoring.objective import Heads, LinearHead, Objective

# Everything that a fitted method remembers. It is saved as it is.
State = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class MemberOutputs:
    """What the members made of some answers to one question, for one target, from 0 to 1.

    Attributes:
        heads: A mean and a log variance `[member, answer]`, logits `[member, answer, level]` and
            features `[member, answer, feature]`. Training answers have only as many members on
            axis 0 as the method's `reads_training` says. With `branches`, the first three have an
            axis for the branch after that for the answer.
        rows: These answers' places among all that were read.
        human: Their human scores' level numbers, where known.
        similar_rows: How many training answers use words like each one's.
        references: Each answer's reference, where the model reads one.
        read_tokens: Gives the frozen layers' `[token, width]` vectors of each answer, if any.
        numbers: These answers' places among all that the ensemble was given.
    """

    heads: Heads
    rows: np.ndarray
    target: int
    unit_scale: UnitScale
    texts: list[str]
    human: np.ndarray
    similar_rows: np.ndarray
    references: list[str] | None = None
    read_tokens: Callable[[], Iterator[np.ndarray]] | None = None
    numbers: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    @property
    def vectors(self) -> np.ndarray:
        """The first member's features."""
        return self.heads.features[0].astype(float)

    @property
    def units(self) -> np.ndarray:
        """Each level's place from 0 to 1."""
        return self.unit_scale.units

    @property
    def human_units(self) -> np.ndarray:
        return self.units[self.human]

    def prediction(
        self,
        probabilities: np.ndarray,
        moments: Any,
        *,
        level: np.ndarray | None = None,
        uncertainty: np.ndarray | None = None,
        disagreement: np.ndarray | None = None,
    ) -> Prediction:
        """On the user's scale. By default the score is the rounded mean, and the measure of
        uncertainty is the variance. Either part of `moments` may be None. Give the members'
        `disagreement` where it is not the whole epistemic part."""
        scale, span = self.unit_scale.scale, self.unit_scale.span
        mean = self.unit_scale.origin + span * moments.mean
        level = scale.index(mean) if level is None else level
        variance, aleatoric, epistemic, disagreement = (
            None if part is None else span**2 * part
            for part in (moments.total, moments.aleatoric, moments.epistemic, disagreement)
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
            disagreement=disagreement,
        )


class Method(NamedTuple):
    """A way to score: a head, a loss, and what is fitted afterwards.

    Attributes:
        objective: The loss of its members.
        fit: From the training and the validation outputs of one target, one for each question,
            to the arrays that `predict` needs.
        members: Each member's means and variances, `[member, answer]`, as `predict` mixes them.
            By default the prediction counts as one member.
        single: Whether it trains one member, whatever `members` says.
        reads_training: How many members, at most, read the training answers for `fit`.
        samples_dropout: Whether samples of one member under dropout stand in for members.
        batch_ensemble: Whether the members share their large weights; see `text.load_backbone`.
        make_head: `make_head(bias, width, rngs)` gives a module that returns `Heads`.
        folds: Whether each member holds out a fold of its own, and no rows are kept from all.
            `fit` then gets every row as a training row, and again as a validation row with only
            the member that did not see it.
        branches: Whether members have the head of `branches.py` in place of `make_head`'s.
    """

    objective: Objective
    fit: Callable[[Sequence[MemberOutputs], Sequence[MemberOutputs]], State]
    predict: Callable[[State, MemberOutputs], Prediction]
    members: Callable[[State, MemberOutputs], tuple[np.ndarray, np.ndarray]] | None = None
    single: bool = False
    reads_training: int = 0
    samples_dropout: bool = False
    batch_ensemble: bool = False
    make_head: Callable[[Any, int, nnx.Rngs], nnx.Module] = LinearHead
    folds: bool = False
    branches: bool = False

    def member_moments(self, state: State, outputs: MemberOutputs) -> tuple[np.ndarray, np.ndarray]:
        """Each member's means and variances, on the user's scale."""
        if self.members is None:
            prediction = self.predict(state, outputs)
            return prediction.mean[None], prediction.variance[None]
        means, variances = self.members(state, outputs)
        span = outputs.unit_scale.span
        return outputs.unit_scale.origin + span * means, span**2 * variances


def gather(each: Sequence[MemberOutputs], take: Callable[[MemberOutputs], Any]) -> np.ndarray:
    """One array over the answers of all questions."""
    return np.concatenate([take(outputs) for outputs in each])
