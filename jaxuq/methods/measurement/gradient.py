"""The methods that learn by gradient steps: what one provides, and how it predicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array

from jaxuq.core import count, number, positive
from jaxuq.methods.measurement.gradient_training import train_tables
from jaxuq.methods.measurement.method import Estimate, FitOptions, Method, State, TrainingRows
from jaxuq.methods.measurement.mlp import TrainingOnly
from jaxuq.training import EnsembleState, Members

_BLOCK_ROWS = 256
# Arrays under the first prefix have members on axis 0. Those under the second are kept once.
_STACKED, _ONCE = "weights/", "once/"
_SAVED = nnx.All(nnx.Not(TrainingOnly), nnx.Not(nnx.RngState))


@dataclass(frozen=True)
class GradientMethod(Method):
    """A subclass gives `module`, `loss`, `penalty` and `estimates`. The rest have defaults.

    A module is called as `module(x, seed, one_draw)`, with a uint32 `seed`. In training each row
    may have a random draw of its own. At prediction `one_draw` is true, and all rows share one.
    """

    # Two methods that train in one fit need different ones.
    checkpoint_name: ClassVar[str] = "tasks"
    # The factors on the aleatoric part among which the validation rows choose.
    aleatoric_scales: ClassVar[np.ndarray] = np.geomspace(0.1, 10, 201)

    learning_rate: float = positive(0.01)
    batch_size: int = count(32)
    validation: float = number(0.1, most=0.5)

    def module(self, examples: np.ndarray, classes: int, generator: np.random.Generator) -> Any:
        """A new Flax NNX module, given some training rows."""
        raise NotImplementedError

    def loss(self, outputs: Array, y: Array) -> Array:
        """One value a row. On the validation rows it picks each member's best weights."""
        raise NotImplementedError

    def penalty(self, module: Any) -> Array:
        """For the whole training set."""
        raise NotImplementedError

    def estimates(self, state: State, outputs: np.ndarray) -> Estimate:
        """Each draw's own estimate, as `[draw, row]`, from the `[draw, row, output]`."""
        raise NotImplementedError

    def training_loss(self, module: Any, x: Array, y: Array, seed: Array) -> Array:
        """One value a row. `module.rows[...]` is the size of the training set.

        It may use the axis "member". The members then see the same rows.
        """
        return self.loss(module(x, seed, False), y)

    def optimizer(self, steps: int) -> optax.GradientTransformation | None:
        """None is clipped Adam, whose rate warms up to `learning_rate` and then falls to 0."""
        return None

    def finish(self, trained: EnsembleState, rows: TrainingRows, seed: int) -> State:
        """What to keep of the members, given the rows that they trained on."""
        return weights_of(trained) | {"classes": np.array(rows.classes)}

    def members(self, options: FitOptions) -> int:
        return 1

    def draws(self) -> int:
        """How many random functions a member gives at prediction."""
        return 1

    def resamples(self, validated: bool) -> bool:
        """Whether each member trains on a bootstrap sample of its own."""
        return False

    def example_rows(self) -> int:
        return 1

    def default_steps(self, rows: int) -> int:
        """40 epochs of a large table, 3,000 steps of a middling one, fewer of a tiny one."""
        least = np.clip(15 * rows, 300, 3000)
        return int(np.clip(40 * rows / self.batch_size, least, 30_000))

    def fit_all(self, tables: Sequence[TrainingRows], options: FitOptions) -> list[State]:
        return [state for state, _ in self.fit_and_hold_out(tables, options)]

    def fit_and_hold_out(
        self, tables: Sequence[TrainingRows], options: FitOptions
    ) -> list[tuple[State, TrainingRows]]:
        """Each table's state, and the rows that validated it."""
        fits = []
        for trained, rows, held_out in train_tables(self, tables, options):
            state = self.finish(trained, rows, options.seed) | {"aleatoric_scale": np.array(1.0)}
            if len(held_out.x) and not rows.classes and rows.y_uncertainty is None:
                found = self.predict(state, held_out.x)
                state["aleatoric_scale"] = _best_scale(self.aleatoric_scales, found, held_out.y)
            fits.append((state, held_out))
        return fits

    def predict(self, state: State, x: np.ndarray) -> Estimate:
        means, aleatoric, epistemic = self._scaled_estimates(state, x)
        return Estimate(means.mean(0), aleatoric.mean(0), means.var(0) + epistemic.mean(0))

    def predict_members(self, state: State, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means, aleatoric, epistemic = self._scaled_estimates(state, x)
        return means, aleatoric + epistemic

    def outputs(self, state: State, x: np.ndarray) -> np.ndarray:
        """`[member × draw, row, output]`. Rows go in blocks of one size, which compile once."""
        names = [name for name in state if name.startswith((_STACKED, _ONCE))]
        weights = jax.device_put({name: state[name] for name in names})
        padded = np.pad(x.astype(np.float32), [(0, -len(x) % _BLOCK_ROWS), (0, 0)])
        blocks = padded.reshape(-1, _BLOCK_ROWS, x.shape[1])
        parts = [_draw(self, int(state["classes"]), weights, block) for block in blocks]
        return np.concatenate(parts, axis=1, dtype=float)[:, : len(x)]

    def _scaled_estimates(self, state: State, x: np.ndarray) -> Estimate:
        found = self.estimates(state, self.outputs(state, x))
        return found._replace(aleatoric=state["aleatoric_scale"] * found.aleatoric)


def _best_scale(scales: np.ndarray, estimate: Estimate, y: np.ndarray) -> np.ndarray:
    """The factor on the aleatoric part under which the total variance fits `y` best."""
    totals = scales[:, None] * estimate.aleatoric + estimate.epistemic
    losses = ((y - estimate.mean) ** 2 / totals + np.log(totals)).sum(1)
    return np.array(scales[losses.argmin()])


@partial(jax.jit, static_argnums=(0, 1))
def _draw(method: GradientMethod, classes: int, weights: State, x: Array) -> Array:
    examples = np.zeros((method.example_rows(), x.shape[1]), np.float32)
    members = as_members(method.module(examples, classes, np.random.default_rng(0)), weights)

    def draw(seed: Array) -> Array:
        return members.map(lambda module: module(x, seed, True))

    seeds = jnp.arange(method.draws(), dtype=jnp.uint32)
    # A TPU's default is bfloat16, under which nearby inputs give the same output.
    with jax.default_matmul_precision("highest"):
        outputs = jax.vmap(draw, out_axes=1)(seeds)
    return outputs.reshape(-1, *outputs.shape[2:])


def weights_of(trained: EnsembleState) -> State:
    groups = {_STACKED: [trained.params, trained.buffers], _ONCE: [trained.tied, trained.shared]}
    return {
        prefix + _name(path): np.asarray(variable[...])
        for prefix, states in groups.items()
        for state in filter(None, states)
        for path, variable in nnx.to_flat_state(nnx.filter_state(state, _SAVED))
    }


def as_members(module: nnx.Module, weights: State) -> Members:
    """Members of the structure of `module`, with the arrays that `weights_of` gave."""
    arrays = {name.partition("/")[2]: array for name, array in weights.items()}
    paths = nnx.to_flat_state(nnx.state(module, _SAVED)).paths
    nnx.update(module, nnx.from_flat_state({path: arrays[_name(path)] for path in paths}))
    graph, variables = nnx.split(module)
    own, common = nnx.split_state(variables, lambda path, _: _STACKED + _name(path) in weights, ...)
    return Members(graph, max(map(len, jax.tree.leaves(own))), own, None, None, common)


def _name(path: tuple[Any, ...]) -> str:
    return "/".join(map(str, path))
