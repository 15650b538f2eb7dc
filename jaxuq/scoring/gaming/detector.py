"""A small network that tells, from the encoder's vector for a token, what kind of text it is in.

It learns from decoys, where the members read none or too few.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import optax

from jaxuq.scoring.gaming.decoys import HONEST

FOLDS = 3
_KINDS, _WIDTH, _SPAN = 3, 64, 12
_BATCH, _EPOCHS, _MOST_STEPS, _RATE = 32, 4, 600, 4e-3
_adamw = partial(optax.adamw, b2=0.99, weight_decay=0.3)
# Of the spans that it trains on, by kind.
_SHARES = np.array([0.45, 0.45, 0.1])
# Whitening with this share of the mean variance added to every direction's.
_SHRINKAGE = 0.5


class Detector(NamedTuple):
    """One network for each fold, on axis 0, which never saw that fold's answers."""

    first: np.ndarray
    first_bias: np.ndarray
    second: np.ndarray
    second_bias: np.ndarray

    @classmethod
    def fit(
        cls,
        vectors: Sequence[np.ndarray],
        kinds: np.ndarray,
        folds: np.ndarray,
        generator: np.random.Generator,
    ) -> Self:
        """From each text's `[token, width]` vectors, its kind and its fold."""
        inputs = np.concatenate(list(map(_unit, vectors)))
        lengths = np.array(list(map(len, vectors)))
        # Every token starts a span, which wraps round at the end of its text.
        owners = np.repeat(np.arange(len(vectors)), lengths)
        starts = (lengths.cumsum() - lengths)[owners, None]
        spans = np.arange(len(inputs))[:, None] - starts + np.arange(_SPAN)
        spans = starts + spans % lengths[owners, None]

        centre = inputs.mean(0)
        inputs -= centre
        variances, directions = np.linalg.eigh(inputs.T @ inputs / len(inputs))
        whiten = directions / np.sqrt(variances + _SHRINKAGE * variances.mean() + 1e-6)
        inputs = inputs @ whiten
        networks = []
        steps = min(_MOST_STEPS, _EPOCHS * len(inputs) // (_BATCH * _SPAN))
        for fold in range(FOLDS):
            seen = folds != fold
            tokens = np.bincount(kinds, seen * lengths, _KINDS).clip(min=1)
            chances = (seen * (_SHARES / tokens)[kinds])[owners]
            drawn = generator.choice(len(spans), (steps, _BATCH), p=chances / chances.sum())
            networks.append(_train(inputs, spans[drawn], kinds[owners[drawn]], generator))
        first, first_bias, second, second_bias = map(np.stack, zip(*networks, strict=True))
        first = whiten @ first
        return cls(first, first_bias - centre @ first, second, second_bias)

    def log_odds(self, vectors: np.ndarray, fold: int | None = None) -> np.ndarray:
        """`[token, kind]` against honest writing, by one fold's network or the mean of all."""
        first, first_bias, second, second_bias = (
            weight if fold is None else weight[fold, None] for weight in self
        )
        hidden = np.maximum(_unit(vectors) @ first + first_bias[:, None], 0)
        logits = (hidden @ second + second_bias[:, None]).mean(0)
        return logits - logits[:, HONEST, None]


def _unit(vectors: np.ndarray) -> np.ndarray:
    """Some encoders give a few tokens vectors that are a thousand times as long as the rest."""
    return vectors / np.sqrt(np.square(vectors).mean(1, keepdims=True) + 1e-12)


def _train(
    inputs: np.ndarray, spans: np.ndarray, kinds: np.ndarray, generator: np.random.Generator
) -> list[np.ndarray]:
    """AdamW on the cross entropy of `spans[step, span, token]`, each judged by its mean.

    Most tokens of a jumbled text look ordinary, so a label on each would be mostly noise.
    """
    drawn = [
        generator.normal(0, 0.3 / np.sqrt(inputs.shape[1]), (inputs.shape[1], _WIDTH)),
        np.zeros(_WIDTH),
        generator.normal(0, 0.1, (_WIDTH, _KINDS)),
        np.zeros(_KINDS),
    ]
    weights = [weight.astype(np.float32) for weight in drawn]
    # Zeros from NumPy, since JAX would compile a program for each shape.
    shapes = jax.eval_shape(_adamw(_RATE).init, weights)
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    for step, (batch, kind) in enumerate(zip(spans, kinds, strict=True)):
        weights, state = _step(weights, state, inputs[batch], kind, _RATE * (1 - step / len(spans)))
    return list(map(np.asarray, weights))


@jax.jit
def _step(weights: Any, state: Any, spans: Any, kinds: Any, rate: float) -> tuple[Any, Any]:
    def loss(weights: Any) -> jax.Array:
        first, first_bias, second, second_bias = weights
        logits = jax.nn.relu(spans @ first + first_bias).mean(1) @ second + second_bias
        return optax.softmax_cross_entropy_with_integer_labels(logits, kinds).sum()

    updates, state = _adamw(rate).update(jax.grad(loss)(weights), state, weights)
    return optax.apply_updates(weights, updates), state
