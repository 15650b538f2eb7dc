"""The training step: one member's update, stacked by `vmap`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxuq.training.layout import ALL_AT_ONCE, Layout
from jaxuq.training.state import EnsembleState, assemble, take_apart

Loss = Callable[[Any, Any, jax.Array], jax.Array]
Penalty = Callable[[Any], jax.Array]
Step = Callable[..., tuple[EnsembleState, jax.Array]]


def make_train_step(
    loss: Loss, optimizer: optax.GradientTransformation, *, penalty: Penalty | None = None
) -> Step:
    """Make `step(state, batches) -> (state, losses)`, jitted, with members on axis 0.

    `loss(module, batch, key)` returns one value a row, and `penalty(module)` one number that
    is added to their mean. The optimizer sees one member at a time, so clipping by the global
    norm couples none. A member whose loss or gradient is not finite keeps its last weights,
    and `state.alive` turns false for it. The state passed in is donated: use the one returned.
    """
    update = partial(_update_member, loss, optimizer, penalty)

    @partial(jax.jit, donate_argnums=0)
    def train_step(state: EnsembleState, shared: Any, batches: Any) -> Any:
        return jax.vmap(update, (0, None, 0))(state, shared, batches)

    return partial(_call, train_step)


def make_train_steps(
    loss: Loss,
    optimizer: optax.GradientTransformation,
    *,
    penalty: Penalty | None = None,
    layout: Layout = ALL_AT_ONCE,
) -> Step:
    """Make `steps(state, batches, count=None) -> (state, losses)`: many steps in one call.

    Batches are `[member, step, row, ...]` and losses `[member, step]`. Only the first `count`
    steps run; it is data, so a short last call compiles nothing. One call maps its scratch
    memory once and launches once, which is much of a small step's cost.
    """
    update = partial(_update_member, loss, optimizer, penalty)

    @partial(jax.jit, donate_argnums=0)
    def train_steps(state: EnsembleState, shared: Any, batches: Any, count: jax.Array) -> Any:
        def run_member(start: Any, batches: Any) -> Any:
            def run_step(index: jax.Array, carried: Any) -> Any:
                member, losses = carried
                member, value = update(member, shared, jax.tree.map(lambda x: x[index], batches))
                return member, losses.at[index].set(value)

            return jax.lax.fori_loop(0, count, run_step, start)

        losses = jnp.zeros(jax.tree.leaves(batches)[0].shape[:2], jnp.float32)
        return layout.update_members(run_member, (state, losses), batches)

    def steps(state: EnsembleState, batches: Any, count: int | None = None) -> Any:
        length = jax.tree.leaves(batches)[0].shape[1]
        return _call(train_steps, state, batches, length if count is None else count)

    return steps


def _call(program: Step, state: EnsembleState, batches: Any, *more: Any) -> Any:
    for leaf in jax.tree.leaves(batches):
        if jnp.shape(leaf)[:1] != (state.members,):
            raise ValueError(
                f"Batches need the {state.members} members on axis 0, but one array has the "
                f"shape {jnp.shape(leaf)}."
            )
    # Frozen and best weights stay out of the donation, and out of the per-member copies.
    moved, losses = program(state.replace(shared=None, best=None), state.shared, batches, *more)
    return moved.replace(shared=state.shared, best=state.best), losses


def _update_member(
    loss: Loss,
    optimizer: optax.GradientTransformation,
    penalty: Penalty | None,
    member: EnsembleState,
    shared: Any,
    batch: Any,
) -> tuple[EnsembleState, jax.Array]:
    key = jax.random.fold_in(jax.random.wrap_key_data(member.key), member.step)

    def objective(params: Any) -> tuple[jax.Array, Any]:
        module = assemble(member.graph, params, member.buffers, shared)
        value = jnp.mean(loss(module, batch, key), dtype=jnp.float32)
        if penalty is not None:
            value += penalty(module)
        return value, take_apart(module)[-1]

    (value, buffers), gradients = jax.value_and_grad(objective, has_aux=True)(member.params)
    sound = jnp.isfinite(value) & jnp.isfinite(optax.tree.norm(gradients))
    member = member.replace(alive=member.alive & (sound | member.finished))

    def move(member: EnsembleState) -> EnsembleState:
        updates, opt_state = optimizer.update(gradients, member.opt_state, member.params)
        params = optax.apply_updates(member.params, updates)
        return member.replace(
            params=params, buffers=buffers, opt_state=opt_state, step=member.step + 1
        )

    # The whole update is skipped, because even a zero gradient would move Adam.
    member = jax.lax.cond(member.alive & ~member.finished, move, lambda same: same, member)
    return member, value.astype(jnp.float32)
