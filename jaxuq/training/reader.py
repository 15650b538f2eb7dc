"""From texts to batches, by way of the frozen layers that all members share."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxuq.data.packing import Geometry, Packed, lay_out, pack
from jaxuq.data.windows import Windows, cut_windows, tokenize
from jaxuq.nn.config import Compute, EncoderConfig
from jaxuq.nn.layers import embed, run_layers
from jaxuq.nn.scoring import Architecture
from jaxuq.training.progress import progress

# Adam moves a weight by about its rate a step, so a feature's size sets how fast it is learnt.
_EXTENT_GAIN = 8.0


@dataclass(frozen=True, eq=False)
class Encoded:
    """Answers ready for the members: their windows and each token's shared hidden state."""

    windows: Windows
    hidden: np.ndarray | None

    @cached_property
    def lengths(self) -> list[int]:
        return self.windows.lengths.tolist()

    @cached_property
    def owners(self) -> np.ndarray:
        return self.windows.owners

    @cached_property
    def answer_lengths(self) -> np.ndarray:
        return np.diff(self.windows.answer_starts)

    def in_order(self, answers: np.ndarray, geometry: Geometry) -> Iterator[Packed]:
        """Batches with every window of `answers` once."""
        firsts = self.windows.firsts
        items = (range(w, w + 1) for a in answers for w in range(firsts[a], firsts[a + 1]))
        return pack(items, self.lengths, geometry)

    def inputs(
        self, laid: dict[str, np.ndarray], word_rows: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """The network's batch for a `lay_out`. `word_rows` maps tokens to the trained table."""
        batch = {name: laid[name] for name in ("segments", "positions")}
        if self.hidden is not None:
            batch["hidden"] = self.hidden[laid["source"]]
        else:
            batch["tokens"] = self.windows.tokens[laid["source"]]
            batch["types"] = self.windows.types[laid["source"]]
            if word_rows is not None:
                batch["word_rows"] = word_rows[batch["tokens"]]
        # Averaging over windows would hide how many there are, and length matters in an essay.
        filled = self.answer_lengths[self.owners[laid["windows"]]] / laid["source"].shape[-1]
        batch["extent"] = _EXTENT_GAIN * np.log(filled.clip(min=1), dtype=np.float32)
        return batch


@dataclass(frozen=True, eq=False)
class Reader:
    """The tokenizer and the frozen weights of one model, for all of its questions."""

    tokenizer: Any
    architecture: Architecture
    frozen: dict[str, np.ndarray]
    geometry: Geometry
    cache_bytes: int

    @property
    def compute(self) -> Compute:
        """For reading. In float32 an answer's result does not depend on its neighbours in a row."""
        return Compute(scan=jax.default_backend() != "cpu")

    @property
    def reading_geometry(self) -> Geometry:
        tokens = 1024 if jax.default_backend() == "cpu" else 8192
        return replace(self.geometry, rows=math.ceil(tokens / self.geometry.length))

    @cached_property
    def read_by_members(self) -> dict[str, jax.Array]:
        return jax.device_put({n: w for n, w in self.frozen.items() if self.architecture.reads(n)})

    @cached_property
    def _below_members(self) -> dict[str, jax.Array]:
        return jax.device_put(
            {n: w for n, w in self.frozen.items() if not self.architecture.reads(n)}
        )

    def cut(self, texts: Sequence[str], references: Sequence[str] | None) -> Windows:
        return cut_windows(tokenize(self.tokenizer, texts, references), self.geometry.length)

    def encode(self, windows: Windows) -> Encoded:
        """Run the shared layers, once for all members and epochs."""
        tokens_only = Encoded(windows, None)
        config, layers = self.architecture.encoder, self.architecture.shared_layers
        if not layers:
            return tokens_only
        hidden, done = self._cache((len(windows.tokens), config.width)), 0
        with progress("Reading", len(hidden)) as report:
            for packed in tokens_only.in_order(np.arange(len(windows)), self.reading_geometry):
                laid = lay_out(packed, windows, self.reading_geometry)
                batch, real = tokens_only.inputs(laid), laid["segments"] > 0
                states = _shared_layers(config, self.compute, layers, self._below_members, batch)
                hidden[laid["source"][real]] = np.asarray(states)[real]
                report(done := done + int(real.sum()))
        return Encoded(windows, hidden)

    def _cache(self, shape: tuple[int, int]) -> np.ndarray:
        """In memory up to the limit, and past it in a temporary file."""
        if 4 * math.prod(shape) <= self.cache_bytes:
            return np.empty(shape, np.float32)
        with tempfile.TemporaryFile() as file:
            # Written out first: a full disk is then an error here, not a bus error in the map.
            for start in range(0, shape[0], 4096):
                file.write(bytes(4 * shape[1] * min(4096, shape[0] - start)))
            file.flush()
            return np.memmap(file, np.float32, "r+", shape=shape)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _shared_layers(
    config: EncoderConfig, compute: Compute, layers: int, weights: Any, batch: Any
) -> jax.Array:
    hidden = embed(config, weights, batch, None)
    return run_layers(config, compute, weights, range(layers), hidden, batch["segments"], None)
