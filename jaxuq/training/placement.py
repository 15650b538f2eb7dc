"""Members that stay on their devices, for one call after another."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxuq.core.device import jit_for_device, this_device
from jaxuq.training.arrays import take_members, to_host
from jaxuq.training.layout import MEMBERS, Layout
from jaxuq.training.members import Members


class PlacedMembers:
    """All members at once, or on one CPU each alone, which is faster there.

    Of `members`, the first `count` are real, and any others only fill the last device.
    """

    def __init__(self, members: Members, count: int, layout: Layout) -> None:
        self.count, self.layout = count, layout
        own = members.params, members.buffers
        self._at_once = layout.mesh is not None or this_device().batches_members
        if self._at_once:
            groups, together = [layout.place(own, MEMBERS)], count + layout.padding(count)
        else:
            own = to_host(own)  # views, so that taking a member copies nothing
            groups, together = [layout.place(take_members(own, n)) for n in range(count)], 1
        tied, shared = layout.place((members.tied, members.shared))
        members = members.replace(tied=tied, shared=shared, count=together)
        # Flat lists, because taking modules apart at every call would outlast a short text.
        self._groups = [
            jax.tree.flatten(members.replace(params=params, buffers=buffers))
            for params, buffers in groups
        ]

    def start(self, function: Callable[..., Any], same: Any, each: Any = None) -> list[Any]:
        """Start `function(member, same, each)`, where `each` has members on axis 0."""
        if self._at_once:
            parts = [self.layout.place(each, MEMBERS)]
        else:
            parts = [take_members(each, member) for member in range(self.count)]
        structure = self._groups[0][1]
        return [
            _run(structure, function, self._at_once, leaves, same, part)
            for (leaves, _), part in zip(self._groups, parts, strict=True)
        ]

    def finish(self, started: list[Any]) -> Any:
        """The results of a `start`, as NumPy arrays with members on axis 0."""
        results = to_host(started)
        if self._at_once:
            return take_members(results[0], slice(self.count))
        return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


@partial(jit_for_device, static_argnums=(0, 1, 2))
def _run(
    structure: Any, function: Callable[..., Any], at_once: bool, leaves: Any, same: Any, each: Any
) -> Any:
    members = structure.unflatten(leaves)
    if at_once:
        return members.map(lambda member, own: function(member, same, own), each)
    return function(members.assembled(members.params, members.buffers), same, each)
