"""Training a `GradientMethod` through `fit_ensemble`. Tables × members are one ensemble."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxuq.core import InputError
from jaxuq.methods.measurement.method import FitOptions, TrainingRows
from jaxuq.methods.measurement.mlp import TrainingOnly
from jaxuq.tables.splits import split_rows
from jaxuq.training import (
    BatchSource,
    Checkpoint,
    EnsembleState,
    Members,
    UpdateRule,
    fit_ensemble,
    recipe_at,
    scheduled_adamw,
    start_ensemble,
    take_apart,
    to_host,
    with_hyperparameters,
)

if TYPE_CHECKING:
    from jaxuq.methods.measurement.gradient import GradientMethod


# Steps in one call, and between validations. An epoch of a small table is too short for either.
ROUND_STEPS = 100
WARMUP = 0.05
_VALIDATED_FROM_ROWS, _MOST_VALIDATION_ROWS = 100, 2000
_ADAM = scheduled_adamw(warmup=WARMUP, weight_decay=0.0)
_LEAST_SHUFFLE = 4096


class Trained(NamedTuple):
    """One table's living members, on the host, with the rows that trained and validated them."""

    ensemble: EnsembleState
    rows: TrainingRows
    held_out: TrainingRows


def train_tables(
    method: "GradientMethod", tables: Sequence[TrainingRows], options: FitOptions
) -> list[Trained]:
    """Tables of one shape train together, and each comes out as it would by itself."""
    alike: dict[Any, list[int]] = {}
    for index, table in enumerate(tables):
        alike.setdefault((table.x.shape, table.classes), []).append(index)
    trained: dict[int, Trained] = {}
    for indices in alike.values():
        training = _Training(method, options, len(tables[indices[0]].x))
        # What couples members would also let one table's rows reach another's model.
        coupled = training.couples_members(tables[indices[0]])
        groups = [[index] for index in indices] if coupled else [indices]
        for group in groups:
            results = training.run([tables[index] for index in group], group[0], coupled)
            trained.update(zip(group, results, strict=True))
    return [trained[index] for index in range(len(tables))]


class _Training:
    """How a method trains on tables of `total` rows."""

    def __init__(self, method: "GradientMethod", options: FitOptions, total: int) -> None:
        self.method, self.options, self.members = method, options, method.members(options)
        share = min(method.validation, _MOST_VALIDATION_ROWS / total)
        if total < _VALIDATED_FROM_ROWS:
            share = 0
        split = split_rows(np.zeros(total), calibration=0, validation=share, seed=options.seed)
        self.rows, self.held = split.train, split.validation
        wanted = method.default_steps(len(self.rows))
        if options.epochs is not None:
            wanted = math.ceil(options.epochs * len(self.rows) / method.batch_size)
        self.rounds = math.ceil(wanted / ROUND_STEPS)
        self.round_steps = math.ceil(wanted / self.rounds)
        self.steps = self.rounds * self.round_steps
        self.rule = _update_rule(method, self.steps)

    def couples_members(self, table: TrainingRows) -> bool:
        x, y = _stack_tables([table])
        state = jax.eval_shape(lambda: self._start(x, table.classes))
        batches = self._batches(x, y, False, 0, 0)
        return bool(state.shared or state.tied) or self.rule.trace(state, batches).couples_members

    def run(self, tables: list[TrainingRows], number: int, same_rows: bool) -> Iterator[Trained]:
        x, y = _stack_tables(tables)
        state = self._start(x, tables[0].classes)
        if self.rule.optimizer is _ADAM:
            rates = dict.fromkeys(
                ("learning_rate", "head_learning_rate"), self.method.learning_rate
            )
            state = with_hyperparameters(state, {"steps": self.steps, **rates})
        validate = partial(_validation_loss, self.method, x[:, self.held], y[:, self.held])
        state = fit_ensemble(
            state,
            self.rule.loss,
            self.rule.optimizer,
            BatchSource(partial(self._batches, x, y, same_rows), self.round_steps, ROUND_STEPS),
            epochs=self.rounds,
            validation=validate if len(self.held) else None,
            checkpoint=self._checkpoint(x, y, number),
            penalty=self.rule.penalty,
            keep_programs=True,
        )
        state = to_host(state)
        members_by_table = np.arange(state.members).reshape(len(tables), self.members)
        for own, table in zip(members_by_table, tables, strict=True):
            if not len(living := own[state.alive[own]]):
                raise InputError("Every member for one target diverged. Try a lower learning_rate.")
            yield Trained(state.take(living), table.take(self.rows), table.take(self.held))

    def _start(self, x: np.ndarray, classes: int) -> EnsembleState:
        """A member's start depends on the seed and its number, and not on the other tables."""
        shuffled = np.random.default_rng(self.options.seed).permutation(self.rows)
        modules, keys = [], []
        for examples in x[:, np.resize(shuffled, self.method.example_rows())]:
            for member in range(self.members):
                generator = np.random.default_rng([self.options.seed, member, 2])
                module = self.method.module(examples, classes, generator)
                # A variable and not a constant, so that another table size compiles nothing.
                module.rows = TrainingOnly(np.array(len(self.rows), np.float32))
                modules.append(take_apart(module))
                keys.append(generator.integers(2**32, size=2, dtype=np.uint32))
        graph, tied, _, shared, _ = modules[0]
        own = [(params, buffers) for _, _, params, _, buffers in modules]
        stacked = jax.tree.map(_stack_leaves, *own)
        weights = Members(graph, len(keys), stacked[0], stacked[1], tied or None, shared)
        return _new_state(self.rule.optimizer, weights, np.stack(keys))

    def _batches(
        self, x: np.ndarray, y: np.ndarray, same_rows: bool, round_number: int, first: int
    ) -> dict[str, np.ndarray]:
        size = self.method.batch_size
        start, length = round_number * self.round_steps * size, ROUND_STEPS * size
        resample = self.method.resamples(len(self.held) > 0)
        orders = [
            row_order(len(self.rows), self.options.seed, member, start, length, resample)
            for member in ([0] * self.members if same_rows else range(self.members))
        ]
        picked = self.rows.take(orders)
        shape = (len(x) * self.members, ROUND_STEPS, size)
        named = {"x": x, "y": y}.items()
        return {name: part.take(picked, 1).reshape(*shape, *part.shape[2:]) for name, part in named}

    def _checkpoint(self, x: np.ndarray, y: np.ndarray, number: int) -> Checkpoint | None:
        if self.options.checkpoint is None:
            return None
        path = self.options.checkpoint / f"{self.method.checkpoint_name}-{number}"
        if not self.options.resume:
            Checkpoint(path, "").remove()
        facts = {"method": self.method, "seed": self.options.seed, "members": self.members}
        rounds, recipe = (self.rounds, self.round_steps, ROUND_STEPS), recipe_at(path)
        identity = recipe.identity("table", **facts, rounds=rounds, x=x, y=y)
        return Checkpoint(path, identity, at_end=True, recipe=recipe)


