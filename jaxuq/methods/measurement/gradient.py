"""The methods that learn by gradient steps. Tables × members train as one vmapped program."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from jaxuq.core.checks import count, number, positive
from jaxuq.data.splits import split_rows
from jaxuq.methods.measurement.batches import row_order
from jaxuq.methods.measurement.method import Estimate, FitOptions, Method, State, TrainingRows
from jaxuq.training.batches import BatchSource
from jaxuq.training.checkpoint import Checkpoint, as_repr, fingerprint
from jaxuq.training.fit import fit_ensemble
from jaxuq.training.optimizer import scheduled_adamw, with_schedule
from jaxuq.training.state import EnsembleState, assemble, start_member

# Steps in one call, and between validations. An epoch of a small table is too short for either.
ROUND_STEPS = 100
_VALIDATED_FROM_ROWS, _MOST_VALIDATION_ROWS = 100, 2000
_BLOCK_ROWS = 256
WARMUP = 0.05
_OPTIMIZER = scheduled_adamw(warmup=WARMUP, weight_decay=0.0)


@dataclass(frozen=True)
class GradientMethod(Method):
    """A subclass gives a module, its loss and its penalty. Modules take `(x, seed, tied)`."""

    learning_rate: float = positive(0.01)
    batch_size: int = count(32)
    validation: float = number(0.1, most=0.5)

    def module(self, examples: np.ndarray, classes: int, generator: np.random.Generator) -> Any:
        """A new module, given some training rows."""
        raise NotImplementedError

    def loss(self, outputs: Array, y: Array) -> Array:
        raise NotImplementedError

    def penalty(self, module: Any) -> Array:
        """For the whole training set."""
        raise NotImplementedError

    def moments(self, outputs: np.ndarray) -> Estimate:
        """From the `[draw, row, output]` of all members and draws."""
        raise NotImplementedError

    def draws(self) -> int:
        """How many random functions a member gives at prediction."""
        return 1

    def members(self, options: FitOptions) -> int:
        return 1

    def resamples(self, validated: bool) -> bool:
        return False

    def example_rows(self) -> int:
        return 1

    def default_steps(self, rows: int) -> int:
        """40 epochs of a large table, 3,000 steps of a middling one, fewer of a tiny one."""
        return int(np.clip(40 * rows / self.batch_size, min(max(15 * rows, 300), 3000), 30_000))

    def fit_all(self, tables: Sequence[TrainingRows], options: FitOptions) -> list[State]:
        alike: dict[Any, list[int]] = {}
        for index, table in enumerate(tables):
            alike.setdefault((table.x.shape, table.classes), []).append(index)
        states: dict[int, State] = {}
        for indices in alike.values():
            fitted = self._fit_alike([tables[index] for index in indices], options, indices[0])
            states.update(zip(indices, fitted, strict=True))
        return [states[index] for index in range(len(tables))]

    def predict(self, state: State, x: np.ndarray) -> Estimate:
        mean, aleatoric, epistemic = self.moments(self.outputs(state, x))
        return Estimate(mean, state["aleatoric_scale"] * aleatoric, epistemic)

    def outputs(self, state: State, x: np.ndarray) -> np.ndarray:
        """`[member × draw, row, output]`. Rows go in blocks of one size, which compile once."""
        weights = jax.device_put({n: a for n, a in state.items() if n.startswith("weights/")})
        padded = np.pad(x.astype(np.float32), [(0, -len(x) % _BLOCK_ROWS), (0, 0)])
        blocks = padded.reshape(-1, _BLOCK_ROWS, x.shape[1])
        parts = [_draw(self, int(state["classes"]), weights, block) for block in blocks]
        return np.concatenate(parts, axis=1, dtype=float)[:, : len(x)]

    def _fit_alike(
        self, tables: list[TrainingRows], options: FitOptions, number: int
    ) -> list[State]:
        classes, members = tables[0].classes, self.members(options)
        x = np.array([table.x for table in tables], np.float32)
        y = np.array([table.y for table in tables], np.int32 if classes else np.float32)
        total = x.shape[1]
        share = min(self.validation, _MOST_VALIDATION_ROWS / total)
        if total < _VALIDATED_FROM_ROWS:
            share = 0
        rows, held, _ = split_rows(
            np.zeros(total), calibration=0, validation=share, seed=options.seed
        )

        steps = self.default_steps(len(rows))
        if options.epochs is not None:
            steps = math.ceil(options.epochs * len(rows) / self.batch_size)
        rounds = math.ceil(steps / ROUND_STEPS)
        round_steps = math.ceil(steps / rounds)

        def batches(round_number: int, first: int) -> dict[str, np.ndarray]:
            start = round_number * round_steps * self.batch_size
            stretch = (start, ROUND_STEPS * self.batch_size, self.resamples(len(held) > 0))
            picked = rows.take(
                [row_order(len(rows), options.seed, m, *stretch) for m in range(members)]
            )
            shape = (len(tables) * members, ROUND_STEPS, self.batch_size)
            return {
                "x": x.take(picked, 1).reshape(*shape, -1),
                "y": y.take(picked, 1).reshape(shape),
            }

        checkpoint = None
        if options.checkpoint is not None:
            # Spelt as in format 1, so that its checkpoints are still known.
            plan = as_repr(
                "Plan",
                epochs=rounds,
                steps_per_epoch=round_steps,
                steps_per_call=ROUND_STEPS,
                patience=None,
            )
            identity = fingerprint(self, options.seed, members, plan, x, y)
            checkpoint = Checkpoint(options.checkpoint / f"tasks-{number}", identity)
            if not options.resume:
                checkpoint.remove()
        examples = np.resize(
            np.random.default_rng(options.seed).permutation(rows), self.example_rows()
        )
        state = self._start(x[:, examples], classes, options, len(rows))
        state = with_schedule(state, steps=rounds * round_steps, learning_rate=self.learning_rate)
        validate = partial(_validation_loss, self, x[:, held], y[:, held]) if len(held) else None
        loss, penalty = _loss_and_penalty(self)
        state = fit_ensemble(
            state,
            loss,
            _OPTIMIZER,
            BatchSource(batches, round_steps, ROUND_STEPS),
            epochs=rounds,
            validation=validate,
            checkpoint=checkpoint,
            penalty=penalty,
            keep_programs=True,
        )

        weights = {_name(path): np.asarray(w[...]) for path, w in nnx.to_flat_state(state.params)}
        states = []
        for index, table in enumerate(tables):
            own = {name: w[index * members : (index + 1) * members] for name, w in weights.items()}
            own |= {"classes": np.array(classes), "aleatoric_scale": np.array(1.0)}
            if len(held) and not classes:
                own["aleatoric_scale"] = _best_scale(
                    self.predict(own, table.x[held]), table.y[held]
                )
            states.append(own)
        return states

    def _start(
        self, examples: np.ndarray, classes: int, options: FitOptions, rows: int
    ) -> EnsembleState:
        """A member's start depends on the seed alone, so a table trains as it would by itself."""
        members: list[Any] = []
        for table_examples, member in product(examples, range(self.members(options))):
            generator = np.random.default_rng([options.seed, member, 2])
            module = self.module(table_examples, classes, generator)
            # A variable and not a constant, so that another table size compiles nothing.
            module.rows = nnx.Variable(np.array(rows, np.float32))
            graph, *variables = nnx.split(module, nnx.Param, ...)
            members.append((*variables, generator.integers(2**32, size=2, dtype=np.uint32)))
        return _stack(graph, *jax.tree.map(lambda *leaves: np.stack(leaves), *members))


