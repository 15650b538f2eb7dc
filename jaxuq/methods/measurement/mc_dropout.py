"""One network, sampled with dropout left on."""

from dataclasses import dataclass

import numpy as np

from jaxuq.core import count, positive
from jaxuq.methods.measurement.mlp import MLP
from jaxuq.methods.measurement.network import Network


@dataclass(frozen=True)
class MCDropout(Network):
    dropout: float = positive(0.05, below=1)
    samples: int = count(50, least=2)

    def module(self, examples: np.ndarray, classes: int, generator: np.random.Generator) -> MLP:
        return MLP(self.widths(examples, classes), generator, dropout=self.dropout)

    def draws(self) -> int:
        return self.samples
