"""A head of three branches, which read an answer's meaning, its evidence and its wording.

Each branch has a loss of its own. Trained as one sum, the first to fit the training answers would
leave the others nothing to learn.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from jaxuq import text
from jaxuq.functional import dropout
from jaxuq.methods.scoring.objective import Heads, Objective, Targets
from jaxuq.methods.scoring.wording import GRAMS

BRANCHES, GAMED_KINDS = 3, 4
_HIDDEN, _WORDING_DROPOUT = 32, 0.3
# Adam moves every weight at one rate, so the size of what a weight reads sets how fast it learns.
_MEANING_GAIN, _WORDING_LENGTH, _HINT_GAIN, _QUESTION_GAIN = 0.25, 6.0, 1.5, 4.0
# Before any mark, the logit of the mean score rises so much with a deviation in covering a rubric.
_RUBRIC_SLOPE = 0.8


class Start(NamedTuple):
    """What one member's head starts from.

    Attributes:
        bias: `[target, 2 + class]`.
        slopes: `[hint, target, 2 + class]`.
        usual: `[gram]`: the share of its training answers that have each n-gram.
        telling: `[gram]`: a factor for each, which grows with its correlation with the scores.
        by_question: `[question, filter]`: zeros, whose shape is all that counts.
    """

    bias: Any
    slopes: Any
    usual: Any
    telling: Any
    by_question: Any

    @classmethod
    def blank(cls, bias: np.ndarray, design: text.Design, questions: int) -> Self:
        shapes = (
            (design.features - GRAMS - 1, *bias.shape),
            GRAMS,
            GRAMS,
            (questions, design.evidence),
        )
        return cls(bias, *(np.zeros(shape, np.float32) for shape in shapes))

    def suiting(self, targets: Targets, rows: np.ndarray, bags: np.ndarray) -> Self:
        """From the member's own `rows` alone, so that its fold stays unseen."""
        classes = 2 * (targets.class_units[0] - 0.5)
        slopes = np.zeros_like(self.slopes)
        slopes[0] = _RUBRIC_SLOPE * np.insert(classes, [0, 0], [1, 0], axis=1)
        scores = np.nan_to_num(targets.unit[rows] - np.nanmean(targets.unit[rows], axis=0))
        usual = bags[rows].mean(axis=0)
        spread = usual * (1 - usual)
        pulls = np.linalg.norm([np.einsum("i,ij", one, bags[rows]) for one in scores.T], axis=0)
        # The 3 are imagined answers, without which a rare n-gram would tell by chance.
        telling = pulls / np.sqrt(len(rows) * spread + 3 * spread.mean() + 1e-9)
        telling *= _WORDING_LENGTH / np.sqrt(spread @ telling**2 + 1e-9)
        return self._replace(slopes=slopes, usual=usual.astype("f"), telling=telling.astype("f"))


