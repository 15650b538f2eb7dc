"""How well an answer covers each key element of a rubric, by the encoder's frozen token vectors."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from jaxuq import text

_MOST_ANSWERS = 500


def token_vectors(
    backbone: text.Backbone, encoded: text.EncodedAnswers, rows: Iterable[int]
) -> Iterator[np.ndarray]:
    """`[token, width]` for each of these answers, without special tokens or a reference.

    They are the frozen layers' output or, where no layer is frozen, the pretrained embeddings.
    """
    windows, tokenizer = encoded.windows, backbone.tokenizer
    own = ~np.isin(windows.tokens, [tokenizer.start, tokenizer.end]) & (windows.types == 0)
    table, places = encoded.hidden, np.arange(len(own))
    if table is None:
        table, places = backbone.frozen_weights()["embeddings/words"].get_value(), windows.tokens
    table, starts = np.asarray(table), windows.answer_starts
    for row in rows:
        span = slice(starts[row], starts[row + 1])
        yield table[places[span][own[span]]].astype(np.float32)


class Rubric(NamedTuple):
    """One question's key elements.

    Attributes:
        centre: `[width]`: the mean token of the answers, which is taken from every vector.
        tokens: `[token, width]`: those of all key elements, at length 1.
        shares: `[token, element]`: each token's weight in its element.
        usual: `[token]`: its best cosine in the median answer. Only more than that counts.
    """

    centre: np.ndarray
    tokens: np.ndarray
    shares: np.ndarray
    usual: np.ndarray

    @classmethod
    def fit(
        cls,
        backbone: text.Backbone,
        elements: Sequence[str],
        encoded: text.EncodedAnswers,
        rows: np.ndarray,
    ) -> Self:
        """`rows` are answers to this question. They need no marks."""
        read = text.encode(backbone, list(elements), shape=encoded.shape)
        each = list(token_vectors(backbone, read, range(len(elements))))
        answers = list(token_vectors(backbone, encoded, rows[:: len(rows) // _MOST_ANSWERS + 1]))
        centre = np.concatenate(answers).sum(0) / max(sum(map(len, answers)), 1)
        lengths = np.array(list(map(len, each)))
        shares = np.repeat(np.diag(1 / lengths.clip(min=1)), lengths, axis=0).astype(np.float32)
        rubric = cls(centre, _unit(np.concatenate(each) - centre), shares, np.zeros(len(shares)))
        best = [rubric.cosines(answer).max(0, initial=0) for answer in answers]
        return rubric._replace(usual=np.median(best, axis=0))

    def cosines(self, answer: np.ndarray) -> np.ndarray:
        """`[answer's token, rubric's token]`, from one of `token_vectors`."""
        return _unit(answer - self.centre) @ self.tokens.T

    def matches(self, answers: Iterable[np.ndarray]) -> np.ndarray:
        """`[answer, element]`: 0 where it is covered no better than usual, and at most 1."""
        best = [self.cosines(answer).max(0, initial=0) for answer in answers]
        excess = np.reshape(best, (len(best), len(self.usual))) - self.usual
        return np.square(excess.clip(min=0)) @ self.shares


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)
