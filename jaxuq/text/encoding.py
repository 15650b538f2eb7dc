"""From texts to what members read, by way of the frozen layers that they all share."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxuq.core.checks import check_number
from jaxuq.core.device import jit_for_device, this_device
from jaxuq.core.errors import InputError
from jaxuq.text.backbone import Backbone
from jaxuq.text.batch import Batch
from jaxuq.text.compute import Compute
from jaxuq.text.encoders.encoder import Encoder
from jaxuq.text.encoders.protocol import Tokens
from jaxuq.text.packing import Geometry, Places, choose_geometry, in_order
from jaxuq.text.planning import reading_geometry, reading_layout
from jaxuq.text.windows import Tokenized, Windows, choose_window, cut_windows, tokenize
from jaxuq.training.layout import ROWS, Layout
from jaxuq.training.progress import progress

# The share of an accelerator's memory that the frozen layers' output may take there.
_RESIDENT_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class EncodedAnswers:
    """Answers ready for members. `fit` and `apply` take them in place of texts.

    Attributes:
        geometry: The shape of a training batch.
        hidden: `[token, width]`: the frozen layers' output, or None where there are none.
    """

    windows: Windows
    geometry: Geometry
    has_references: bool
    hidden: Any

    def __len__(self) -> int:
        return len(self.windows)

    def words(self, answers: np.ndarray | None = None) -> np.ndarray:
        """The distinct tokens of these answers, or of all."""
        chosen = np.ones(len(self), bool) if answers is None else np.isin(range(len(self)), answers)
        return np.unique(self.windows.tokens[np.repeat(chosen, self.windows.answer_lengths)])

    def batch(self, places: Places) -> Batch:
        """The rows that `places` describes, whatever its leading axes."""
        windows, slots = self.windows, places.windows
        shares = windows.lengths[slots] / windows.answer_lengths[windows.owners[slots]]
        batch = Batch(places.segments, places.positions, np.float32(shares * (slots >= 0)))
        if self.hidden is None:
            ids, types = windows.tokens[places.source], windows.types[places.source]
            return replace(batch, ids=ids, types=types)
        if isinstance(self.hidden, jax.Array):
            return replace(batch, hidden=_gather(self.hidden, places.source))
        return replace(batch, hidden=self.hidden[places.source])

    def on_device(self, layout: Layout) -> "EncodedAnswers":
        """With `hidden` uploaded once where it fits, so that a batch sends only indices."""
        device = this_device()
        if self.hidden is None or device.is_host:
            return self
        if self.hidden.nbytes > _RESIDENT_SHARE * device.memory:
            return self
        return replace(self, hidden=layout.place(self.hidden))


def encode(
    backbone: Backbone,
    texts: Sequence[str],
    references: Sequence[str] | None = None,
    *,
    batch_size: int = 16,
    window: int | None = None,
    geometry: Geometry | None = None,
    cache_megabytes: int = 2048,
    precision: str = "float32",
    devices: Sequence[Any] | None = None,
) -> EncodedAnswers:
    """Cut the texts into windows, and run the frozen layers once for all members and epochs.

    Args:
        references: A second text for each answer, which is read beside every window of it.
        batch_size: About how many answers a training batch holds.
        window: The most tokens that are read at once. By default 95% of the answers fit one.
        geometry: In place of those two: the shape of an earlier `encode` or an ensemble.
        cache_megabytes: More of the frozen layers' output than this goes to a temporary file.
        precision: Of the frozen layers' products: float32 or bfloat16.
        devices: Where the frozen layers run; by default on all of this process's.
    """
    texts = _strings("texts", texts)
    if references is not None:
        references = _strings("references", references)
        if len(references) != len(texts):
            raise InputError(f"There are {len(texts)} texts, but {len(references)} references.")
    tokenized = tokenize(backbone.tokenizer, texts, references)
    geometry = geometry or geometry_for(backbone, tokenized.lengths(), batch_size, window)
    return encode_tokens(backbone, tokenized, geometry, cache_megabytes, precision, devices)


def geometry_for(
    backbone: Backbone, lengths: np.ndarray, batch_size: int, window: int | None
) -> Geometry:
    """The shape of a training batch, for answers with these numbers of tokens."""
    if not len(lengths):
        raise InputError("texts is empty.")
    window = choose_window(lengths) if window is None else check_number("window", window, 16, 8192)
    batch_size = check_number("batch_size", batch_size, 1, 4096)
    return choose_geometry(lengths, min(window, backbone.config.window), batch_size)


def encode_tokens(
    backbone: Backbone,
    tokenized: Tokenized,
    geometry: Geometry,
    cache_megabytes: int = 2048,
    precision: str = "float32",
    devices: Sequence[Any] | None = None,
) -> EncodedAnswers:
    windows = cut_windows(tokenized, geometry.length)
    answers = EncodedAnswers(windows, geometry, tokenized.references is not None, None)
    if backbone.lower is None:
        return answers
    return run_lower(backbone.lower, answers, cache_megabytes, precision, devices)


def run_lower(
    lower: Encoder,
    answers: EncodedAnswers,
    cache_megabytes: int = 2048,
    precision: str = "float32",
    devices: Sequence[Any] | None = None,
) -> EncodedAnswers:
    """`answers`, which have only tokens so far, with the output of these embeddings and layers."""
    windows, layout = answers.windows, reading_layout(members=1, devices=devices)
    shape = reading_geometry(answers.geometry, len(windows.tokens), layout, members=1)
    graph, weights = nnx.split(lower)
    weights, compute = layout.place(weights), Compute(bfloat16=precision == "bfloat16")
    hidden = _make_cache((len(windows.tokens), lower.config.width), cache_megabytes << 20)
    done = 0
    with progress("Reading", len(hidden)) as report:
        for places in in_order(windows, range(len(windows)), shape, layout.row_shards):
            batch, real = layout.place(answers.batch(places), ROWS), places.segments > 0
            states = _frozen_layers(graph, compute, weights, batch)
            hidden[places.source[real]] = np.asarray(states)[real]
            done += int(real.sum())
            report(done)
    return replace(answers, hidden=hidden)


@partial(jit_for_device, static_argnums=(0, 1))
def _frozen_layers(graph: nnx.GraphDef, compute: Compute, weights: Any, batch: Batch) -> jax.Array:
    lower = nnx.merge(graph, weights)
    hidden = lower.embed(batch.ids, batch.types, batch.positions)
    tokens = Tokens(hidden, batch.segments, batch.positions)
    return lower.run_layers(lower.numbers, tokens, compute, None).hidden


@jax.jit
def _gather(hidden: jax.Array, source: jax.Array) -> jax.Array:
    return hidden[source]


def _make_cache(shape: tuple[int, int], most_bytes: int) -> np.ndarray:
    """In memory up to the limit, and past it in a temporary file."""
    if 4 * math.prod(shape) <= most_bytes:
        return np.empty(shape, np.float32)
    with tempfile.TemporaryFile() as file:
        # Written out first: a full disk is then an error here, not a bus error in the map.
        for start in range(0, shape[0], 4096):
            file.write(bytes(4 * shape[1] * min(4096, shape[0] - start)))
        file.flush()
        return np.memmap(file, np.float32, "r+", shape=shape)


def _strings(name: str, values: Any) -> list[str]:
    if isinstance(values, str) or not np.iterable(values):
        raise InputError(f"{name} must be a list with one string for each answer.")
    strings = list(values)
    for number, value in enumerate(strings):
        if not isinstance(value, str):
            raise InputError(f"{name}[{number}] is {value!r:.40}, which is not a string.")
    return strings
