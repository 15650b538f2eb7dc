"""Where members and rows lie on the devices. A layout never changes what is computed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as Axes

from jaxuq.training.state import EnsembleState


@dataclass(frozen=True)
class Layout:
    """How an ensemble runs.

    Attributes:
        chunk: How many of a device's members run at once under `vmap`; None for all.
        mesh: A members × data mesh, or None for the default device.
    """

    chunk: int | None = None
    mesh: Mesh | None = None

    @property
    def member_shards(self) -> int:
        return self.mesh.shape["member"] if self.mesh else 1

    @property
    def data_shards(self) -> int:
        return self.mesh.shape["data"] if self.mesh else 1

    def place(self, tree: Any, *axes: str | None) -> Any:
        """Put host arrays on the devices, with their leading dimensions split over `axes`."""
        if self.mesh is None:
            return jax.device_put(tree)
        sharding = NamedSharding(self.mesh, Axes(*axes))

        def place_leaf(leaf: Any) -> jax.Array:
            if isinstance(leaf, jax.Array):
                return jax.device_put(leaf, sharding)
            return jax.make_array_from_callback(leaf.shape, sharding, lambda index: leaf[index])

        return jax.tree.map(place_leaf, tree)

    def place_state(self, state: EnsembleState) -> EnsembleState:
        placed = self.place(state.replace(shared=None), "member")
        return placed.replace(shared=self.place(state.shared))

    def pin_members(self, tree: Any) -> Any:
        """Inside `jit`: keep results split by member only, as the next call expects them."""
        if self.mesh is None:
            return tree
        return jax.lax.with_sharding_constraint(tree, NamedSharding(self.mesh, Axes("member")))

    def update_members(self, update: Callable[[Any, Any], Any], tree: Any, inputs: Any) -> Any:
        """`vmap(update)(tree, inputs)`, a chunk at a time, writing into `tree` in place."""
        members = len(jax.tree.leaves(tree)[0])
        shards = self.member_shards
        chunk = self.chunk or members // shards
        if members > 1 and chunk * shards == members:
            return self.pin_members(jax.vmap(update)(tree, inputs))

        # A lone member runs without vmap: batched matrix products are slower on a CPU.
        alone = chunk * shards == 1
        # Slicing within each device's members moves no data between devices. On one device the
        # extra axis is left out, because reshaping would copy the whole state at every call.
        outer = (shards,) if shards > 1 else ()
        axis = len(outer)

        def take(index: jax.Array, leaf: jax.Array) -> jax.Array:
            part = jax.lax.dynamic_slice_in_dim(leaf, index * chunk, chunk, axis)
            return part[0] if alone else part.reshape(chunk * shards, *leaf.shape[axis + 1 :])

        def put(index: jax.Array, leaf: jax.Array, part: jax.Array) -> jax.Array:
            part = part.reshape(*outer, chunk, *leaf.shape[axis + 1 :])
            return jax.lax.dynamic_update_slice_in_dim(leaf, part, index * chunk, axis)

        def update_chunk(index: jax.Array, whole: Any) -> Any:
            parts = jax.tree.map(partial(take, index), (whole, inputs))
            return jax.tree.map(
                partial(put, index), whole, (update if alone else jax.vmap(update))(*parts)
            )

        local = members // shards
        tree, inputs = jax.tree.map(
            lambda x: x.reshape(*outer, local, *x.shape[1:]), (tree, inputs)
        )
        tree = jax.lax.fori_loop(0, local // chunk, update_chunk, tree)
        return self.pin_members(
            jax.tree.map(lambda x: x.reshape(members, *x.shape[axis + 1 :]), tree)
        )


ALL_AT_ONCE = Layout()


def make_mesh(members: int, devices: list[Any] | None = None) -> Mesh | None:
    """gcd(members, devices) devices for members and the rest for rows, which idles none."""
    devices = devices or jax.devices()
    if len(devices) == 1:
        return None
    grid = np.array(devices).reshape(math.gcd(members, len(devices)), -1)
    return Mesh(grid, ("member", "data"), axis_types=(AxisType.Auto,) * 2)


def to_host(tree: Any) -> Any:
    """Whole NumPy arrays, on every process."""

    def fetch(leaf: Any) -> np.ndarray:
        if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
            return multihost_utils.process_allgather(leaf, tiled=True)
        return np.asarray(leaf)

    return jax.tree.map(fetch, tree)
