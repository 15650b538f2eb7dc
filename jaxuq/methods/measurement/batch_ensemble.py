"""`batch-ensemble`: members that share each kernel, and rescale it (Wen et al. 2020)."""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxuq import Tied
from jaxuq.methods.measurement import MLP, FitOptions, Network, TrainingOnly, positive


class RankOneDense(nnx.Module):
    """A member's kernel is the tied one times the outer product of two vectors of its own."""

    def __init__(self, drawn: np.ndarray, generator: np.random.Generator, spread: float) -> None:
        self.kernel, self.bias = Tied(drawn[1:]), nnx.Param(drawn[0])
        # The inputs' scales and then the outputs', with their prior centred on their start.
        start = generator.normal(1, spread, sum(drawn[1:].shape)).astype(np.float32)
        self.scales, self.anchor = nnx.Param(start), TrainingOnly(start)

    def __call__(self, x: Array, seed: Array, one_draw: bool) -> Array:
        before, after = jnp.split(self.scales[...], [x.shape[1]])
        return (x * before) @ self.kernel[...] * after + self.bias[...]

    def penalty(self, prior_variance: float) -> Array:
        moved = self.scales[...] - self.anchor[...]
        return (jnp.square(self.kernel[...]).sum() + jnp.square(moved).sum()) / (2 * prior_variance)


@dataclass(frozen=True)
class BatchEnsemble(Network):
    """A member's scales start from a normal distribution of mean 1 and deviation `spread`."""

    spread: float = positive(0.5)

    def module(self, examples: np.ndarray, classes: int, generator: np.random.Generator) -> MLP:
        layer = partial(RankOneDense, generator=generator, spread=self.spread)
        return MLP(self.widths(examples, classes), generator, layer=layer)

    def members(self, options: FitOptions) -> int:
        return options.members