class BranchHead(nnx.Module):
    """Its `Heads` have an axis for the branch after that for the target.

    A vector holds the pooled tokens, the evidence, the bag of n-grams, the question's number, the
    hints and the length. Every branch reads the last two. The first hint is how well the answer
    covers any rubric.
    """

    def __init__(self, start: Start, width: int, rngs: nnx.Rngs) -> None:
        self.targets, outputs, hints = len(start.bias), start.bias.size, len(start.slopes)
        questions, filters = start.by_question.shape
        self.widths = (width - filters - GRAMS - hints - 2, filters, GRAMS, 1)
        self.usual, self.telling = nnx.Variable(start.usual), nnx.Variable(start.telling)
        self.meaning_kernel = nnx.Param(jnp.zeros((self.widths[0], outputs)))
        self.evidence_kernel = nnx.Param(jnp.zeros((self.widths[1], outputs)))
        drawn = jax.random.normal(rngs.params(), (GRAMS + hints + outputs, _HIDDEN))
        self.gram_kernel = nnx.Param(0.01 * drawn[:-outputs])
        self.hidden_bias = nnx.Param(jnp.zeros((questions, _HIDDEN)))
        self.wording_kernel = nnx.Param(0.1 * drawn[-outputs:].T)
        slopes = jnp.pad(start.slopes.reshape(hints, -1) / _HINT_GAIN, [(0, 1), (0, 0)])
        self.slopes = nnx.Param(jnp.stack([slopes] * BRANCHES))
        self.bias = nnx.Param(jnp.stack([jnp.ravel(start.bias)] * BRANCHES))
        self.gamed_kernel = nnx.Param(jnp.zeros((sum(self.widths[:2]), GAMED_KINDS)))
        self.gamed_bias = nnx.Param(jnp.array([2.0, 0, 0, 0]))
        # What earns marks in one question, such as a "not", may lose them in another.
        own = questions, filters, outputs + GAMED_KINDS
        self.question_kernel = nnx.Param(jnp.zeros(own)) if questions > 1 else None

    def __call__(self, vectors: jax.Array, key: jax.Array | None = None) -> Heads:
        pooled, evidence, bags, number, hints = jnp.split(vectors, np.cumsum(self.widths), axis=-1)
        question = number[:, 0].astype(int)
        # A fifth of the filters learn only to tell decoys, so that the rest learn only to score.
        for_decoys = jnp.arange(evidence.shape[1]) % 5 == 0
        telltale = jnp.where(for_decoys, evidence, jax.lax.stop_gradient(evidence))
        evidence = jnp.where(for_decoys, 0, evidence)
        grams = (bags - self.usual[...]) * self.telling[...]
        if key is not None:
            grams = dropout(grams, _WORDING_DROPOUT, jax.random.bits(key))
        hidden = grams @ self.gram_kernel[:GRAMS] + hints[:, :-1] @ self.gram_kernel[GRAMS:]
        branches = [
            _MEANING_GAIN * pooled @ self.meaning_kernel[...],
            evidence @ self.evidence_kernel[...],
            jax.nn.gelu(hidden + _QUESTION_GAIN * self.hidden_bias[...][question])
            @ self.wording_kernel[...],
        ]
        raw = jnp.stack(branches) + _HINT_GAIN * hints @ self.slopes[...] + self.bias[:, None]
        gamed = jnp.hstack([pooled, telltale]) @ self.gamed_kernel[...] + self.gamed_bias[...]
        if self.question_kernel is not None:
            own = jnp.einsum("tf,tfo->to", evidence, self.question_kernel[...][question])
            raw, gamed = raw.at[1].add(own[:, GAMED_KINDS:]), gamed + own[:, :GAMED_KINDS]
        raw = raw.reshape(BRANCHES, len(vectors), self.targets, -1).transpose(1, 2, 0, 3)
        return Heads.of(raw, pooled)._replace(gamed=gamed)


@dataclass(frozen=True)
class BranchObjective:
    """The sum of the `objective` over the branches, and the cross entropy of the kind of text.

    A missing score may be given as -1, which spares `text.fit` compiling its check of a NaN.
    """

    objective: Objective

    def __call__(self, heads: Heads, targets: Targets) -> jax.Array:
        scored = Heads(*heads[:3], None)
        unit: Any = jnp.where(targets.unit < 0, jnp.nan, targets.unit)
        each = jax.vmap(self.objective, in_axes=(2, None))(scored, targets._replace(unit=unit))
        kind = optax.softmax_cross_entropy_with_integer_labels(heads.gamed, targets.kinds)
        return each.sum(0) + kind

    def validation_error(self, heads: Heads, targets: Targets) -> np.ndarray:
        together = Heads(heads.mean.mean(axis=2), None, heads.logits.mean(axis=2), None)
        unit = np.where(targets.unit < 0, np.nan, targets.unit)
        return self.objective.validation_error(together, targets._replace(unit=unit))
