"""Trained members, and their arrays as files hold them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from flax import nnx
from numpy.typing import ArrayLike

from jaxuq.core.device import this_device
from jaxuq.text.backbone import Backbone
from jaxuq.text.encoders.encoder import variables_by_path
from jaxuq.text.member import MakeHead, Member, Vocabulary
from jaxuq.text.packing import Geometry
from jaxuq.text.placement import PlacedMembers, Weights
from jaxuq.text.planning import reading_layout
from jaxuq.training.arrays import named_leaves, take_members, to_host
from jaxuq.training.saving import fill_leaves
from jaxuq.training.state import assemble, take_apart
from jaxuq.training.variables import Shared


class History(NamedTuple):
    """How each member's training went.

    Attributes:
        alive: False where its loss or gradient stopped being finite.
        steps: The updates that it made.
        validation_loss: At its best epoch; infinite where it had no validation rows.
    """

    alive: np.ndarray
    steps: np.ndarray
    validation_loss: np.ndarray


@dataclass(frozen=True, eq=False)
class TextEnsemble:
    """What `fit` returns and `apply` takes.

    Attributes:
        backbone: With only its frozen weights.
        graph: The structure of a `Member`.
        geometry: The shape of its training batches, whose windows it goes on reading.
        devices: Where `apply` runs it; None for all of this process's.
    """

    backbone: Backbone
    graph: nnx.GraphDef
    weights: Weights
    history: History
    geometry: Geometry
    has_references: bool
    devices: Sequence[Any] | None = None

    @property
    def members(self) -> int:
        return len(self.history.alive)

    @property
    def nbytes(self) -> int:
        """The size of the weights that trained."""
        return sum(
            leaf.nbytes for leaf in jax.tree.leaves((self.weights.params, self.weights.tied))
        )

    @cached_property
    def placed(self) -> PlacedMembers:
        """The members on the devices, where they stay from their first use."""
        layout = reading_layout(self.members, self.devices)
        return PlacedMembers(self.graph, self.weights, self.members, layout)

    def on(self, devices: Sequence[Any]) -> "TextEnsemble":
        """The same ensemble, which `apply` runs on these devices only."""
        return replace(self, devices=tuple(devices))

    def member(self, index: int) -> Member:
        """One member, as an ordinary module in evaluation mode."""
        params, buffers = take_members(self.weights[:2], range(self.members)[index])
        module = assemble(self.graph, params, buffers, *self.weights[2:])
        module.eval()
        return module

    def take(self, members: ArrayLike) -> "TextEnsemble":
        """The ensemble of the members with these numbers."""
        params, buffers, history = take_members(
            (*self.weights[:2], self.history), np.array(members)
        )
        weights = self.weights._replace(params=params, buffers=buffers)
        return replace(self, weights=weights, history=history)

    def living(self) -> "TextEnsemble":
        """The ensemble without the members that diverged."""
        return self.take(np.flatnonzero(self.history.alive))

    def __getstate__(self) -> dict[str, Any]:
        local = ("placed", "devices")
        return {name: value for name, value in vars(self).items() if name not in local}

    def arrays(self) -> dict[str, np.ndarray]:
        """All that the backbone's own `arrays` lack."""
        return named_leaves(to_host(_to_store(self.weights, self.history)))

    @classmethod
    def restore(
        cls,
        backbone: Backbone,
        make_head: MakeHead,
        arrays: dict[str, np.ndarray],
        geometry: Geometry,
        has_references: bool,
        source: Any = "the model",
    ) -> Self:
        """From `arrays`, which it empties. `source` names where they came from."""
        members = len(arrays["history/alive"])
        changes = [array for name, array in arrays.items() if name.endswith("/word_changes/value")]
        graph, weights = _shapes(
            backbone, make_head, members, changes[0].shape[-2] if changes else 0
        )
        history = History(*(arrays[f"history/{name}"] for name in History._fields))
        if this_device().is_host:
            # Into memory that JAX owns, so that placing them later copies nothing.
            arrays = {name: np.asarray(jax.device_put(arrays.pop(name))) for name in list(arrays)}
        stored = fill_leaves(_to_store(weights, history), arrays, "make_head", source)
        shared = with_backbone(stored["shared"], backbone)
        weights = Weights(stored["params"], stored["buffers"], stored["tied"], shared)
        return cls(backbone, graph, weights, history, geometry, has_references)


def without_backbone(shared: nnx.State) -> nnx.State:
    """A member's `Shared` variables, without those that the backbone holds for every ensemble."""
    return nnx.filter_state(shared, lambda path, _: path[0] != "encoder")


def with_backbone(shared: nnx.State, backbone: Backbone) -> nnx.State:
    frozen = nnx.to_flat_state(nnx.state(backbone.upper, Shared))
    return nnx.merge_state(shared, nnx.from_flat_state({("encoder", *p): w for p, w in frozen}))


def _to_store(weights: Weights, history: History) -> dict[str, Any]:
    return weights._asdict() | {"shared": without_backbone(weights.shared), "history": history}


def _shapes(
    backbone: Backbone, make_head: MakeHead, members: int, words: int
) -> tuple[nnx.GraphDef, Weights]:
    """A member's structure and its weights' shapes, with nothing computed."""
    graphs = []

    def build() -> Weights:
        upper = nnx.clone(backbone.upper)
        for weight in variables_by_path(upper).values():
            weight.set_value(jax.numpy.zeros(weight.shape, weight.dtype))
        rows = jax.numpy.zeros(backbone.config.vocabulary, np.int32)
        vocabulary = Vocabulary(rows, words) if words else None
        member = Member(upper, backbone.design, make_head, nnx.Rngs(0), vocabulary)
        graph, tied, params, shared, buffers = take_apart(member)
        graphs.append(graph)
        return Weights(params, buffers, tied or None, shared)

    def stacked(leaf: Any) -> Any:
        return jax.ShapeDtypeStruct((members, *leaf.shape), leaf.dtype)

    one = jax.eval_shape(build)
    params, buffers = jax.tree.map(stacked, one[:2])
    return graphs[0], one._replace(params=params, buffers=buffers)
