"""What a head with branches starts from. It comes from the member's own rows, not from its fold."""

from typing import Any, NamedTuple, Self

import numpy as np

from jaxuq import text
from jaxuq.methods.scoring.objective import Targets
from jaxuq.methods.scoring.wording import GRAMS

# The usual length of an answer's weighted n-grams. It sets how fast they are learnt.
_WORDING_LENGTH = 6.0
# Before any mark, the logit of the mean score rises so much with a deviation in covering a rubric.
_RUBRIC_SLOPE = 0.8
_MOST_RIDGE_ROWS, _PENALTIES = 1000, _WORDING_LENGTH**2 * np.array([0.1, 0.3, 1, 3, 10])


class Start(NamedTuple):
    """One member's.

    Attributes:
        bias: `[target, 2 + class]`.
        slopes: `[hint, target, 2 + class]`.
        usual: `[gram]`: the share of its training answers that have each n-gram.
        telling: `[gram]`: a weight for each, which grows with its correlation with the scores.
        ridge: `[gram + 1, target, 2 + class]`: a fixed linear layer on those, with its bias last.
        by_question: `[question, filter]`: zeros, whose shape is all that counts.
    """

    bias: Any
    slopes: Any
    usual: Any
    telling: Any
    ridge: Any
    by_question: Any

    @classmethod
    def blank(cls, bias: np.ndarray, design: text.Design, questions: int) -> Self:
        slopes, ridge = (design.features - GRAMS - 1, *bias.shape), (GRAMS + 1, *bias.shape)
        shapes = slopes, GRAMS, GRAMS, ridge, (questions, design.evidence)
        return cls(bias, *(np.zeros(shape, np.float32) for shape in shapes))

    def suiting(self, targets: Targets, rows: np.ndarray, bags: np.ndarray) -> Self:
        slopes, classes = np.zeros_like(self.slopes), 2 * (targets.class_units[0] - 0.5)
        slopes[0] = _RUBRIC_SLOPE * np.insert(classes, [0, 0], [1, 0], axis=1)
        scores = np.nan_to_num(targets.unit[rows] - np.nanmean(targets.unit[rows], axis=0))
        usual = bags[rows].mean(axis=0)
        spread = usual * (1 - usual)
        pulls = np.linalg.norm([np.einsum("i,ij", one, bags[rows]) for one in scores.T], axis=0)
        # The 3 are imagined answers, without which a rare n-gram would tell by chance.
        telling = pulls / np.sqrt(len(rows) * spread + 3 * spread.mean() + 1e-9)
        telling *= _WORDING_LENGTH / np.sqrt(spread @ telling**2 + 1e-9)
        return self._replace(slopes=slopes, usual=usual.astype("f"), telling=telling.astype("f"))

    def with_ridge(self, targets: Targets, rows: np.ndarray, bags: np.ndarray) -> Self:
        """With the wording's closed-form solution, for a run too short to find it by steps."""
        ridge = np.zeros_like(self.ridge)
        for target, scores in enumerate(targets.unit.T):
            own = rows[~np.isnan(scores[rows])]
            own = own[:: len(own) // _MOST_RIDGE_ROWS + 1]
            grams, mean = (bags[own] - self.usual) * self.telling, scores[own].mean()
            weights, noise = fit_ridge(grams, scores[own] - mean)
            # The logits of a Gaussian about the estimate, in place of one about the mean score.
            noise, total = noise + 1e-2 * scores[own].var() + 1e-4, scores[own].var() + 1e-4
            noise, levels = min(noise, total), targets.class_units[0, target] - mean
            ridge[:-1, target] = np.outer(weights, np.r_[5, 0, levels / noise])
            narrowing = np.square(levels) / 2 * (1 / total - 1 / noise)
            ridge[-1, target] = np.r_[0, np.log(noise / total), narrowing]
        return self._replace(ridge=ridge)


def fit_ridge(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights and the mean squared leave-one-out error, at the penalty where that is least."""
    strengths, axes = np.linalg.eigh(np.float64(inputs @ inputs.T))
    inverses = 1 / (strengths + _PENALTIES[:, None])
    duals = (inverses * (targets @ axes)) @ axes.T
    errors = np.square(duals / (inverses @ np.square(axes).T)).mean(axis=1)
    return duals[errors.argmin()] @ inputs, errors.min()
