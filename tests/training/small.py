"""A small network with dropout and batch statistics, and data for it."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from jaxuq import init_ensemble

OPTIMIZER = optax.chain(optax.clip_by_global_norm(0.5), optax.adamw(0.01))


class Network(nnx.Module):
    def __init__(self, rngs):
        self.first = nnx.Linear(3, 8, rngs=rngs)
        self.norm = nnx.BatchNorm(8, use_bias=False, rngs=rngs)
        self.dropout = nnx.Dropout(0.3, rngs=rngs)
        self.last = nnx.Linear(8, 1, rngs=rngs)

    def __call__(self, x):
        return self.last(self.dropout(self.norm(jnp.tanh(self.first(x)))))[:, 0]


def loss(module, batch, key):
    return (module(batch["x"]) - batch["y"]) ** 2


def fresh(members=4, optimizer=OPTIMIZER):
    return init_ensemble(Network, optimizer, jax.random.key(0), members=members)


def batches(seed=0, members=4, steps=5):
    x = np.random.default_rng(seed).normal(size=(members, steps, 16, 3)).astype(np.float32)
    return {"x": x, "y": x.sum(-1)}


def pick(tree, *index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def assert_close(a, b, atol=1e-5):
    for left, right in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        np.testing.assert_allclose(left, right, atol=atol, rtol=0)


def rows(count=70, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 3)).astype(np.float32)
    return {"x": x, "y": x.sum(-1)}
