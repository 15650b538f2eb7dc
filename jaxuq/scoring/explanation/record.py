"""What `explain` returns, and how the table and the page write its numbers and caveats."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from jaxuq.scoring.reasons import EMPTY, UNSEEN_QUESTION

Span = tuple[int, int]
# A level of a scale: a number, or one of its words.
Level = float | str
# In characters. A longer stretch between two of a key element's words is left out of a quotation.
_LONGEST_GAP = 40


@dataclass(frozen=True)
class WordEffect:
    """One word, taken out wherever it stands.

    Attributes:
        spans: Where it starts and ends in the explanation's `text`.
        effect: The mean score with it, less that without it. Above 0, the word raised the score.
        score_without: The score that the answer gets without it.
    """

    word: str
    spans: list[Span]
    effect: float
    score_without: Level


@dataclass(frozen=True)
class ExplainedScore:
    """One target's score.

    Attributes:
        mean: The score before rounding. A scale's words count as 0, 1, 2 and so on.
        probabilities: For each level, the chance that a marker would give it.
        words: Those that moved the score most, either way, the largest effect first.
    """

    score: Level
    mean: float
    probabilities: dict[Level, float]
    words: list[WordEffect]

    @property
    def raised_by(self) -> list[WordEffect]:
        return [word for word in self.words if word.effect > 0]

    @property
    def lowered_by(self) -> list[WordEffect]:
        return [word for word in self.words if word.effect < 0]


@dataclass(frozen=True)
class SimilarAnswer:
    """A marked answer to the same question.

    Attributes:
        rows: Its positions among the marked answers: several, if others got the same for it.
        scores: What people gave it, by target.
        similarity: Of the wording, from 0 to 1.
    """

    text: str
    rows: list[int]
    scores: dict[str, Level]
    similarity: float


@dataclass(frozen=True)
class KeyElement:
    """One line of the question's rubric. It is looked for by its wording, not by its meaning.

    Attributes:
        match: From 0 to 1: how much of its wording the answer has, in the same or similar words.
        spans: Where the main ones stand in the explanation's `text`, if it was found.
    """

    text: str
    found: bool
    match: float
    spans: list[Span]


@dataclass(frozen=True)
class Explanation:
    """Why one answer got its scores.

    Attributes:
        text: The answer as the model read it, which is without any HTML.
        targets: By name. Empty for a question that the model was not trained on.
        forced: Why the answer goes to a person under any policy, or "".
        word_count: How many different words it has, and `words_tested` how many were taken out.
        similar: The nearest marked answers, where some were given.
        key_elements: All those of the question's rubric, in order, if the model has one.
    """

    text: str
    question: str
    reference: str | None
    targets: dict[str, ExplainedScore]
    forced: str
    word_count: int
    words_tested: int
    similar: list[SimilarAnswer]
    key_elements: list[KeyElement] = field(default_factory=list)


def level_text(level: Level) -> str:
    """
    >>> level_text(2.0), level_text(2 / 3), level_text("good")
    ('2', '0.66667', 'good')
    """
    return level if isinstance(level, str) else f"{level:z.5g}"


def effect_text(effect: float) -> str:
    """
    >>> effect_text(0.4249), effect_text(-0.0012)
    ('+0.42', '-0.001')
    """
    return f"{effect:+.2f}" if abs(effect) >= 0.005 else f"{effect:+.1g}"


def quotation(text: str, spans: list[Span]) -> list[tuple[str, bool]]:
    """The text from the first span to the last, in pieces that are a span or lie between two.

    >>> quotation("It uses much energy.", [(3, 7), (13, 19)])
    [('uses', True), (' much ', False), ('energy', True)]
    """
    pieces = [(text[slice(*span)], True) for span in spans[:1]]
    for (_, done), (start, end) in pairwise(spans):
        between = re.sub(r"\s+", " ", text[done:start]) if start - done <= _LONGEST_GAP else " … "
        pieces += [(between, False), (text[start:end], True)]
    return pieces


def review_note(explanation: Explanation) -> str:
    """Why the machine's score must not stand, or ""."""
    if explanation.forced == UNSEEN_QUESTION:
        return "The model was not trained on this question, so it gives no score."
    if explanation.forced == EMPTY:
        return "The answer is empty, so it always goes to a person."
    if explanation.forced:
        return (
            f"This answer always goes to a person ({explanation.forced}). The model's score and "
            "chances should not be relied on."
        )
    return ""


def coverage_note(explanation: Explanation) -> str:
    """That some words were not tested, or ""."""
    if explanation.words_tested == explanation.word_count:
        return ""
    return (
        f"Only the {explanation.words_tested:,} most promising of its "
        f"{explanation.word_count:,} different words were tested; a higher --effort tests more."
    )
