"""Running trained members: texts, packed batches, a vector an answer, the head's outputs."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxuq.core.checks import check_choice, check_number
from jaxuq.core.errors import InputError
from jaxuq.text.batch import Batch
from jaxuq.text.compute import FLOAT32, Compute
from jaxuq.text.encoding import EncodedAnswers, encode
from jaxuq.text.ensemble import TextEnsemble
from jaxuq.text.member import Member
from jaxuq.text.packing import Geometry, in_order
from jaxuq.text.placement import PlacedMembers
from jaxuq.text.planning import PRECISIONS, reading_geometry
from jaxuq.training.layout import ROWS

_ANSWERS_AT_ONCE, _ANSWERS_A_HEAD_CALL = 4096, 128


def apply(
    ensemble: TextEnsemble,
    texts: Sequence[str] | EncodedAnswers,
    references: Sequence[str] | None = None,
    *,
    rows: np.ndarray | None = None,
    dropout_seed: int | None = None,
    precision: str = "float32",
) -> Any:
    """Every member's outputs: the head's tree, of NumPy arrays `[member, answer, ...]`.

    Args:
        references: Needed if, and only if, the ensemble was trained with them.
        rows: The numbers of the answers to read; by default all.
        dropout_seed: Leaves the encoder's dropout on, with masks from this seed.
        precision: In float32 an answer's result does not depend on the others. bfloat16 is
            faster where the device has it, and rounds.
    """
    compute = Compute(bfloat16=check_choice("precision", precision, PRECISIONS) == "bfloat16")
    if dropout_seed is not None:
        dropout_seed = check_number("dropout_seed", dropout_seed, 0, 2**32 - 1)
    given = texts.has_references if isinstance(texts, EncodedAnswers) else references is not None
    if given != ensemble.has_references:
        trained = "with" if ensemble.has_references else "without"
        raise InputError(f"The model was trained {trained} references, and must be used so.")
    if not ensemble.history.alive.all():
        warnings.warn(
            f"Member(s) {np.flatnonzero(~ensemble.history.alive).tolist()} diverged in training. "
            "Apply ensemble.living() to leave them out.",
            stacklevel=2,
        )

    if not isinstance(texts, EncodedAnswers):
        backbone, geometry, devices = ensemble.backbone, ensemble.geometry, ensemble.devices
        texts = encode(
            backbone, texts, references, geometry=geometry, precision=precision, devices=devices
        )
    elif texts.geometry.length != ensemble.geometry.length:
        raise InputError("texts were encoded with another window. Give encode ensemble.geometry.")
    rows = np.arange(len(texts)) if rows is None else np.arange(len(texts))[rows]
    width = ensemble.backbone.config.width
    return read_answers(ensemble.placed, texts, rows, width, compute, dropout_seed)


def read_answers(
    members: PlacedMembers,
    answers: EncodedAnswers,
    rows: np.ndarray,
    width: int,
    compute: Compute = FLOAT32,
    dropout_seed: int | None = None,
) -> Any:
    """The head's outputs for the answers with the numbers `rows`."""
    lengths = answers.windows.answer_lengths
    # Dropout's masks follow the batch's shape, so a sample's shape must not follow the texts.
    tokens = int(lengths[rows].sum()) if dropout_seed is None else None
    geometry = reading_geometry(answers.geometry, tokens, members.layout, members.members)
    parts = []
    for block in np.split(rows, range(_ANSWERS_AT_ONCE, len(rows), _ANSWERS_AT_ONCE)):
        vectors = _answer_vectors(members, answers, block, geometry, width, compute, dropout_seed)
        parts.append(run_heads(members, vectors, lengths[block] / answers.geometry.length))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *parts)


def _answer_vectors(
    members: PlacedMembers,
    answers: EncodedAnswers,
    rows: np.ndarray,
    geometry: Geometry,
    width: int,
    compute: Compute,
    dropout_seed: int | None,
) -> np.ndarray:
    """`[member, answer, width]`: the mean of each answer's windows, by their lengths."""
    windows, layout = answers.windows, members.layout
    distinct, places_of_rows = np.unique(rows, return_inverse=True)
    vectors = np.zeros((len(distinct), members.members, width), np.float32)

    def collect(slots: np.ndarray, started: Any) -> None:
        weighted = members.finish(started)[:, slots >= 0]
        owners = distinct.searchsorted(windows.owners[slots[slots >= 0]])
        np.add.at(vectors, owners, weighted.swapaxes(0, 1))

    running = None
    for number, places in enumerate(in_order(windows, distinct, geometry, layout.row_shards)):
        seed = None if dropout_seed is None else np.array([dropout_seed, number], np.uint32)
        batch = layout.place(answers.batch(places), ROWS)
        started = members.start(_ReadWindows(compute), (batch, seed))
        if running:  # one batch behind, so that the device never waits for the host
            collect(*running)
        running = places.windows, started
    if running:
        collect(*running)
    return vectors[places_of_rows].swapaxes(0, 1)


def run_heads(members: PlacedMembers, vectors: np.ndarray, lengths: np.ndarray) -> Any:
    """In blocks of one size, which compile once."""
    count, size = len(lengths), _ANSWERS_A_HEAD_CALL
    padding = -count % size if count else size
    vectors = np.pad(vectors, [(0, 0), (0, padding), (0, 0)])
    lengths = np.pad(lengths.astype(np.float32), (0, padding))
    started = [
        members.start(_run_head, lengths[first : first + size], vectors[:, first : first + size])
        for first in range(0, len(lengths), size)
    ]
    blocks = map(members.finish, started)
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1)[:, :count], *blocks)


@dataclass(frozen=True)
class _ReadWindows:
    compute: Compute

    def __call__(self, member: Member, inputs: tuple[Batch, Any], _: None) -> jax.Array:
        batch, seed = inputs
        key = None if seed is None else jax.random.wrap_key_data(seed, impl="threefry2x32")
        return member.read_windows(batch, key, self.compute) * batch.shares[..., None]


def _run_head(member: Member, lengths: jax.Array, vectors: jax.Array) -> Any:
    return member.run_head(vectors, lengths)
