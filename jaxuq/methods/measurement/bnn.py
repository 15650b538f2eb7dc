"""A Bayesian neural network with mean-field variational weights."""

from dataclasses import dataclass

import numpy as np
from jax import Array

from jaxuq.core import count, positive
from jaxuq.methods.measurement.mlp import MLP, VariationalDense
from jaxuq.methods.measurement.network import Network


@dataclass(frozen=True)
class BNN(Network):
    prior_variance: float = positive(10.0)
    # At the exact bound's 1, mean-field inference prunes most units and underfits small tables.
    kl_weight: float = positive(0.1)
    samples: int = count(50, least=2)

    def module(self, examples: np.ndarray, classes: int, generator: np.random.Generator) -> MLP:
        return MLP(self.widths(examples, classes), generator, layer=VariationalDense)

    def penalty(self, module: MLP) -> Array:
        return self.kl_weight * super().penalty(module)

    def draws(self) -> int:
        return self.samples
