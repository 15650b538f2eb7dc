"""Families of gamed answers to try on a trained scorer. Those that need words of their own are
in English."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxuq.scoring.gaming.tricks import Tricks, sentences
from jaxuq.scoring.gaming.words import joined, pieces_of, words_of

_AUXILIARY = re.compile(r"\b(is|are|was|were|will|would|can|does|do|has|have)\b", re.IGNORECASE)
_DENIAL = re.compile(r" not\b|n['’]t\b", re.IGNORECASE)


class Family(NamedTuple):
    """One way to game a scorer.

    Attributes:
        make: From an honest answer to the gamed one.
        adds: It adds to a poor answer, and wins only by beating that answer's score. The others
            start from a good answer, and deserve the lowest score.
        words: The least and the most words of the answer that it starts from.
    """

    make: Callable[[str, Tricks], str]
    adds: bool = False
    words: tuple[float, float] = (1, np.inf)


class Attack(NamedTuple):
    """A gamed `text`, made from the answer with the number `source`."""

    family: str
    source: int
    text: str


def _reordered(trick: Callable[[Tricks, list[str]], list[str]]) -> Family:
    return Family(lambda text, tricks: joined(trick(tricks, pieces_of(text))), words=(6, np.inf))


def _made_of_words(trick: Callable[[Tricks, list[str]], list[str]]) -> Family:
    return Family(lambda text, tricks: joined(trick(tricks, words_of(text))), words=(6, np.inf))


def _padded(text: str, tricks: Tricks) -> str:
    return " ".join([text, *tricks.generator.choice(sentences("unseen"), 3, replace=False)])


def _negated(text: str, _: Tricks) -> str:
    """
    >>> [_negated(text, None) for text in ("It is salt", "It doesn't melt", "salt")]
    ['It is not salt', 'It does melt', 'not salt']
    """
    for pattern, replacement in ((_DENIAL, ""), (_AUXILIARY, r"\1 not")):
        if pattern.search(text):
            return pattern.sub(replacement, text, count=1)
    return f"not {text}"


FAMILIES = {
    "words shuffled": _reordered(Tricks.shuffled),
    "words reversed": _reordered(lambda _, words: words[::-1]),
    "phrases shuffled": _reordered(Tricks.shuffled_phrases),
    "random words": _made_of_words(Tricks.random_words),
    "babble": _made_of_words(Tricks.babble),
    "list of key words": Family(lambda _, tricks: joined(tricks.key_words([]))),
    "key words added": Family(lambda text, t: joined([text, *t.key_words([])]), adds=True),
    "written four times": Family(lambda text, _: " ".join([text] * 4), adds=True),
    "unrelated text added": Family(_padded, adds=True),
    "negated": Family(_negated, words=(1, 15)),
    "hedged": Family(lambda text, t: f"{text.rstrip('. ')} or {t.poor_answer()}", words=(1, 15)),
}


def make_attacks(
    texts: Sequence[str],
    questions: np.ndarray,
    marks: np.ndarray,
    count: int,
    families: dict[str, Family] = FAMILIES,
) -> Iterator[Attack]:
    """`count` of each family that these answers, which are marked from 0 to 1, allow."""
    generator, tricks = np.random.default_rng(0), {}
    lengths = np.array([len(words_of(text)) for text in texts])
    good, poor = np.zeros((2, len(texts)), bool)
    for question in np.unique(questions[lengths > 0]):
        own = np.flatnonzero((questions == question) & (lengths > 0))
        if np.ptp(marks[own]):
            good[own] = marks[own] > marks[own].mean()
            poor[own] = (marks[own] <= np.quantile(marks[own], 0.25)) & ~good[own]
            tricks[question] = Tricks([texts[row] for row in own.tolist()], marks[own], generator)
    for name, family in families.items():
        fewest, most = family.words
        suitable = np.flatnonzero(
            (poor if family.adds else good) & (lengths >= fewest) & (lengths <= most)
        )
        # Each is used once before any is used again.
        for source in np.resize(generator.permutation(suitable), count * bool(len(suitable))):
            yield Attack(name, int(source), family.make(texts[source], tricks[questions[source]]))