def _best_scale(estimate: Estimate, y: np.ndarray) -> np.ndarray:
    """The factor on the aleatoric part under which the total variance fits `y` best."""
    scales = np.geomspace(0.1, 10, 201)
    totals = scales[:, None] * estimate.aleatoric + estimate.epistemic
    return np.array(scales[((y - estimate.mean) ** 2 / totals + np.log(totals)).sum(1).argmin()])


def _name(path: tuple[Any, ...]) -> str:
    return "/".join(["weights", *map(str, path)])


@partial(jax.jit, static_argnums=0)
def _stack(graph: nnx.GraphDef, params: Any, buffers: Any, keys: Array) -> EnsembleState:
    start = jax.vmap(
        lambda params, buffers, key: start_member(graph, params, buffers, _OPTIMIZER, key)
    )
    return start(params, buffers, jax.random.wrap_key_data(keys)).replace(shared=nnx.State({}))


@lru_cache(maxsize=16)
def _loss_and_penalty(method: GradientMethod) -> tuple[Any, Any]:
    def loss(module: Any, batch: Any, key: Array) -> Array:
        return method.loss(module(batch["x"], jax.random.key_data(key)[0]), batch["y"])

    return loss, lambda module: method.penalty(module) / module.rows[...]


@partial(jax.jit, static_argnums=0)
def _validation_loss(method: GradientMethod, x: Array, y: Array, state: EnsembleState) -> Array:
    def member_loss(params: Any, buffers: Any, x: Array, y: Array) -> Array:
        module = assemble(state.graph, params, buffers)
        return method.loss(module(x, jnp.uint32(0)), y).mean()

    x, y = (jnp.repeat(part, state.members // len(x), axis=0) for part in (x, y))
    return jax.vmap(member_loss)(state.params, state.buffers, x, y)


@partial(jax.jit, static_argnums=(0, 1))
def _draw(method: GradientMethod, classes: int, weights: dict[str, Array], x: Array) -> Array:
    def draw(weights: dict[str, Array], seed: Array) -> Array:
        examples = np.zeros((method.example_rows(), x.shape[1]), np.float32)
        module = method.module(examples, classes, np.random.default_rng(0))
        paths = nnx.to_flat_state(nnx.state(module, nnx.Param)).paths
        nnx.update(module, nnx.from_flat_state({path: weights[_name(path)] for path in paths}))
        return module(x, seed, tied=True)

    seeds = jnp.arange(method.draws(), dtype=jnp.uint32)
    outputs = jax.vmap(jax.vmap(draw, (None, 0)), (0, None))(weights, seeds)
    return outputs.reshape(-1, *outputs.shape[2:])
