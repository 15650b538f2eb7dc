"""An ensemble as a pure function: `pack` on the host, then `forward` under any transform."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq.core.checks import check_number
from jaxuq.core.errors import InputError
from jaxuq.text.encoding import tokens_only
from jaxuq.text.ensemble import TextEnsemble
from jaxuq.text.member import Member
from jaxuq.text.packing import Batch, fill_rows, lay_out
from jaxuq.training.batches import bucket
from jaxuq.training.members import MEMBER_AXIS, turn_dropout_on, typed_key


def pack(
    ensemble: TextEnsemble,
    texts: Sequence[str],
    references: Sequence[str] | None = None,
    *,
    rows: int | None = None,
) -> Batch:
    """The texts as one batch of NumPy arrays, for `forward` or for `ensemble.member(i)`.

    Args:
        rows: Fixes the batch's rows. Batches of equally many texts then have one shape, so they
            compile once, and can be stacked. By default the rows are rounded up to a few sizes.
    """
    ensemble.check_references(references is not None)
    answers = tokens_only(ensemble.backbone, texts, references, shape=ensemble.shape)
    windows = answers.windows
    if not len(windows):
        raise InputError("texts is empty.")
    items = map(windows.of_answer, range(len(windows)))
    roomy = replace(ensemble.shape, rows=len(windows.lengths))
    packed = next(fill_rows(items, windows.lengths.tolist(), roomy))
    if rows is None:
        rows = len(packed) + -len(packed) % max(bucket(len(packed), least=1) // 4, 1)
    shape = replace(roomy, rows=check_number("rows", rows, len(packed), 10**9))
    places = lay_out(packed, windows, shape)
    return answers.batch(places).replace(
        owners=np.where(places.windows < 0, 0, windows.owners[places.windows]).astype(np.int32),
        real=np.ones(len(windows), bool),
        lengths=answers.lengths_in_windows,
    )


@jax.jit
def forward(ensemble: TextEnsemble, batch: Batch, key: jax.Array | None = None) -> Any:
    """Every member's outputs, `[member, text, ...]`, through all the layers.

    It is pure, so it works under `jit`, `grad`, `vmap` and `jax.export`. With a `key`, dropout is
    on, in the head too, and each member has masks of its own.
    """

    def call(member: Member) -> Any:
        own_key = None
        if key is not None:
            own_key = jax.random.fold_in(typed_key(key), jax.lax.axis_index(MEMBER_AXIS))
            turn_dropout_on(member, own_key)
        member.lower = ensemble.backbone.lower  # the same for all members, so it runs once
        return member(batch, own_key)

    return ensemble.weights.map(call)


def input_embeddings(ensemble: TextEnsemble, batch: Batch) -> jax.Array:
    """`[row, token, width]`: the pretrained vector of each of the batch's `ids`.

    `forward` reads them from `batch.replace(embeddings=...)`, and so has a gradient for them. A
    member that trained its embeddings adds its own changes.
    """
    backbone = ensemble.backbone
    return (backbone.lower or backbone.upper).word_vectors(jnp.asarray(batch.ids))
