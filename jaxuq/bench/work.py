"""The least work that training and prediction need: matrix products, and bytes moved."""

from typing import Any

import jax
import numpy as np
from flax import nnx

from jaxuq.bench.workload import WORDS, make_head
from jaxuq.text import Backbone

# A weight is read forward and backward, and its gradient is written and read. Adam then reads and
# writes the weight and two moments.
_PASSES_OVER_A_TRAINED_WEIGHT = 10


def training_flops(backbone: Backbone, lengths: np.ndarray) -> float:
    """The matrix products that one member's training on windows of these lengths needs.

    Padding, attention across answers and the work that pooling skips are not counted.
    """
    products, attention = _member_flops(backbone, lengths)
    # The backward pass is twice the forward one, but frozen weights need no gradient.
    return (2 if backbone.design.lora_rank else 3) * products + 3 * attention


def prediction_flops(backbone: Backbone, lengths: np.ndarray, members: int) -> float:
    """The same for all members' predictions. They share one run of the frozen layers."""
    frozen_layers = backbone.config.layers - len(backbone.upper.numbers)
    frozen = frozen_layers * sum(_layer_flops(backbone, lengths))
    return frozen + members * sum(_member_flops(backbone, lengths))


def _layer_flops(backbone: Backbone, lengths: np.ndarray) -> tuple[float, float]:
    """One layer's forward products: with its weights, and in attention."""
    width, inner_width = backbone.config.width, backbone.config.inner_width
    weights = 4 * width**2 + 2 * width * inner_width
    return 2.0 * weights * lengths.sum(), 4.0 * width * np.square(lengths).sum()


def _member_flops(backbone: Backbone, lengths: np.ndarray) -> tuple[float, float]:
    """Its last layer has one query a window, and only keys and values for the other tokens."""
    width, whole_layers = backbone.config.width, len(backbone.upper.numbers) - 1
    products, attention = _layer_flops(backbone, lengths)
    queries, _ = _layer_flops(backbone, np.ones_like(lengths))
    keys_and_values = 4.0 * width**2 * (lengths - 1).sum()
    return (
        whole_layers * products + queries + keys_and_values,
        whole_layers * attention + 4.0 * width * lengths.sum(),
    )


def training_bytes(backbone: Backbone, members: int) -> int:
    """For one step. Activations, which could stay in a cache, are not counted."""
    member = nnx.eval_shape(lambda: backbone.member(make_head, nnx.Rngs(0), np.arange(WORDS)))
    trained = _bytes(nnx.state(member, nnx.Param))
    frozen = _bytes(nnx.state(backbone.upper.layers, nnx.Not(nnx.Param)))
    return _PASSES_OVER_A_TRAINED_WEIGHT * members * trained + 2 * frozen


def prediction_bytes(backbone: Backbone, tokens: int, members: int) -> int:
    """For a file: the layers' weights once, and each token's vector into and out of each layer."""
    parts = [part for part in (backbone.lower, backbone.upper) if part is not None]
    weights = sum(_bytes(nnx.state(part.layers)) for part in parts)
    weights += (members - 1) * _bytes(nnx.state(backbone.upper.layers, nnx.Param))
    layers = backbone.config.layers + (members - 1) * len(backbone.upper.numbers)
    return weights + 2 * 4 * backbone.config.width * layers * tokens


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
