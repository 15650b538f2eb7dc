"""A deep ensemble: networks that differ in their start, their batches and perhaps their rows."""

from dataclasses import dataclass

from flax import nnx
from jax import Array

from jaxuq.methods.measurement.method import Run
from jaxuq.methods.measurement.network import Network
from jaxuq.methods.measurement.settings import choice
from jaxuq.nn.mlp import MLP


@dataclass(frozen=True)
class Ensemble(Network):
    bootstrap: bool = choice(False, True)

    def module(self, examples: Array, classes: int, rngs: nnx.Rngs) -> MLP:
        return MLP(self.widths(examples, classes), rngs=rngs)

    def members(self, run: Run) -> int:
        return run.members

    def resamples(self) -> bool:
        return self.bootstrap