def _stack_tables(tables: list[TrainingRows]) -> tuple[np.ndarray, np.ndarray]:
    x = np.array([table.x for table in tables], np.float32)
    y = np.array([table.y for table in tables], np.int32 if tables[0].classes else np.float32)
    return x, y


def _stack_leaves(*leaves: Any) -> Any:
    """NumPy compiles nothing, but cannot hold a random key."""
    return (jnp if isinstance(leaves[0], Array) else np).stack(leaves)


@partial(jax.jit, static_argnums=0)
def _new_state(optimizer: Any, weights: Members, keys: Array) -> EnsembleState:
    return start_ensemble(weights, optimizer, jax.random.wrap_key_data(keys))


@lru_cache(maxsize=16)
def _update_rule(method: "GradientMethod", steps: int) -> UpdateRule:
    loss, penalty = _loss_and_penalty(method)
    return UpdateRule(loss, method.optimizer(steps) or _ADAM, penalty)


@lru_cache(maxsize=16)
def _loss_and_penalty(method: "GradientMethod") -> tuple[Any, Any]:
    """The same two functions for any number of steps, so that those share a compiled program."""

    def loss(module: Any, batch: dict[str, Array], key: Array) -> Array:
        with jax.default_matmul_precision("highest"):
            return method.training_loss(module, batch["x"], batch["y"], jax.random.key_data(key)[0])

    return loss, lambda module: method.penalty(module) / module.rows[...]


@partial(jax.jit, static_argnums=0)
def _validation_loss(method: "GradientMethod", x: Array, y: Array, state: EnsembleState) -> Array:
    def member_loss(module: Any, x: Array, y: Array) -> Array:
        return method.loss(module(x, jnp.uint32(0), False), y).mean()

    x, y = (jnp.repeat(part, state.members // len(x), axis=0) for part in (x, y))
    with jax.default_matmul_precision("highest"):
        return state.weights.map(member_loss, x, y)


def row_order(
    rows: int, seed: int, member: int, start: int, length: int, resample: bool
) -> np.ndarray:
    """A stretch of an endless run of shuffled epochs, so that every batch is full.

    With `resample`, the epochs go over the member's own bootstrap sample.
    """
    # A small table is shuffled many epochs at a time.
    epochs = np.tile(np.arange(rows), (-(-_LEAST_SHUFFLE // rows), 1))
    first, skipped = divmod(start, epochs.size)
    shuffles = [
        np.random.default_rng([seed, member, 1, number]).permuted(epochs, axis=1).ravel()
        for number in range(first, (start + length - 1) // epochs.size + 1)
    ]
    order = np.concatenate(shuffles)[skipped : skipped + length]
    if resample:
        return np.random.default_rng([seed, member, 0]).integers(rows, size=rows)[order]
    return order
