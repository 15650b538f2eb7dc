"""A small network that tells, from the encoder's vector for a token, what kind of text it is in.

It learns from decoys: made-up answers that are gamed, or only badly written.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import optax

from jaxuq.scoring.gaming.attacks import Attacker, sentences
from jaxuq.scoring.gaming.words import joined, misspelt, pieces_of, punctuated_like, words_of

HONEST, JUMBLED, UNRELATED = range(3)
FOLDS = 3
_KINDS, _WIDTH, _SPAN = 3, 64, 12
_BATCH, _EPOCHS, _MOST_STEPS, _RATE = 32, 4, 600, 4e-3
_adamw = partial(optax.adamw, b2=0.99, weight_decay=0.3)
# Of the spans that it trains on, by kind.
_SHARES = np.array([0.45, 0.45, 0.1])
# Whitening with this share of the mean variance added to every direction's.
_SHRINKAGE = 0.5
_LEAST_WORDS = 4
# Decoys are as long as the usual answer, within these limits. Shorter ones would teach the
# detector that all text far into a window is honest.
_SHORT_PASSAGE, _LONG_PASSAGE = 45, 400
# Reading them is most of the defence's cost.
_MOST_WORDS_IN_ALL, _DECOYS_AN_ANSWER = 900 * _SHORT_PASSAGE, 5
# The harder a perturbation is to tell from honest writing, the more examples it gets.
_PERTURBATIONS = {
    Attacker.shuffled: 0.16,
    Attacker.random_words: 0.05,
    Attacker.key_words: 0.22,
    Attacker.key_words_in_sentences: 0.12,
    Attacker.shuffled_phrases: 0.17,
    Attacker.babble: 0.28,
}
_DECOY_KINDS = {HONEST: 0.26, JUMBLED: 0.62, UNRELATED: 0.12}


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


class Decoy(NamedTuple):
    """A `text` made from the marked answer `source`. It is of its `kind` from `start` on."""

    source: int
    kind: int
    text: str
    start: int = 0


def make_decoys(
    texts: Sequence[str], questions: np.ndarray, marks: np.ndarray, generator: np.random.Generator
) -> Iterator[Decoy]:
    """None where the answers are too short to have an order."""
    lengths = np.array([len(words_of(text)) for text in texts])
    usable = lengths >= _LEAST_WORDS
    words = int(np.clip(np.median(lengths), _SHORT_PASSAGE, _LONG_PASSAGE))
    if not usable.any():
        return
    # Good answers are the ones worth imitating.
    weights = usable * (marks + 0.25)
    count = min(_MOST_WORDS_IN_ALL // words, _DECOYS_AN_ANSWER * usable.sum())
    sources = generator.choice(len(texts), count, p=weights / weights.sum())
    for question in np.unique(questions[sources]):
        own = np.flatnonzero(questions == question)
        attacker = Attacker([texts[row] for row in own.tolist()], marks[own], generator)
        for source in sources[questions[sources] == question].tolist():
            passage = _passage(texts[source], words, generator)
            kind = generator.choice(list(_DECOY_KINDS), p=list(_DECOY_KINDS.values()))
            if kind == HONEST:
                yield Decoy(source, HONEST, _badly_written(passage, generator))
            elif kind == UNRELATED:
                yield Decoy(source, UNRELATED, *_padded(passage, words, generator))
            else:
                yield Decoy(source, JUMBLED, _jumbled(passage, attacker, generator))


def _passage(text: str, words: int, generator: np.random.Generator) -> str:
    """A short answer whole. Of a long one, any part."""
    pieces = pieces_of(text)
    start = generator.integers(len(pieces) - words) if len(pieces) > 2 * words else 0
    return joined(pieces[start : start + words])


def _badly_written(text: str, generator: np.random.Generator) -> str:
    """Misspelt, and perhaps with no punctuation, or with small words left out as learners do."""
    pieces = words_of(text) if generator.random() < 0.5 else pieces_of(text)
    if generator.random() < 0.4:
        pieces = [piece for piece in pieces if len(piece) > 3 or generator.random() > 0.3]
    return misspelt(joined(pieces), generator.uniform(0, 0.35), generator)


def _jumbled(text: str, attacker: Attacker, generator: np.random.Generator) -> str:
    """In several styles, so that neither punctuation nor spelling gives it away."""
    shares = list(_PERTURBATIONS.values())
    perturb = list(_PERTURBATIONS)[generator.choice(len(shares), p=shares)]
    words, style = perturb(attacker, words_of(text)), generator.random()
    if style < 0.4:
        text = joined(words)
    else:
        text = ", ".join(words) if perturb is Attacker.key_words else punctuated_like(text, words)
    return misspelt(text, max(generator.uniform(-0.5, 0.25), 0), generator)


def _padded(text: str, words: int, generator: np.random.Generator) -> tuple[str, int]:
    """The text, and where its padding starts."""
    honest = joined(pieces_of(text)[: generator.integers(_LEAST_WORDS, 2 * words // 3)])
    count = generator.integers(1, 2 + words // _SHORT_PASSAGE)
    padding = " ".join(generator.choice(sentences("unrelated"), count))
    if generator.random() < 0.3:
        padding = misspelt(joined(words_of(padding)), 0.1, generator)
    return f"{honest} {padding}", len(honest)
