"""One member's update, as an ordinary function of that member alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxuq.core.device import this_device
from jaxuq.training.members import MEMBER_AXIS, assemble, take_apart
from jaxuq.training.state import EnsembleState
from jaxuq.training.tracing import Trace, optimizer_step, trace

Loss = Callable[[Any, Any, jax.Array], Any]
Penalty = Callable[[Any], jax.Array]


@dataclass(frozen=True)
class UpdateRule:
    """What a member minimises, and how. `make_train_step` describes the first fields.

    Attributes:
        coupled: Whether it uses the axis of members. With None its trace is asked.
    """

    loss: Loss
    optimizer: optax.GradientTransformation
    penalty: Penalty | None = None
    has_aux: bool = False
    coupled: bool | None = None

    def update(
        self, member: EnsembleState, tied: Any, shared: Any, batch: Any, wanted: Any = True
    ) -> tuple[EnsembleState, Any, Any]:
        """The member, `tied` (weights and optimizer state) and `(loss, aux)` after one step."""
        tied_weights, tied_opt_state = tied
        key = jax.random.fold_in(jax.random.wrap_key_data(member.key), member.step)

        def objective(params: Any, tied_weights: Any) -> tuple[jax.Array, Any]:
            variables = (params, member.buffers, tied_weights, shared)
            module = assemble(member.graph, *variables)
            values, aux = self.row_losses(module, batch, key)
            _check_not_broadcast(
                values, batch, lambda b: self.row_losses(assemble(member.graph, *variables), b, key)
            )
            value = jnp.mean(values, dtype=jnp.float32)
            if self.penalty is not None:
                value += self.penalty(module)
            return value, (take_apart(module)[-1], aux)

        differentiate = jax.value_and_grad(objective, argnums=(0, 1), has_aux=True)
        (value, (buffers, aux)), (gradients, tied_gradients) = differentiate(
            member.params, tied_weights
        )
        norm = optax.tree.norm(gradients) + optax.tree.norm(tied_gradients)
        wanted &= ~member.finished
        member = member.replace(alive=member.alive & (jnp.isfinite(value + norm) | ~wanted))
        moves = member.alive & wanted

        def move(member: EnsembleState) -> EnsembleState:
            params, opt_state = self._descend(
                member.params,
                member.opt_state,
                gradients,
                value,
                lambda params: objective(params, tied_weights)[0],
            )
            return member.replace(
                params=params, buffers=buffers, opt_state=opt_state, step=member.step + 1
            )

        def move_tied(tied: Any) -> Any:
            mean = partial(_mean_over_members, moves)
            return self._descend(
                tied_weights,
                tied_opt_state,
                jax.tree.map(mean, tied_gradients),
                mean(value),
                lambda weights: mean(objective(member.params, weights)[0]),
            )

        if tied_weights is not None:
            tied = _only_if(jax.lax.psum(moves.astype(int), MEMBER_AXIS) > 0, move_tied, tied)
        # The whole update is skipped, because even a zero gradient would move Adam.
        return _only_if(moves, move, member), tied, (value.astype(jnp.float32), aux)

    def trace(self, state: EnsembleState, batches: Any) -> Trace:
        """Of the loss, the penalty and the optimizer, for `[member, step, row, ...]`."""

        def parts(state: Any, batches: Any) -> Any:
            params, buffers = jax.tree.map(lambda leaf: leaf[0], (state.params, state.buffers))
            module = assemble(state.graph, params, buffers, state.tied, state.shared)
            batch = jax.tree.map(lambda leaf: leaf[0, 0], batches)
            values = self.row_losses(module, batch, jax.random.key(0))
            penalty = self.penalty and self.penalty(module)
            return values, penalty, optimizer_step(self.optimizer, params)

        return trace(parts, state.weights, batches)

    def row_losses(self, module: Any, batch: Any, key: jax.Array) -> tuple[jax.Array, Any]:
        result = self.loss(module, batch, key)
        if isinstance(result, tuple) != self.has_aux:
            wanted = "a pair (values, aux)" if self.has_aux else "an array, or set has_aux=True"
            raise ValueError(f"loss must return {wanted}.")
        return result if self.has_aux else (result, None)

    def _descend(
        self, params: Any, opt_state: Any, gradients: Any, value: jax.Array, value_fn: Any
    ) -> tuple[Any, Any]:
        # Line searches and Polyak's step read the loss itself. Other optimizers ignore it.
        updates, opt_state = optax.with_extra_args_support(self.optimizer).update(
            gradients, opt_state, params, value=value, grad=gradients, value_fn=value_fn
        )
        return optax.apply_updates(params, updates), opt_state


def _only_if(condition: jax.Array, change: Callable[[Any], Any], tree: Any) -> Any:
    if this_device().is_host:
        return jax.lax.cond(condition, change, lambda same: same, tree)
    # An accelerator would have to ask the host which branch to take.
    return jax.tree.map(partial(jnp.where, condition), change(tree), tree)


def _mean_over_members(counts: jax.Array, value: jax.Array) -> jax.Array:
    """The mean over the members that count, so that one member's NaN reaches no other."""
    total = jax.lax.psum(jnp.where(counts, value, 0), MEMBER_AXIS)
    return total / jnp.maximum(jax.lax.psum(counts.astype(value.dtype), MEMBER_AXIS), 1)


def _check_not_broadcast(values: Any, batch: Any, row_losses: Callable[[Any], Any]) -> None:
    """Refuse `[row, row]`. One row fewer tells it from as many outputs as rows."""
    shape = jnp.shape(values)
    if len(shape) < 2 or shape[0] < 2 or shape[0] not in shape[1:]:
        return

    def shorten(leaf: Any) -> Any:
        return leaf[1:] if jnp.shape(leaf)[:1] == shape[:1] else leaf

    fewer, _ = jax.eval_shape(lambda: row_losses(jax.tree.map(shorten, batch)))
    # A loss that takes its rows from elsewhere than the batch cannot show that they are outputs.
    if fewer.shape != (shape[0] - 1, *shape[1:]):
        raise ValueError(
            f"loss must return one value a row, but has the shape {shape}: every row against every "
            "other. Arrays of the shapes (n, 1) and (n,) give that; drop the axis with [:, 0]."
        )
