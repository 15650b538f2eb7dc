"""`swag`: a Gaussian fitted to the weights that training wanders through (Maddox et al. 2019)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxuq import EnsembleState
from jaxuq.methods.measurement import Network, State, TrainingRows, count, positive


class Trail(NamedTuple):
    done: Array
    snapshots: Array  # [snapshot, weight]


def record_weights(snapshots: int, steps: int) -> optax.GradientTransformation:
    """Passes updates on, and keeps the weights at even stages of the second half of `steps`."""

    def init(params: Any) -> Trail:
        return Trail(jnp.int32(0), jnp.tile(ravel_pytree(params)[0], (snapshots, 1)))

    def update(updates: Any, trail: Trail, params: Any = None) -> tuple[Any, Trail]:
        weights, _ = ravel_pytree(optax.apply_updates(params, updates))
        # Each step overwrites its stage's slot, which so ends with the stage's last weights.
        slot = jnp.maximum(2 * trail.done - steps, 0) * snapshots // steps
        return updates, Trail(trail.done + 1, trail.snapshots.at[slot].set(weights))

    return optax.GradientTransformation(init, update)


def draw_weights(snapshots: np.ndarray, samples: int, generator: np.random.Generator) -> np.ndarray:
    """`[sample, weight]`, with half their covariance diagonal and half of low rank."""
    mean = snapshots.mean(0)
    diagonal = snapshots.std(0) * generator.normal(size=(samples, len(mean)))
    low_rank = generator.normal(size=(samples, len(snapshots))) @ (snapshots - mean)
    return mean + (diagonal + low_rank / np.sqrt(len(snapshots) - 1)) / np.sqrt(2)


@dataclass(frozen=True)
class SWAG(Network):
    """Adam's rate is constant and high, so that the weights keep moving. It never stops early."""

    learning_rate: float = positive(0.03)
    snapshots: int = count(20, least=2)
    samples: int = count(30, least=2)

    def optimizer(self, steps: int) -> optax.GradientTransformation:
        record = record_weights(min(self.snapshots, max(steps // 2, 2)), steps)
        return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(self.learning_rate), record)

    def finish(self, trained: EnsembleState, rows: TrainingRows, seed: int) -> State:
        snapshots = trained.opt_state[-1].snapshots[0]
        drawn = draw_weights(snapshots, self.samples, np.random.default_rng(seed))
        _, unravel = ravel_pytree(jax.tree.map(lambda leaf: leaf[0], trained.params))
        params = jax.jit(jax.vmap(unravel))(drawn.astype(np.float32))
        return super().finish(trained.replace(params=params), rows, seed)
