"""A small network that tells, from the encoder's vector for a token, what kind of text it is in."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from jaxuq.gaming.decoys import HONEST

FOLDS = 3
_KINDS, _WIDTH, _BATCH, _EPOCHS, _RATE, _DECAY = 3, 64, 256, 3, 4e-3, 0.3
_MOST_TOKENS_OF_A_KIND = 30_000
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
        lengths = np.array(list(map(len, vectors)))
        shares = _MOST_TOKENS_OF_A_KIND / np.bincount(kinds, lengths).clip(min=1)
        kept = [generator.random(n) < shares[kind] for n, kind in zip(lengths, kinds, strict=True)]
        inputs = np.concatenate([_unit(v[k]) for v, k in zip(vectors, kept, strict=True)])
        kinds, folds = (np.repeat(each, list(map(np.sum, kept))) for each in (kinds, folds))

        centre = inputs.mean(0)
        inputs -= centre
        variances, directions = np.linalg.eigh(inputs.T @ inputs / len(inputs))
        whiten = directions / np.sqrt(variances + _SHRINKAGE * variances.mean() + 1e-6)
        inputs = inputs @ whiten
        networks = [
            _train(inputs, kinds, np.flatnonzero(folds != fold), generator) for fold in range(FOLDS)
        ]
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
    inputs: np.ndarray, kinds: np.ndarray, rows: np.ndarray, generator: np.random.Generator
) -> list[np.ndarray]:
    """AdamW on the cross entropy, in which each kind weighs the same."""
    weights = [
        generator.normal(0, 0.3 / np.sqrt(inputs.shape[1]), (inputs.shape[1], _WIDTH)),
        np.zeros(_WIDTH),
        generator.normal(0, 0.1, (_WIDTH, _KINDS)),
        np.zeros(_KINDS),
    ]
    weights = first, first_bias, second, second_bias = [w.astype(np.float32) for w in weights]
    means, squares = ([np.zeros_like(weight) for weight in weights] for _ in range(2))
    counts = np.bincount(kinds[rows], minlength=_KINDS).clip(min=1)
    balance = (len(rows) / counts).astype(np.float32)
    order = np.concatenate([generator.permutation(rows) for _ in range(_EPOCHS)])
    batches = order[: len(order) // _BATCH * _BATCH].reshape(-1, _BATCH)
    for step, batch in enumerate(batches, 1):
        given, kind = inputs[batch], kinds[batch]
        hidden = np.maximum(given @ first + first_bias, 0)
        errors = softmax(hidden @ second + second_bias, axis=1)
        errors[np.arange(_BATCH), kind] -= 1
        errors *= balance[kind, None] / _BATCH
        back = errors @ second.T * (hidden > 0)
        gradients = [given.T @ back, back.sum(0), hidden.T @ errors, errors.sum(0)]
        rate = _RATE * (1 - (step - 1) / len(batches))
        for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            move = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
            weight -= rate * (move + _DECAY * weight)
    return weights
