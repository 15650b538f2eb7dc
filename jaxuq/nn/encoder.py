"""A BERT-family encoder as a Flax module."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int

from jaxuq.nn.config import Compute, EncoderConfig
from jaxuq.nn.dropout import draw_seeds
from jaxuq.nn.layers import Weights, embed, run_layers


class Encoder(nnx.Module):
    """Token ids to hidden states. Get one from `load_encoder`."""

    def __init__(self, config: EncoderConfig, weights: Weights) -> None:
        self.config = config
        self.compute = Compute()
        self.weights = nnx.Dict({name: nnx.Param(jnp.asarray(w)) for name, w in weights.items()})

    def __call__(
        self,
        input_ids: Int[ArrayLike, "row token"],
        attention_mask: Int[ArrayLike, "row token"] | None = None,
        token_type_ids: Int[ArrayLike, "row token"] | None = None,
        *,
        key: Array | None = None,
    ) -> Float[Array, "row token width"]:
        """The last layer's output. Dropout applies only where a `key` is given.

        `attention_mask` is 0 on padding. To pack several texts into a row, number their tokens
        1, 2, ... there: each text then sees only itself, and has positions of its own.
        """
        tokens = jnp.asarray(input_ids)
        segments = jnp.ones_like(tokens) if attention_mask is None else jnp.asarray(attention_mask)
        if tokens.shape[1] > self.config.window:
            raise ValueError(
                f"The rows have {tokens.shape[1]} tokens, and this encoder reads at most "
                f"{self.config.window}."
            )
        batch = {
            "tokens": tokens,
            "types": jnp.zeros_like(tokens) if token_type_ids is None else token_type_ids,
            "positions": jnp.tril(segments[:, :, None] == segments[:, None, :], -1).sum(-1),
        }
        weights = {name: weight[...] for name, weight in self.weights.items()}
        seeds = draw_seeds(key, self.config.layers + 1, 3)
        hidden = embed(self.config, weights, batch, None if seeds is None else seeds[-1, 0])
        layers = range(self.config.layers)
        return run_layers(self.config, self.compute, weights, layers, hidden, segments, seeds)
