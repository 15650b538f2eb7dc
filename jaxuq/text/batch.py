"""What a member reads in one call."""

import dataclasses
from typing import Any

import jax
import jax.export


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Batch:
    """Packed rows. Each window of a text fills one slot of a row, and is one segment there.

    Attributes:
        segments: `[row, token]`: each token's slot plus 1, and 0 on padding.
        positions: `[row, token]`: its place in its window.
        shares: `[row, slot]`: the window's share of its text's tokens, and 0 in an empty slot.
        ids: `[row, token]`: token ids.
        types: `[row, token]`: 1 in a reference, beside `ids`.
        embeddings: `[row, token, width]`: if given, read in place of the ids' word embeddings.
        hidden: `[row, token, width]`: the frozen layers' output, in place of those three.
        owners: `[row, slot]`: the number, within this batch, of the window's text.
        real: `[text]`. A training batch may have more places than texts. The real texts come
            first, and then repeat, so that a head and a loss never meet an empty place.
        lengths: `[text]`: how many windows each text would fill.
        targets: A tree of `[text, ...]`.
    """

    segments: Any
    positions: Any
    shares: Any
    ids: Any = None
    types: Any = None
    embeddings: Any = None
    hidden: Any = None
    owners: Any = None
    real: Any = None
    lengths: Any = None
    targets: Any = None

    def replace(self, **changes: Any) -> "Batch":
        return dataclasses.replace(self, **changes)


jax.export.register_pytree_node_serialization(
    Batch,
    serialized_name="jaxuq.text.Batch",
    serialize_auxdata=lambda _: b"",
    deserialize_auxdata=lambda _: (),
)
