"""The one way to run members: a function of one member, mapped over their stacked weights."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxuq.training.arrays import take_members

# The name of the axis of members, for `jax.lax.pmean` and its like in a loss or an optimizer.
MEMBER_AXIS = "member"


class Shared(nnx.Variable):
    """A frozen weight that all members read. It stays outside the optimizer."""


class Tied(nnx.Param):
    """A weight that all members train together, on the mean of their gradients."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Members:
    """The variables of an ensemble, without anything of its training.

    Attributes:
        graph: The module's structure.
        params: Its `nnx.Param`s, with members on axis 0.
        buffers: Its other variables, such as batch statistics, with members on axis 0.
        tied: Its `Tied` weights, kept once; None where it has none.
        shared: Its `Shared` weights, kept once.
    """

    graph: nnx.GraphDef = dataclasses.field(metadata={"static": True})
    count: int = dataclasses.field(metadata={"static": True})
    params: Any
    buffers: Any
    tied: Any
    shared: Any

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def map(self, function: Callable[..., Any], *each: Any) -> Any:
        """`function(module, *each)` under `vmap`, for arguments and results with members on axis 0.

        The module is in evaluation mode.
        """

        def call(params: Any, buffers: Any, *each: Any) -> Any:
            return function(self.assembled(params, buffers), *each)

        call_all = jax.vmap(call, axis_name=MEMBER_AXIS, axis_size=self.count)
        return call_all(self.params, self.buffers, *each)

    def module(self, index: int) -> Any:
        """One member, as an ordinary module in evaluation mode."""
        own = take_members((self.params, self.buffers), index)
        return self.assembled(*jax.tree.map(jnp.asarray, own))

    def assembled(self, params: Any, buffers: Any) -> Any:
        module = assemble(self.graph, params, buffers, self.tied, self.shared)
        module.eval()
        return module


def member_number(index: Any, members: int) -> Any:
    """Counted from 0. JAX would clamp an index that is out of range, without a word."""
    if not isinstance(index, jax.core.Tracer) and not -members <= index < members:
        raise IndexError(f"There is no member {index}: they are 0 to {members - 1}.")
    return index % members


def member_numbers(numbers: Any, members: int) -> np.ndarray:
    numbers = np.asarray(numbers)
    if numbers.ndim != 1 or not np.isin(numbers, np.arange(members)).all():
        raise IndexError(f"members must be a list of numbers from 0 to {members - 1}.")
    return np.flatnonzero(numbers) if numbers.dtype == bool else numbers


def take_apart(module: nnx.Module) -> Any:
    """The graph, the tied weights, the other parameters, the shared weights and the buffers."""
    return nnx.split(module, Tied, nnx.Param, Shared, ...)


def assemble(graph: nnx.GraphDef, *states: Any) -> Any:
    """A module with variables of its own, so that it may change them under a transform."""
    return nnx.merge(graph, *(state for state in states if state is not None), copy=True)


def turn_dropout_on(module: Any, key: jax.Array) -> None:
    """Its stored random streams then follow from `key`."""
    module.set_attributes(deterministic=False, raise_if_not_found=False)
    streams = [node for _, node in nnx.iter_graph(module) if isinstance(node, nnx.RngStream)]
    for number, stream in enumerate(streams):
        stream.key[...] = jax.random.fold_in(typed_key(key), number)


def key_keywords(module: Any, key: jax.Array | None) -> dict[str, Any]:
    """What hands `key` to a module whose `__call__` names a `key` or `rngs` argument."""
    named = inspect.signature(module.__call__).parameters
    if key is None or not named.keys() & {"key", "rngs"}:
        return {}
    return {"key": key} if "key" in named else {"rngs": nnx.Rngs(typed_key(key))}


def typed_key(key: jax.Array) -> jax.Array:
    return jax.random.wrap_key_data(key) if key.dtype == jnp.uint32 else key
