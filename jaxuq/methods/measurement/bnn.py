"""A Bayesian neural network with mean-field variational weights."""

from dataclasses import dataclass

from flax import nnx
from jax import Array

from jaxuq.methods.measurement.network import Network
from jaxuq.methods.measurement.settings import count
from jaxuq.nn.mlp import MLP, VariationalDense


@dataclass(frozen=True)
class BNN(Network):
    # Mean-field inference prunes a deeper network to almost nothing on a small table.
    layers: int = count(1)
    samples: int = count(50, least=2)

    def module(self, examples: Array, classes: int, rngs: nnx.Rngs) -> MLP:
        return MLP(self.widths(examples, classes), layer=VariationalDense, rngs=rngs)

    def draws(self) -> int:
        return self.samples
