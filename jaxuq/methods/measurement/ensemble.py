"""A deep ensemble: networks that differ in their start, their batches and perhaps their rows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxuq.core import count, flag
from jaxuq.functional import dropout
from jaxuq.methods.measurement.embedding import EmbeddedMLP
from jaxuq.methods.measurement.method import Estimate, FitOptions, State, TrainingRows
from jaxuq.methods.measurement.network import LEAST_VARIANCE, Network
from jaxuq.metrics import gaussian_crps
from jaxuq.training import recipe_at

# Time grows with the ramps, so a wide table gets fewer for each feature, and a wider one none.
_MOST_RAMPS, _MOST_FEATURES = 512, 128
_ROWS_WITHOUT_RAMPS = 1 / 16


@dataclass(frozen=True)
class _Members(Network):
    # None resamples only where no rows validate: nothing else then keeps the members apart.
    bootstrap: bool | None = flag(None)
    bins: int = count(32, least=0)

    def members(self, options: FitOptions) -> int:
        return options.members

    def resamples(self, validated: bool) -> bool:
        return not validated if self.bootstrap is None else self.bootstrap


@dataclass(frozen=True)
class Embedded(_Members):
    """Members with ramps. They follow steps and kinks, but have rougher slopes."""

    checkpoint_name: ClassVar[str] = "tasks-embedded"
    # These members may fit their own rows far more closely than new ones.
    aleatoric_scales: ClassVar[np.ndarray] = np.geomspace(0.1, 1000, 401)

    def module(self, examples: np.ndarray, classes: int, generator: np.random.Generator) -> Any:
        bins = min(self.bins, _MOST_RAMPS // examples.shape[1])
        return EmbeddedMLP(self.widths(examples, classes), examples, bins, generator)

    def example_rows(self) -> int:
        return 2048

    def default_steps(self, rows: int) -> int:
        return max(super().default_steps(rows), min(45 * rows, 9000))

    def training_loss(self, module: Any, x: Array, y: Array, seed: Array) -> Array:
        # Rows without ramps leave the trend to the smooth part, which interpolates it better.
        reads_ramps = dropout(jnp.ones(len(x)), _ROWS_WITHOUT_RAMPS, seed) > 0
        outputs = module(x, seed, False, reads_ramps)
        # β-NLL with β = 1/2 (Seitzer et al. 2022): hard rows are not written off as noise.
        weights = jax.lax.stop_gradient(jnp.sqrt(jax.nn.softplus(outputs[:, 1]) + LEAST_VARIANCE))
        return weights / weights.mean() * super().loss(outputs, y)

    def loss(self, outputs: Array, y: Array) -> Array:
        """The variance overfits long before the mean does, and is rescaled afterwards anyway."""
        return jnp.abs(outputs[:, 0] - y)


@dataclass(frozen=True)
class Ensemble(_Members):
    """Plain members, or `Embedded` ones where the validation rows clearly prefer those."""

    def fit_all(self, tables: Sequence[TrainingRows], options: FitOptions) -> list[State]:
        fits = self.fit_and_hold_out(tables, options)
        states = [state for state, _ in fits]
        first_run = options.checkpoint and options.checkpoint / f"{self.checkpoint_name}-0"
        if not self.bins or not recipe_at(first_run).embeds_features:
            return states
        tried = [index for index, (_, held_out) in enumerate(fits) if _can_choose(held_out)]
        rivals = self._embedded().fit_all([tables[index] for index in tried], options)
        for index, rival in zip(tried, rivals, strict=True):
            plain, held = fits[index]
            if clearly_better(self.predict(rival, held.x), self.predict(plain, held.x), held.y):
                states[index] = rival
        return states

    def outputs(self, state: State, x: np.ndarray) -> np.ndarray:
        if "weights/ramp_scales" in state:
            return self._embedded().outputs(state, x)
        return super().outputs(state, x)

    def _embedded(self) -> Embedded:
        return Embedded(**asdict(self))


def _can_choose(held_out: TrainingRows) -> bool:
    rows, features = held_out.x.shape
    return rows > 1 and features <= _MOST_FEATURES and not held_out.classes


def clearly_better(rival: Estimate, plain: Estimate, y: np.ndarray) -> bool:
    """Whether `rival` has the lower CRPS by 1.5 standard errors, which chance rarely gives."""
    gains = _crps_by_row(plain, y) - _crps_by_row(rival, y)
    return bool(gains.mean() > 1.5 * gains.std(ddof=1) / len(y) ** 0.5)


def _crps_by_row(found: Estimate, y: np.ndarray) -> np.ndarray:
    rows = np.stack([y, found.mean, found.aleatoric + found.epistemic], axis=1)
    return np.array([gaussian_crps(*row) for row in rows[..., None]])
