"""One vector for each of a batch's `[row, slot]` windows, from the vectors of its tokens."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxuq.text.encoders.protocol import EncoderConfig, Tokens


def pooled(
    tokens: Tokens, shape: tuple[int, ...], weights: Float[Array, "row token"] | None = None
) -> Tokens:
    """The weighted mean of each window's tokens. It stands where the last that counts stood."""
    slots = jnp.broadcast_to(jnp.arange(shape[1]) + 1, shape)
    shares = slots[:, :, None] == tokens.segments[:, None, :]
    if weights is not None:
        shares *= weights[:, None, :]
    last_position = ((shares > 0) * tokens.positions[:, None, :]).max(-1)
    total = shares.sum(-1, keepdims=True)
    shares /= jnp.where(total > 0, total, 1)
    return Tokens(jnp.matmul(shares, tokens.hidden, precision="highest"), slots, last_position)


def _cls(tokens: Tokens, shape: tuple[int, ...], config: EncoderConfig) -> Tokens:
    """The special token that has seen the whole window: the first, or a decoder's last."""
    if not config.causal:
        return pooled(tokens, shape, tokens.positions == 0)
    following = jnp.pad(tokens.segments[:, 1:], [(0, 0), (0, 1)])
    return pooled(tokens, shape, tokens.segments != following)


def _summary(tokens: Tokens, shape: tuple[int, ...], config: EncoderConfig) -> Tokens:
    """The mean token. It stands at the window's end, so that in a decoder too it sees them all."""
    if not config.pre_norm:
        return pooled(tokens, shape)
    # A few vectors are hundreds of times longer than the rest, and would drown the words.
    return pooled(tokens, shape, jax.lax.rsqrt(jnp.square(tokens.hidden).mean(-1) + 1e-12))


# The poolings that run the last layer for one query a window, and how each makes that query.
QUERIES = {"cls": _cls, "summary": _summary}
