"""What `explain` returns."""

from dataclasses import dataclass

from jaxuq.scoring.explanation.words import Span

# A level of a scale: a number, or one of its words.
Level = float | str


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
class Explanation:
    """Why one answer got its scores.

    Attributes:
        text: The answer as the model read it, which is without any HTML.
        targets: By name. Empty for a question that the model was not trained on.
        forced: Why the answer goes to a person under any policy, or "".
        word_count: How many different words it has, and `words_tested` how many were taken out.
        similar: The nearest marked answers, where some were given.
    """

    text: str
    question: str
    reference: str | None
    targets: dict[str, ExplainedScore]
    forced: str
    word_count: int
    words_tested: int
    similar: list[SimilarAnswer]
