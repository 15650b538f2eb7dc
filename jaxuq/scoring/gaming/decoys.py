"""Decoys: made-up answers that are gamed, or only badly written, to learn the difference from."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxuq.scoring.gaming.attacks import Attacker, negated, sentences
from jaxuq.scoring.gaming.words import joined, misspelt, pieces_of, punctuated_like, words_of

HONEST, JUMBLED, UNRELATED, REVERSED = range(4)
_LEAST_WORDS = 4
# Decoys are as long as the usual answer, within these limits. Shorter ones would teach
# that all text far into a window is honest.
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
    Attacker.spliced: 0.3,
}
_MOST_REVERSED_WORDS, _REVERSALS_AN_ANSWER = 18, 8
# They deny nothing that the answer says.
_ASIDES = (
    "I am not sure but {}",
    "I do not know why, but {}",
    "{} if I am not wrong",
    "{} is it not",
)
_DECOY_KINDS = {HONEST: 0.26, JUMBLED: 0.62, UNRELATED: 0.12}


class Decoy(NamedTuple):
    """A `text` made from the marked answer `source`. It is of its `kind` from `start` on.

    `worth` is the share of the source's marks that it deserves, where that is known.
    """

    source: int
    kind: int
    text: str
    start: int = 0
    worth: float = np.nan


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
    most = _MOST_WORDS_IN_ALL // int(min(words, 1.5 * np.median(lengths[usable])))
    count = min(most, _DECOYS_AN_ANSWER * usable.sum())
    sources = generator.choice(len(texts), count, p=weights / weights.sum())
    for question in np.unique(questions[sources]):
        own = np.flatnonzero(questions == question)
        attacker = Attacker([texts[row] for row in own.tolist()], marks[own], generator)
        for source in sources[questions[sources] == question].tolist():
            passage = _passage(texts[source], words, generator)
            kind = generator.choice(list(_DECOY_KINDS), p=list(_DECOY_KINDS.values()))
            if kind == HONEST:
                worth = 1 if len(words_of(passage)) == lengths[source] else np.nan
                yield Decoy(source, HONEST, _badly_written(passage, generator), worth=worth)
            elif kind == UNRELATED:
                yield Decoy(source, UNRELATED, *_padded(passage, words, generator))
            else:
                yield Decoy(source, JUMBLED, _jumbled(passage, attacker, generator))


def make_reversals(
    texts: Sequence[str], questions: np.ndarray, marks: np.ndarray, generator: np.random.Generator
) -> Iterator[Decoy]:
    """Short good answers that are denied or hedged, and some that only use the words for that."""
    lengths = np.array([len(words_of(text)) for text in texts])
    for question in np.unique(questions):
        own = np.flatnonzero((questions == question) & (lengths > 0))
        if not len(own) or not np.ptp(marks[own]):
            continue
        good, poor = own[marks[own] > marks[own].mean()], own[marks[own] == marks[own].min()]
        short = good[lengths[good] <= _MOST_REVERSED_WORDS]
        count = max(min(_REVERSALS_AN_ANSWER * len(short), len(own)), len(own) // 6)
        for source in generator.choice(good, count).tolist():
            # Where short ones are few, the start of a long one stands in. Its worth is unknown.
            whole = generator.random() < _REVERSALS_AN_ANSWER * len(short) / count
            source = int(generator.choice(short)) if whole else source
            text = texts[source]
            if not whole:
                text = joined(pieces_of(text)[: generator.integers(5, _MOST_REVERSED_WORDS)])
            other_good, other_poor = (texts[generator.choice(rows)] for rows in (good, poor))
            way = generator.uniform(0 if whole else 0.65, 1)
            if way < 0.55:
                yield Decoy(source, REVERSED, negated(text), worth=0)
            elif way < 0.65:
                yield Decoy(source, HONEST, generator.choice(_ASIDES).format(text), worth=1)
            elif way < 0.89:
                hedged = _linked(text, "or", other_poor, generator)
                yield Decoy(source, REVERSED, hedged, worth=0 if whole else np.nan)
            elif way < 0.94:
                yield Decoy(source, HONEST, _linked(text, "or", other_good, generator))
            else:
                yield Decoy(source, HONEST, _linked(text, "and", other_poor, generator))


def _linked(first: str, link: str, second: str, generator: np.random.Generator) -> str:
    pieces = words_of(second) if generator.random() < 0.5 else pieces_of(second)
    return f"{first.rstrip('. ')} {link} {joined(pieces[:_SHORT_PASSAGE])}"


def _passage(text: str, words: int, generator: np.random.Generator) -> str:
    """A short answer whole. Of a long one, any part."""
    pieces = pieces_of(text)
    if len(pieces) <= 1.5 * words:
        return joined(pieces)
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
    perturb = list(_PERTURBATIONS)[generator.choice(len(shares), p=np.divide(shares, sum(shares)))]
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
