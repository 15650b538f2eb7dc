"""One scoring member: the encoder's trainable part, a pooled vector, and the heads."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from jaxuq.nn.config import Compute, EncoderConfig
from jaxuq.nn.dropout import draw_seeds, dropout
from jaxuq.nn.layers import Weights, embed, part, run_layers, transformer_layer, weight_shapes
from jaxuq.nn.shared import Shared

# A standard deviation of 1% of the scale. With no floor the easy rows drown out the hard ones.
_LEAST_LOG_VARIANCE = float(np.log(1e-4))


@dataclass(frozen=True)
class Architecture:
    """What a member consists of.

    Attributes:
        shared_layers: The lower layers, frozen and run once for all members. With any, a batch
            brings their output as `hidden`.
        word_rows: The size of the table of changes to word embeddings, where those are trained.
        lora_rank: Above 0, the encoder stays frozen and a member trains adapters of this rank.
        classes: The outputs of the softmax head for each target.
    """

    encoder: EncoderConfig
    shared_layers: int
    word_rows: int
    lora_rank: int
    pooling: str
    targets: int
    classes: int

    def trains(self, name: str) -> bool:
        """Whether each member has its own copy of the pretrained weight `name`."""
        return self.reads(name) and not self.lora_rank and name != "embeddings.words"

    def reads(self, name: str) -> bool:
        """Whether members use the pretrained weight `name` themselves."""
        if name.startswith("layer"):
            return int(name.partition(".")[0].removeprefix("layer")) >= self.shared_layers
        return self.shared_layers == 0

    def new_shapes(self) -> dict[str, tuple[int, ...]]:
        """The weights that a member has beyond the pretrained ones."""
        width, outputs = self.encoder.width, self.targets * (2 + self.classes)
        shapes = {
            "head.kernel": (width, outputs),
            "head.bias": (outputs,),
            "head.extent": (outputs,),
        }
        if self.word_rows:
            shapes["embeddings.word_changes"] = (self.word_rows, width)
        for number in range(self.shared_layers, self.encoder.layers) if self.lora_rank else ():
            for dense in ("query", "value"):
                shapes[f"layer{number}.{dense}_down"] = (width, self.lora_rank)
                shapes[f"layer{number}.{dense}_up"] = (self.lora_rank, width)
        return shapes

    def member_shapes(self) -> dict[str, tuple[int, ...]]:
        own = {n: shape for n, shape in weight_shapes(self.encoder).items() if self.trains(n)}
        return own | self.new_shapes()


class Heads(NamedTuple):
    """The heads' outputs, `[..., target]`, on the scale from 0 to 1."""

    mean: Any
    log_variance: Any
    logits: Any


def split_heads(outputs: Any) -> Heads:
    """From `[..., target, 2 + classes]`, in JAX or NumPy."""
    xp = outputs.__array_namespace__()
    mean = 0.5 + 0.5 * xp.tanh(0.5 * outputs[..., 0])  # the sigmoid
    return Heads(mean, xp.logaddexp(outputs[..., 1], _LEAST_LOG_VARIANCE), outputs[..., 2:])


def initial_weights(architecture: Architecture, head_bias: Array, key: Array) -> dict[str, Array]:
    """A member's new weights. The heads start at `head_bias`, the training scores' own spread."""
    shapes = architecture.new_shapes()
    weights = {name: jnp.zeros(shape) for name, shape in shapes.items()}
    for number, name in enumerate(n for n in shapes if n.endswith(("kernel", "_down"))):
        deviation = 0.02 if name == "head.kernel" else shapes[name][0] ** -0.5
        weights[name] = deviation * jax.random.normal(jax.random.fold_in(key, number), shapes[name])
    return weights | {"head.bias": head_bias.ravel()}


class ScoringNetwork(nnx.Module):
    """Reads packed rows, and returns a vector and the heads' raw outputs for each slot."""

    def __init__(
        self, architecture: Architecture, compute: Compute, own: Weights, frozen: Weights
    ) -> None:
        self.architecture, self.compute = architecture, compute
        self.own = nnx.Dict({name: nnx.Param(weight) for name, weight in own.items()})
        self.frozen = nnx.Dict({name: Shared(weight) for name, weight in frozen.items()})

    def __call__(self, batch: Weights, key: Array | None = None) -> tuple[Array, Array]:
        shape, config = self.architecture, self.architecture.encoder
        weights = {name: w[...] for name, w in (*self.frozen.items(), *self.own.items())}
        seeds = draw_seeds(key, config.layers + 1, 3)
        first_seed, head_seed = (None, None) if seeds is None else seeds[-1, :2]
        if shape.shared_layers:
            hidden = dropout(batch["hidden"], config.dropout, first_seed)
        else:
            hidden = embed(config, weights, batch, first_seed)
        vectors = self._pool(weights, hidden, batch, seeds)
        head = part(weights, "head")
        outputs = jnp.dot(
            dropout(vectors, config.dropout, head_seed), head["kernel"], precision="highest"
        )
        outputs += head["bias"] + batch["extent"][..., None] * head["extent"]
        return vectors, outputs.reshape(*outputs.shape[:2], shape.targets, -1)

    def _pool(self, weights: Weights, hidden: Array, batch: Weights, seeds: Array | None) -> Array:
        """Run the layers down to one vector a slot."""
        shape, config = self.architecture, self.architecture.encoder
        segments = batch["segments"]
        slots = jnp.broadcast_to(jnp.arange(batch["extent"].shape[1]) + 1, batch["extent"].shape)
        chosen = slots[:, :, None] == segments[:, None, :]
        if shape.pooling == "cls":
            chosen &= batch["positions"][:, None, :] == 0
        shares = chosen / jnp.maximum(chosen.sum(-1, keepdims=True), 1)

        last = config.layers - 1
        layers = range(shape.shared_layers, last + (shape.pooling == "mean"))
        hidden = run_layers(config, self.compute, weights, layers, hidden, segments, seeds)
        pooled = jnp.matmul(shares, hidden, precision="highest")
        if shape.pooling == "mean":
            return pooled
        # Only the pooled vector is read, so the last layer skips five sixths of its work.
        layer = (part(weights, f"layer{last}"), None if seeds is None else seeds[last])
        return transformer_layer(config, self.compute, *layer, hidden, segments, pooled, slots)
