"""A deep ensemble: networks that differ in their start, their batches and perhaps their rows."""

from dataclasses import dataclass

from jaxuq.core import flag
from jaxuq.methods.measurement.method import FitOptions
from jaxuq.methods.measurement.network import Network


@dataclass(frozen=True)
class Ensemble(Network):
    # None resamples only where no rows validate: nothing else then keeps the members apart.
    bootstrap: bool | None = flag(None)

    def members(self, options: FitOptions) -> int:
        return options.members

    def resamples(self, validated: bool) -> bool:
        return not validated if self.bootstrap is None else self.bootstrap
