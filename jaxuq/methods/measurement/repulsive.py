"""`repulsive`: members whose functions push each other apart (D'Angelo and Fortuin 2021).

This is their gradient flow in function space with a kernel density estimate, written as a loss.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxuq.methods.measurement import FitOptions, Network, number


def log_crowding(values: Array) -> Array:
    """The log density of the members' `values` at this member's, with the others held fixed."""
    everyone = jax.lax.stop_gradient(jax.lax.all_gather(values.ravel(), "member"))
    # A member that diverged pushes no one, and its NaN must not reach their gradients.
    counts = jnp.isfinite(jnp.square(everyone).sum(-1))
    everyone = jnp.where(counts[:, None], everyone, 0)
    between = jnp.square(everyone[:, None] - everyone).sum(-1)
    between = jnp.where(counts[:, None] & counts, between, jnp.nan)
    # The median heuristic of Liu and Wang (2016).
    bandwidth = jnp.nanmedian(between) / jnp.log(counts.sum() + 1) + 1e-12
    return jax.nn.logsumexp(
        -jnp.square(values.ravel() - everyone).sum(-1) / bandwidth, where=counts
    )


@dataclass(frozen=True)
class Repulsive(Network):
    """Members are compared by their means, or their probabilities, at each batch's rows."""

    repulsion: float = number(1.0)

    def members(self, options: FitOptions) -> int:
        return options.members

    def training_loss(self, module: Any, x: Array, y: Array, seed: Array) -> Array:
        outputs = module(x, seed, False)
        classifies = jnp.issubdtype(y.dtype, jnp.integer)
        crowding = log_crowding(jax.nn.softmax(outputs) if classifies else outputs[:, 0])
        # Like a prior, it counts once for the whole training set.
        return self.loss(outputs, y) + self.repulsion * crowding / module.rows[...]
