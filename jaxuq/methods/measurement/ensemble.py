"""A deep ensemble: networks that differ in their start, their batches and perhaps their rows."""

from dataclasses import dataclass

import numpy as np

from jaxuq.methods.measurement.method import Run
from jaxuq.methods.measurement.network import Network
from jaxuq.methods.measurement.settings import setting
from jaxuq.nn.mlp import MLP


@dataclass(frozen=True)
class Ensemble(Network):
    # None resamples only where no rows validate: nothing else then keeps the members apart.
    bootstrap: bool | None = setting(
        None, "true or false", lambda b: b if isinstance(b, bool) else None
    )

    def module(self, examples: np.ndarray, classes: int, generator: np.random.Generator) -> MLP:
        return MLP(self.widths(examples, classes), generator)

    def members(self, run: Run) -> int:
        return run.members

    def resamples(self, validated: bool) -> bool:
        return not validated if self.bootstrap is None else self.bootstrap
