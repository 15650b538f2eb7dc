"""Members' weights on the devices, and running a function of a member on each."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from jaxuq.core.device import jit_for_device, this_device
from jaxuq.training.arrays import take_members, to_host
from jaxuq.training.layout import MEMBERS, Layout
from jaxuq.training.state import MEMBER_AXIS, assemble


class Weights(NamedTuple):
    """The variables of a `Member`. The first two have members on axis 0."""

    params: Any
    buffers: Any
    tied: Any
    shared: Any


class PlacedMembers:
    """All members at once, or on one CPU each alone, which is faster there."""

    def __init__(self, graph: nnx.GraphDef, weights: Weights, members: int, layout: Layout) -> None:
        self.members, self.layout = members, layout
        own, own_structure = jax.tree.flatten(weights[:2])
        common, common_structure = jax.tree.flatten(weights[2:])
        # Flat lists, because taking modules apart at every call would outlast a short answer.
        self._structure = (graph, own_structure, common_structure)
        self._common = layout.place(common)
        self._at_once = layout.mesh is not None or this_device().batches_members
        if self._at_once:
            self._groups = [layout.place(own, MEMBERS)]
        else:
            own = to_host(own)  # views, so that taking a member copies nothing
            self._groups = [layout.place(take_members(own, member)) for member in range(members)]

    def start(self, function: Callable[..., Any], same: Any, each: Any = None) -> list[Any]:
        """Start `function(member, same, each)`, where `each` has members on axis 0."""
        run = partial(_run, self._structure, function, self._at_once)
        if self._at_once:
            return [run(self._groups[0], self._common, same, self.layout.place(each, MEMBERS))]
        return [
            run(own, self._common, same, take_members(each, member))
            for member, own in enumerate(self._groups)
        ]

    def finish(self, started: list[Any]) -> Any:
        """The results of a `start`, as NumPy arrays with members on axis 0."""
        results = to_host(started)
        if self._at_once:
            return take_members(results[0], slice(self.members))
        return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


@partial(jit_for_device, static_argnums=(0, 1, 2))
def _run(
    structure: Any,
    function: Callable[..., Any],
    at_once: bool,
    own: list[jax.Array],
    common: list[jax.Array],
    same: Any,
    each: Any,
) -> Any:
    graph, own_structure, common_structure = structure

    def call(own: list[jax.Array], each: Any) -> Any:
        member = assemble(graph, *own_structure.unflatten(own), *common_structure.unflatten(common))
        member.eval()
        return function(member, same, each)

    return jax.vmap(call, axis_name=MEMBER_AXIS)(own, each) if at_once else call(own, each)
