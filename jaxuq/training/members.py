"""Trained scoring members, and running them over answers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxuq.data.packing import lay_out
from jaxuq.nn.config import Compute
from jaxuq.nn.scoring import Architecture, ScoringNetwork
from jaxuq.training.layout import Layout, to_host
from jaxuq.training.reader import Encoded, Reader


@dataclass(frozen=True, eq=False)
class Members:
    """One ensemble's own weights.

    Attributes:
        load: Gives them, stacked. They may lie on disk until then.
        words: The token of each row of the trained embedding table.
    """

    load: Callable[[], dict[str, np.ndarray]]
    words: np.ndarray

    def first(self, count: int) -> "Members":
        return Members(lambda: {name: w[:count] for name, w in self.load().items()}, self.words)


class Readings(NamedTuple):
    """What the members make of some answers, pooled over each answer's windows."""

    outputs: np.ndarray  # [member, answer, target, 2 + classes]
    vectors: np.ndarray  # [answer, width], from the first member


def word_rows(architecture: Architecture, words: np.ndarray) -> np.ndarray | None:
    """Each token's row in the trained table. Unseen words point past it, and so stay pretrained."""
    if not architecture.word_rows:
        return None
    rows = np.full(architecture.encoder.vocabulary, architecture.word_rows, np.int32)
    rows[words] = np.arange(len(words))
    return rows


def read_answers(
    reader: Reader,
    weights: dict[str, Any],
    words: np.ndarray,
    encoded: Encoded,
    answers: np.ndarray,
    *,
    layout: Layout | None = None,
    sample: int | None = None,
) -> Readings:
    """Run stacked `weights` over distinct `answers`. With a `sample` number, dropout stays on."""
    architecture, geometry = reader.architecture, reader.reading_geometry
    layout = layout or Layout(chunk=1)
    frozen, rows = layout.place(reader.read_by_members), word_rows(architecture, words)
    members = len(weights["head.bias"])
    outputs = np.zeros((members, len(answers), architecture.targets, 2 + architecture.classes))
    vectors = np.zeros((len(answers), architecture.encoder.width))
    place = np.zeros(len(encoded.windows), int)
    place[answers] = np.arange(len(answers))
    lengths = encoded.windows.lengths

    def collect(slots: np.ndarray, results: Any) -> None:
        slot_vectors, slot_outputs = to_host(results)
        real = slots >= 0
        owners = encoded.owners[slots[real]]
        shares = lengths[slots[real]] / encoded.answer_lengths[owners]
        np.add.at(vectors, place[owners], slot_vectors[0, real] * shares[:, None])
        weighted = slot_outputs[:, real] * shares[:, None, None]
        np.add.at(outputs.swapaxes(0, 1), place[owners], weighted.swapaxes(0, 1))

    running = None
    for number, packed in enumerate(encoded.in_order(answers, geometry)):
        laid = lay_out(packed, encoded.windows, geometry)
        batch = layout.place(encoded.inputs(laid, rows))
        seed = None if sample is None else np.array([sample, number], np.uint32)
        results = _read(architecture, reader.compute, layout, weights, frozen, batch, seed)
        if running:  # one batch behind, so that the device never waits for the host
            collect(*running)
        running = laid["windows"], results
    if running:
        collect(*running)
    return Readings(outputs, vectors)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _read(
    architecture: Architecture,
    compute: Compute,
    layout: Layout,
    weights: Any,
    frozen: Any,
    batch: Any,
    seed: jax.Array | None,
) -> Any:
    key = None if seed is None else jax.random.wrap_key_data(seed, impl="threefry2x32")

    def read_member(blank: Any, own: Any) -> Any:
        return ScoringNetwork(architecture, compute, own, frozen)(batch, key)

    slots = (len(weights["head.bias"]), *batch["extent"].shape)
    vectors = jnp.zeros((*slots, architecture.encoder.width))
    outputs = jnp.zeros((*slots, architecture.targets, 2 + architecture.classes))
    return layout.update_members(read_member, (vectors, outputs), weights)
