"""One network, sampled with dropout left on."""

from dataclasses import dataclass

import numpy as np

from jaxuq.core.checks import count, positive
from jaxuq.methods.measurement.network import Network
from jaxuq.nn.mlp import MLP


@dataclass(frozen=True)
class MCDropout(Network):
    dropout: float = positive(0.05, below=1)
    samples: int = count(50, least=2)

    def module(self, examples: np.ndarray, classes: int, generator: np.random.Generator) -> MLP:
        return MLP(self.widths(examples, classes), generator, dropout=self.dropout)

    def draws(self) -> int:
        return self.samples
