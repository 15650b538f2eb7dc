"""A scoring member: its head, what it is trained to minimise, and what picks its best epoch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy.special import logit, softmax

from jaxuq.functional import gaussian_nll

# A standard deviation of 1% of the scale. With no floor the easy rows drown out the hard ones.
_LEAST_LOG_VARIANCE = float(np.log(1e-4))
_IMPOSSIBLE = -1e9


class Heads(NamedTuple):
    """What a scoring head returns, on the scale from 0 to 1.

    Attributes:
        mean: `[answer, target]`, as is `log_variance`.
        logits: `[answer, target, class]`.
        features: `[answer, feature]`: what the last layer reads.
        gamed: `[answer, kind]`: from members with branches, the logits of each kind of text.
    """

    mean: Any
    log_variance: Any
    logits: Any
    features: Any
    gamed: Any = None

    @classmethod
    def of(cls, raw: jax.Array, features: jax.Array) -> "Heads":
        """From a last layer's `[answer, target, 2 + class]`."""
        log_variance = jnp.logaddexp(raw[..., 1], _LEAST_LOG_VARIANCE)
        return cls(jax.nn.sigmoid(raw[..., 0]), log_variance, raw[..., 2:], features)


class LinearHead(nnx.Module):
    """One layer. It starts at `bias`, `[target, 2 + class]`: the training scores' own spread.

    The last number of a vector is the answer's length, whose weights are not decayed.
    """

    def __init__(self, bias: jax.Array, width: int, rngs: nnx.Rngs) -> None:
        self.targets = len(bias)
        key = jax.random.fold_in(rngs.params(), 0)  # so that a seed gives the model it always has
        self.kernel = nnx.Param(0.02 * jax.random.normal(key, (width - 1, bias.size)))
        self.bias = nnx.Param(jnp.ravel(bias))
        self.length_weights = nnx.Param(jnp.zeros(bias.size))

    def __call__(self, vectors: jax.Array) -> Heads:
        features, length = vectors[:, :-1], vectors[:, -1:]
        raw = features @ self.kernel[...] + self.bias[...] + length * self.length_weights[...]
        return Heads.of(raw.reshape(len(raw), self.targets, -1), features)


class Targets(NamedTuple):
    """Human scores as the heads see them.

    Attributes:
        unit: `[answer, target]`, from 0 to 1; NaN where missing.
        shares: `[answer, target, class]`: 1 for the score's class. A score between two levels, as
            several raters give, is divided between them.
        allowed: `[answer, target, class]`: whether the class is a level of that answer's scale.
        class_units: `[answer, target, class]`: each class's place from 0 to 1.
        kinds: `[answer]`: for members with branches, 0, or the number of a decoy's kind.
    """

    unit: np.ndarray
    shares: np.ndarray
    allowed: np.ndarray
    class_units: np.ndarray
    kinds: np.ndarray | None = None


@dataclass(frozen=True)
class Objective:
    """The weight of each head's loss.

    Attributes:
        beta: Each row's Gaussian loss is weighted by its variance to this power (Seitzer et al.
            2022), so that a hard row is not cheaper to give up on than to learn.
    """

    gaussian: float = 0.0
    softmax: float = 0.0
    beta: float = 0.0

    def __call__(self, heads: Heads, targets: Targets) -> jax.Array:
        """One value an answer: the mean over its targets, where a missing score adds nothing."""
        present = ~jnp.isnan(targets.unit)
        loss = jnp.zeros(present.shape)
        if self.gaussian:
            # A NaN target gives a NaN gradient even under a mask, so it is replaced first.
            nll = gaussian_nll(heads.mean, heads.log_variance, jnp.where(present, targets.unit, 0))
            weight = jnp.exp(self.beta * jax.lax.stop_gradient(heads.log_variance))
            loss += self.gaussian * weight * nll
        if self.softmax:
            logs = jax.nn.log_softmax(jnp.where(targets.allowed, heads.logits, _IMPOSSIBLE))
            loss -= self.softmax * (targets.shares * logs).sum(-1)
        return jnp.where(present, loss, 0).mean(-1)

    def validation_error(self, heads: Heads, targets: Targets) -> np.ndarray:
        """Each answer's squared error of its expected score.

        The likelihood would stop too early, at overconfidence that rescaling removes anyway.
        """
        expected = [heads.mean] if self.gaussian else []
        if self.softmax:
            chances = softmax(np.where(targets.allowed, heads.logits, _IMPOSSIBLE), axis=-1)
            expected.append((chances * targets.class_units).sum(-1))
        errors = np.square(np.mean(expected, axis=0) - targets.unit)
        return np.where(np.isnan(targets.unit), 0, errors).mean(-1)


def starting_bias(targets: Targets, rows: np.ndarray) -> np.ndarray:
    """Head biases that predict the training scores' own distribution, `[target, 2 + classes]`."""
    biases = []
    tallies = targets.shares[rows].sum(0, dtype=float) + 0.5
    for unit, counts in zip(targets.unit[rows].T, tallies, strict=True):
        present = ~np.isnan(unit)
        mean, variance = unit[present].mean().clip(0.02, 0.98), unit[present].var() + 1e-4
        biases.append([logit(mean), np.log(variance), *np.log(counts / counts.sum())])
    return np.array(biases, np.float32)
