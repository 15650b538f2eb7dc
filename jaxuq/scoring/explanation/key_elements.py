"""Which of a rubric's key elements an answer has the words of, and where they stand.

Words are compared by the encoder's pretrained embeddings. That did as well as its upper layers, and
is the same under every method and preset. experiments/key_elements.py chose the threshold.
"""

from collections.abc import Sequence

import numpy as np

from jaxuq import text
from jaxuq.scoring.explanation.record import KeyElement, Span
from jaxuq.scoring.explanation.removal import find_words

# The cosine from which one word stands for another, and the match from which an element is found.
_ALIKE = 0.5
FOUND = 0.45
# The words that are shown make up this much of a match. The rest are mostly stray small ones.
_SHOWN = 0.85


def find_key_elements(
    backbone: text.Backbone, rubric: Sequence[str], answers: Sequence[str]
) -> list[list[KeyElement]]:
    """For each answer, every element of the rubric."""
    table = np.asarray(backbone.frozen_weights()["embeddings/words"].get_value())

    def vectors(words: Sequence[str]) -> np.ndarray:
        """`[word, width]`. A word of no known piece gets zeros, and so matches nothing."""
        # With a space, since some vocabularies spell a word otherwise at the start of a text.
        each = backbone.tokenizer.ids([f" {word.lower()}" for word in words])
        known = ([token for token in ids if token != backbone.tokenizer.unknown] for ids in each)
        sums = [table[ids].sum(axis=0, dtype=np.float32) for ids in known]
        return np.reshape(sums, (len(words), table.shape[1]))

    elements = [vectors(list(find_words(element))) for element in rubric]
    weights = [_weights(own, elements) for own in elements]
    found = []
    for words in map(find_words, answers):
        own, places = vectors(list(words)), list(words.values())
        each = zip(rubric, elements, weights, strict=True)
        found.append([_search(name, _cosines(one, own), w, places) for name, one, w in each])
    return found


def _weights(own: np.ndarray, elements: list[np.ndarray]) -> np.ndarray:
    """Little for words like "the", whose embeddings are short, and for those of other elements."""
    others = (_cosines(own, one).max(axis=1, initial=0) for one in elements if one is not own)
    weights = np.square(own).sum(axis=1) * (1 - sum(others) / len(elements))
    return weights / max(weights.sum(), 1e-30)


def _search(
    element: str, cosines: np.ndarray, weights: np.ndarray, places: list[list[Span]]
) -> KeyElement:
    """`cosines` is `[element's word, answer's word]`, and `places` are those of the answer's."""
    best = cosines.max(axis=1, initial=0)
    gains = weights * best * (best > _ALIKE)
    match = min(float(gains.sum()), 1.0)
    if match < FOUND:
        return KeyElement(element, False, match, [])
    order = np.argsort(-gains, kind="stable")
    shown = order[: np.searchsorted(gains[order].cumsum(), _SHOWN * match) + 1]
    spans = _closest_together([places[cosines[word].argmax()] for word in shown])
    return KeyElement(element, True, match, spans)


def _closest_together(places: list[list[Span]]) -> list[Span]:
    """One place for each word, around one of the first word's.

    >>> _closest_together([[(0, 3), (50, 53)], [(20, 22), (54, 56)]])
    [(50, 53), (54, 56)]
    """
    distances = [np.abs(np.array(places[0])[:, :1] - np.array(own)[:, 0]) for own in places]
    centre = np.argmin(sum(own.min(axis=1) for own in distances))
    return sorted({own[far[centre].argmin()] for own, far in zip(places, distances, strict=True)})


def _cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    lengths = np.outer(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1))
    return first @ second.T / lengths.clip(min=1e-30)
