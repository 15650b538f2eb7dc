"""What scoring members are trained to minimise, and what picks their best epoch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logit, softmax

from jaxuq.functional.losses import gaussian_nll
from jaxuq.nn.scoring import split_heads

_IMPOSSIBLE = -1e9


class Targets(NamedTuple):
    """Human scores as the heads see them.

    Attributes:
        unit: `[answer, target]`, from 0 to 1; NaN where missing.
        classes: `[answer, target]`: the softmax output of each score.
        question: `[answer]`: an index into `allowed`.
        allowed: `[question, target, class]`: whether the class is a level of that scale.
        values: `[target, class]`: each class's place from 0 to 1.
    """

    unit: np.ndarray
    classes: np.ndarray
    question: np.ndarray
    allowed: np.ndarray
    values: np.ndarray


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

    def __call__(self, network: Any, batch: Any, key: jax.Array) -> jax.Array:
        """One value a slot, scaled so that their mean is the mean over the scores present."""
        _, outputs = network(batch, key)
        shares = batch["share"][..., None, None]
        flat = (outputs * shares).reshape(-1, *outputs.shape[2:])
        pooled = jax.ops.segment_sum(flat, batch["owner"].ravel(), len(flat))
        heads = split_heads(pooled.reshape(outputs.shape))
        present = ~jnp.isnan(batch["unit"])
        loss = jnp.zeros(present.shape)
        if self.gaussian:
            # A NaN target gives a NaN gradient even under a mask, so it is replaced first.
            nll = gaussian_nll(heads.mean, heads.log_variance, jnp.where(present, batch["unit"], 0))
            loss += (
                self.gaussian * nll * jnp.exp(self.beta * jax.lax.stop_gradient(heads.log_variance))
            )
        if self.softmax:
            logs = jax.nn.log_softmax(jnp.where(batch["allowed"], heads.logits, _IMPOSSIBLE))
            loss -= (
                self.softmax * jnp.take_along_axis(logs, batch["classes"][..., None], -1)[..., 0]
            )
        return jnp.where(present, loss, 0).sum(-1).ravel() * len(flat) / present.sum().clip(min=1)

    def validation_error(
        self, outputs: np.ndarray, targets: Targets, rows: np.ndarray
    ) -> np.ndarray:
        """Each member's squared error of its expected score.

        The likelihood would stop too early, at overconfidence that rescaling removes anyway.
        """
        heads = split_heads(outputs)
        expected = [heads.mean] if self.gaussian else []
        if self.softmax:
            logits = np.where(targets.allowed[targets.question[rows]], heads.logits, _IMPOSSIBLE)
            expected.append((softmax(logits, axis=-1) * targets.values).sum(-1))
        errors = np.square(np.mean(expected, axis=0) - targets.unit[rows])
        return errors[:, ~np.isnan(targets.unit[rows])].mean(axis=1)


def starting_bias(targets: Targets, rows: np.ndarray, classes: int) -> np.ndarray:
    """Head biases that predict the training scores' own distribution, `[target, 2 + classes]`."""
    biases = []
    for unit, chosen in zip(targets.unit[rows].T, targets.classes[rows].T, strict=True):
        present = ~np.isnan(unit)
        counts = np.bincount(chosen[present], minlength=targets.values.shape[1]) + 0.5
        mean, variance = unit[present].mean().clip(0.02, 0.98), unit[present].var() + 1e-4
        biases.append([logit(mean), np.log(variance), *np.log(counts / counts.sum())[:classes]])
    return np.array(biases, np.float32)
