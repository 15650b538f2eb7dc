"""What a member reads in one step."""

from dataclasses import dataclass
from typing import Any

import jax


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    """Packed rows. Each window of an answer fills one slot of a row, and is one segment there.

    Attributes:
        segments: `[row, token]`: each token's slot plus 1, and 0 on padding.
        positions: `[row, token]`: its place in its window.
        shares: `[row, slot]`: the window's share of its answer's tokens, and 0 in an empty slot.
        ids: `[row, token]`: token ids, where members run the embeddings themselves.
        types: `[row, token]`: 1 in a reference, beside `ids`.
        hidden: `[row, token, width]`: the frozen layers' output, in place of those two.
        owners: `[row, slot]`: the number, within this batch, of the window's answer.
        real: `[answer]`, with as many places as the batch has slots. The real answers come first,
            and then repeat, so that a head and a loss never meet an empty place.
        lengths: `[answer]`: how many windows each answer would fill.
        targets: A tree of `[answer, ...]`.
    """

    segments: Any
    positions: Any
    shares: Any
    ids: Any = None
    types: Any = None
    hidden: Any = None
    owners: Any = None
    real: Any = None
    lengths: Any = None
    targets: Any = None
