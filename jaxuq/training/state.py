"""An ensemble as one tree of stacked arrays."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from jaxuq.nn.shared import Shared


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class EnsembleState:
    """Everything that training needs. All but `graph` and `shared` have members on axis 0.

    Attributes:
        graph: The module's structure.
        shared: Its frozen weights, kept once.
        params: Its `nnx.Param`s.
        buffers: Its other variables, such as batch statistics and stored random streams.
        opt_state: The optimizer's state.
        key: The raw random key from which each step's key is derived.
        step: The updates made so far.
        alive: False once a member's loss or gradient was not finite. It keeps its last weights.
        finished: True once a member has stopped early.
        best_loss: The least validation loss so far.
        stale_epochs: The epochs since then.
        best: `(params, buffers)` at that loss; None where nothing validates.
    """

    graph: nnx.GraphDef = dataclasses.field(metadata={"static": True})
    shared: Any
    params: Any
    buffers: Any
    opt_state: Any
    key: jax.Array
    step: jax.Array
    alive: jax.Array
    finished: jax.Array
    best_loss: jax.Array
    stale_epochs: jax.Array
    best: Any = None

    @property
    def members(self) -> int:
        return self.alive.shape[0]

    def replace(self, **changes: Any) -> "EnsembleState":
        return dataclasses.replace(self, **changes)

    def member(self, index: int) -> Any:
        """One member, as an ordinary module."""
        params, buffers = jax.tree.map(lambda leaf: leaf[index], (self.params, self.buffers))
        return assemble(self.graph, params, buffers, self.shared)


def take_apart(module: nnx.Module) -> Any:
    """The graph, the parameters, the shared weights and the buffers."""
    return nnx.split(module, nnx.Param, Shared, ...)


def assemble(graph: nnx.GraphDef, *states: Any) -> Any:
    """A module with variables of its own, so that it may change them under a transform."""
    return nnx.merge(graph, *states, copy=True)


def init_ensemble(
    make_module: Callable[[nnx.Rngs], nnx.Module],
    optimizer: optax.GradientTransformation,
    key: jax.Array,
    members: int = 5,
) -> EnsembleState:
    """Build `members` modules, each from its own key, and stack them with their optimizers.

    Member r depends on `key` and r alone, so a larger ensemble extends a smaller one.

    >>> state = init_ensemble(
    ...     lambda rngs: nnx.Linear(3, 1, rngs=rngs), optax.sgd(0.1), jax.random.key(0), members=4
    ... )
    >>> apply_ensemble(state, jnp.ones((10, 3))).shape
    (4, 10, 1)
    """
    if members < 1:
        raise ValueError(f"An ensemble needs at least one member, not {members}.")

    def build(index: Any) -> tuple[EnsembleState, Any]:
        module_key, step_key = jax.random.split(jax.random.fold_in(key, index))
        module = make_module(nnx.Rngs(module_key))
        graph, params, shared, buffers = take_apart(module)
        return start_member(graph, params, buffers, optimizer, step_key), shared

    state, shared = jax.vmap(build, out_axes=(0, None))(np.arange(members))
    # Donation needs every leaf in a buffer of its own, and tied weights may share one.
    return jax.tree.map(jnp.copy, state).replace(shared=shared)


def start_member(
    graph: nnx.GraphDef,
    params: Any,
    buffers: Any,
    optimizer: optax.GradientTransformation,
    key: jax.Array,
) -> EnsembleState:
    """One member's state before its first step, to be stacked by `vmap`."""
    return EnsembleState(
        graph=graph,
        shared=None,
        params=params,
        buffers=buffers,
        opt_state=optimizer.init(params),
        key=jax.random.key_data(key),
        step=jnp.int32(0),
        alive=jnp.bool_(True),
        finished=jnp.bool_(False),
        best_loss=jnp.float32(jnp.inf),
        stale_epochs=jnp.int32(0),
    )


def apply_ensemble(state: EnsembleState, inputs: Any) -> Any:
    """Call every member on the same inputs, in evaluation mode. Members are on axis 0."""
    return _apply(state.graph, state.params, state.buffers, state.shared, inputs, state.members)


@partial(jax.jit, static_argnums=(0, 5))
def _apply(
    graph: nnx.GraphDef, params: Any, buffers: Any, shared: Any, inputs: Any, members: int
) -> Any:
    def call(params: Any, buffers: Any) -> Any:
        module = assemble(graph, params, buffers, shared)
        module.eval()
        return module(inputs)

    return jax.vmap(call, axis_size=members)(params, buffers)
