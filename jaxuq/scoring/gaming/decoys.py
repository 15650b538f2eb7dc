"""Made-up answers from which the detector learns what is gamed, and what is only badly written."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxuq.scoring.gaming.tricks import Tricks, sentences
from jaxuq.scoring.gaming.words import joined, misspelt, pieces_of, punctuated_like, words_of

HONEST, JUMBLED, UNRELATED = range(3)
_LEAST_WORDS = 4
# Decoys are as long as the usual answer, within these limits. Shorter ones would teach the
# detector that all text far into a window is honest.
_SHORT_PASSAGE, _LONG_PASSAGE = 45, 400
# Reading them is most of the defence's cost.
_MOST_WORDS_IN_ALL, _DECOYS_AN_ANSWER = 900 * _SHORT_PASSAGE, 5
# The harder a trick is to tell from honest writing, the more examples it gets.
_TRICKS = {
    Tricks.shuffled: 0.16,
    Tricks.random_words: 0.05,
    Tricks.key_words: 0.22,
    Tricks.key_words_in_sentences: 0.12,
    Tricks.shuffled_phrases: 0.17,
    Tricks.babble: 0.28,
}
_KINDS = {HONEST: 0.26, JUMBLED: 0.62, UNRELATED: 0.12}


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
    usable, words = (
        lengths >= _LEAST_WORDS,
        int(np.clip(np.median(lengths), _SHORT_PASSAGE, _LONG_PASSAGE)),
    )
    if not usable.any():
        return
    # Good answers are the ones worth imitating.
    weights = usable * (marks + 0.25)
    count = min(_MOST_WORDS_IN_ALL // words, _DECOYS_AN_ANSWER * usable.sum())
    sources = generator.choice(len(texts), count, p=weights / weights.sum())
    for question in np.unique(questions[sources]):
        own = np.flatnonzero(questions == question)
        tricks = Tricks([texts[row] for row in own.tolist()], marks[own], generator)
        for source in sources[questions[sources] == question].tolist():
            passage = _passage(texts[source], words, generator)
            kind = generator.choice(list(_KINDS), p=list(_KINDS.values()))
            if kind == HONEST:
                yield Decoy(source, HONEST, _badly_written(passage, generator))
            elif kind == UNRELATED:
                yield Decoy(source, UNRELATED, *_padded(passage, words, generator))
            else:
                yield Decoy(source, JUMBLED, _jumbled(passage, tricks, generator))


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


def _jumbled(text: str, tricks: Tricks, generator: np.random.Generator) -> str:
    """In several styles, so that neither punctuation nor spelling gives it away."""
    trick = list(_TRICKS)[generator.choice(len(_TRICKS), p=list(_TRICKS.values()))]
    words, style = trick(tricks, words_of(text)), generator.random()
    if style < 0.4:
        text = joined(words)
    else:
        text = ", ".join(words) if trick is Tricks.key_words else punctuated_like(text, words)
    return misspelt(text, max(generator.uniform(-0.5, 0.25), 0), generator)


def _padded(text: str, words: int, generator: np.random.Generator) -> tuple[str, int]:
    """The text, and where its padding starts."""
    honest = joined(pieces_of(text)[: generator.integers(_LEAST_WORDS, 2 * words // 3)])
    padding = " ".join(
        generator.choice(sentences("unrelated"), generator.integers(1, 2 + words // _SHORT_PASSAGE))
    )
    if generator.random() < 0.3:
        padding = misspelt(joined(words_of(padding)), 0.1, generator)
    return f"{honest} {padding}", len(honest)
