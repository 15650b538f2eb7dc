"""One member: its part of the encoder, a vector for each answer, and a head."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxuq.functional.masks import dropout
from jaxuq.text.batch import Batch
from jaxuq.text.compute import FLOAT32, Compute
from jaxuq.text.encoders.encoder import Encoder
from jaxuq.text.encoders.protocol import Tokens
from jaxuq.text.layers import Dense, look_up
from jaxuq.text.pooling import QUERIES, pooled
from jaxuq.training.variables import Shared, Tied

MakeHead = Callable[[int, nnx.Rngs], nnx.Module]
Loss = Callable[[Any, Any], Any]
POOLINGS = ("cls", "summary", "mean")
# Adam moves a weight by about its rate a step, so a feature's size sets how fast it is learnt.
_LENGTH_GAIN = 8.0


@dataclass(frozen=True)
class Design:
    """Which weights a member has. `load_backbone` describes the fields."""

    trained_layers: int | None = None
    lora_rank: int = 0
    pooling: str = "summary"
    batch_ensemble: bool = False
    with_length: bool = False

    @property
    def trains_words(self) -> bool:
        return self.trained_layers is None and not self.lora_rank


class Vocabulary(NamedTuple):
    """The words whose embeddings train: those of the training text, which are few.

    Embeddings are never decayed, so training only these equals training the whole table.

    Attributes:
        rows: Each token's row in the table of changes. Other tokens point past its end.
        size: That table's rows.
    """

    rows: Any
    size: int

    @classmethod
    def of(cls, words: np.ndarray, tokens: int, size: int) -> "Vocabulary":
        rows = np.full(tokens, size, np.int32)
        rows[words] = np.arange(len(words))
        return cls(rows, size)


class Member(nnx.Module):
    """From a `Batch` to the head's outputs, `[answer, ...]`. Get one from `Backbone.member`."""

    def __init__(
        self,
        encoder: Encoder,
        design: Design,
        make_head: MakeHead,
        rngs: nnx.Rngs,
        vocabulary: Vocabulary | None,
    ) -> None:
        width = encoder.config.width
        self.design = design
        self.head = make_head(width + design.with_length, rngs)
        self.encoder = nnx.clone(encoder)
        if vocabulary is not None:
            trained = Tied if design.batch_ensemble else nnx.Param
            self.word_changes = trained(jnp.zeros((vocabulary.size, width)))
            self.word_rows = Shared(vocabulary.rows)
        for number in self.encoder.numbers:
            self._adapt(self.encoder.layers[str(number)], rngs)

    def __call__(self, batch: Batch, key: Array | None = None, compute: Compute = FLOAT32) -> Any:
        """The encoder's dropout applies only where a `key` is given."""
        windows = self.read_windows(batch, key, compute) * batch.shares[..., None]
        places = len(batch.real)
        vectors = jax.ops.segment_sum(windows.reshape(places, -1), batch.owners.ravel(), places)
        repeated = jnp.arange(places) % batch.real.sum().clip(min=1)
        return self.run_head(vectors[repeated], batch.lengths)

    def read_windows(
        self, batch: Batch, key: Array | None, compute: Compute
    ) -> Float[Array, "row slot width"]:
        """One vector for each window."""
        encoder, pooling, config = self.encoder, self.design.pooling, self.encoder.config
        seeds = encoder.draw_seeds(key)
        input_seed, output_seed = (None, None) if seeds is None else seeds[-1, :2]
        hidden = self._embed(batch) if batch.hidden is None else batch.hidden
        hidden = dropout(hidden, config.dropout, input_seed)
        tokens, shape = Tokens(hidden, batch.segments, batch.positions), batch.shares.shape
        if pooling == "mean":
            tokens = encoder.run_layers(encoder.numbers, tokens, compute, seeds)
            vectors = pooled(tokens, shape).hidden
        else:
            *lower, last = encoder.numbers
            tokens = encoder.run_layers(lower, tokens, compute, seeds)
            # Only the pooled vector is read, so the last layer skips five sixths of its work.
            queries = QUERIES[pooling](tokens, shape, config)
            vectors = encoder.run_layer(last, queries, tokens, compute, seeds)
        return dropout(vectors, config.vector_dropout, output_seed)

    def run_head(self, vectors: Float[Array, "answer width"], lengths: Array) -> Any:
        if self.design.with_length:
            # Averaging over windows hides how many there are, and length matters in an essay.
            length = _LENGTH_GAIN * jnp.log(lengths.clip(min=1))
            vectors = jnp.concatenate([vectors, length[:, None]], axis=-1)
        # A TPU would otherwise round a head's products to bfloat16, and its outputs with them.
        with jax.default_matmul_precision("highest"):
            return self.head(vectors)

    def _embed(self, batch: Batch) -> Array:
        changes: Any = 0
        if hasattr(self, "word_changes"):
            rows = look_up(self.word_rows[...], batch.ids, outside=len(self.word_changes[...]))
            changes = look_up(self.word_changes[...], rows, outside=0.0)
        return self.encoder.embed(batch.ids, batch.types, batch.positions, changes)

    def _adapt(self, layer: Any, rngs: nnx.Rngs) -> None:
        if self.design.lora_rank:
            layer.query.add_lora(self.design.lora_rank, rngs.params())
            layer.value.add_lora(self.design.lora_rank, rngs.params())
        if self.design.batch_ensemble:
            for dense in [node for _, node in nnx.iter_graph(layer) if isinstance(node, Dense)]:
                dense.add_factors(rngs.params())


@dataclass(frozen=True)
class BatchLoss:
    """Turns `loss(outputs, targets)` into the `loss(member, batch, key)` of `make_train_step`."""

    loss: Loss
    compute: Compute = FLOAT32

    def __call__(self, member: Member, batch: Batch, key: Array) -> Array:
        """Scaled so that the mean over all places is the mean over the real answers."""
        values = self.loss(member(batch, key, self.compute), batch.targets)
        return jnp.where(batch.real, values, 0) * len(batch.real) / batch.real.sum().clip(min=1)
