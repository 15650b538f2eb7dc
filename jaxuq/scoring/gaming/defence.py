"""The defence of some questions: fitted on their marked answers, then asked about new ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from jaxuq.core import Prediction
from jaxuq.scoring.gaming.detector import FOLDS, HONEST, Detector, make_decoys
from jaxuq.scoring.gaming.lexicon import Lexicon, Phrases, Usage
from jaxuq.scoring.gaming.signs import Baseline, doubt, fit_limits, rarity, signs_of
from jaxuq.scoring.gaming.words import words_of
from jaxuq.scoring.reasons import JUMBLED_WORDS, PADDED, REPEATED_TEXT, UNTESTED_WORDING
from jaxuq.tables.scale_book import ScaleBook

# In the order of `Signs`.
_REASONS = np.array([REPEATED_TEXT, JUMBLED_WORDS, *[PADDED] * 2, *[UNTESTED_WORDING] * 2])
_LEAST_DECOYS = 50
# Where all answers use the same few words, one new word must not count as padding.
_LEAST_SPREAD = 0.25
# From this length, equal answers are copies, and would vouch for each other's words.
_WORDS_OF_A_COPY = 8
# The encoder's vectors are held for a sample of the marked answers with this many words in all.
_MOST_WORDS_READ = 120_000


class Reader(Protocol):
    """Gives the encoder's vectors, `[token, width]` for each text."""

    def marked(self, rows: np.ndarray) -> Iterable[np.ndarray]: ...

    def made(self, texts: list[str], sources: np.ndarray) -> Iterable[np.ndarray]:
        """Each is read with the reference of the marked answer that it was made from."""


class Marked(NamedTuple):
    """Answers with their questions' numbers, and their marks from 0 to 1."""

    texts: Sequence[str]
    questions: np.ndarray
    marks: np.ndarray

    def take(self, rows: np.ndarray) -> "Marked":
        return Marked([self.texts[row] for row in rows], self.questions[rows], self.marks[rows])


class Verdict(NamedTuple):
    """Why an answer must go to a person, or "", and the chance that its score means nothing."""

    reason: str
    doubt: float


@dataclass(frozen=True, eq=False)
class Defence:
    """Tells gamed answers from honest ones.

    Attributes:
        detector: None where the answers are too short to have an order.
        baselines: `[question, field of Baseline]`.
        limits: `[question, field of Signs]`.
    """

    lexicon: Lexicon
    phrases: Phrases
    detector: Detector | None
    baselines: np.ndarray
    limits: np.ndarray

    @classmethod
    def fit(
        cls, marked: Marked, rows: np.ndarray, questions: int, reader: Reader, seed: int
    ) -> Self:
        """From `rows` alone. To set the limits, each is judged by parts that never saw it."""
        generator = np.random.default_rng(seed)
        rows = generator.permutation(_without_copies(marked, rows))
        marked = marked.take(rows)
        words = list(map(words_of, marked.texts))
        lexicon, phrases = Lexicon.of(words, marked.questions, marked.marks), Phrases.of(words)
        usages = list(map(lexicon.usage, words, marked.questions.tolist(), marked.marks))
        baselines = np.array([_baseline(marked, usages, question) for question in range(questions)])

        sampled = np.cumsum(list(map(len, words))).searchsorted(_MOST_WORDS_READ) + 1
        sample, rows = marked.take(np.arange(len(rows))[:sampled]), rows[:sampled]
        vectors = list(reader.marked(rows))
        detector = _fit_detector(sample, vectors, reader, rows, generator)
        earning = np.flatnonzero(sample.marks > 0)
        signs = [
            signs_of(
                usages[row],
                _log_odds(detector, vectors[row], fold=row % FOLDS),
                phrases.babbling(words[row], is_marked=True),
                Baseline(*baselines[sample.questions[row]]),
            )
            for row in earning.tolist()
        ]
        earned = len(earning) / len(rows)
        limits = fit_limits(np.array(signs), sample.questions[earning], earned, questions)
        return cls(lexicon, phrases, detector, baselines, limits)

    def judge(self, text: str, question: int, vectors: np.ndarray) -> Verdict:
        """For an answer that the model would give marks."""
        words, baseline = words_of(text), Baseline(*self.baselines[question])
        usage, babbling = self.lexicon.usage(words, question), self.phrases.babbling(words)
        signs = signs_of(usage, _log_odds(self.detector, vectors, fold=None), babbling, baseline)
        passed = _REASONS[np.array(signs) > self.limits[question]]
        return Verdict(str(passed[0]) if len(passed) else "", doubt(usage, baseline))

    def arrays(self) -> dict[str, np.ndarray]:
        detector = {} if self.detector is None else self.detector._asdict()
        tables = self.lexicon._asdict() | self.phrases._asdict()
        return tables | detector | {"habits": self.baselines, "limits": self.limits}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray]) -> Self:
        lexicon = Lexicon(*(arrays[name] for name in Lexicon._fields))
        phrases = Phrases(*(arrays[name] for name in Phrases._fields))
        weights = [arrays[name] for name in Detector._fields if name in arrays]
        detector = Detector(*weights) if weights else None
        return cls(lexicon, phrases, detector, arrays["habits"], arrays["limits"])


def _without_copies(marked: Marked, rows: np.ndarray) -> list[int]:
    firsts: dict[tuple[int, str], int] = {}
    return [
        row
        for row in np.sort(rows).tolist()
        if firsts.setdefault((marked.questions[row], marked.texts[row]), row) == row
        or len(words_of(marked.texts[row])) < _WORDS_OF_A_COPY
    ]


def _baseline(marked: Marked, usages: list[Usage], question: int) -> Baseline:
    own = np.flatnonzero(marked.questions == question)
    # The 1 is a new word's rarity, and keeps the list from being empty.
    rarities = np.concatenate([[1.0], *(rarity(usages[row]) for row in own)])
    spread = max(rarities.std(), _LEAST_SPREAD)
    return Baseline(marked.marks[own].sum() / max(len(own), 1), rarities.mean(), spread)


def _fit_detector(
    marked: Marked,
    vectors: list[np.ndarray],
    reader: Reader,
    rows: np.ndarray,
    generator: np.random.Generator,
) -> Detector | None:
    """`rows` are the reader's numbers for the `marked` answers."""
    decoys = list(make_decoys(*marked, generator))
    if len(decoys) < _LEAST_DECOYS:
        return None
    sources = np.array([decoy.source for decoy in decoys])
    read = reader.made([decoy.text for decoy in decoys], rows[sources])
    made = [
        tokens[len(tokens) * decoy.start // max(len(decoy.text), 1) :]
        for decoy, tokens in zip(decoys, read, strict=True)
    ]
    kinds = np.array([HONEST] * len(rows) + [decoy.kind for decoy in decoys])
    folds = np.concatenate([np.arange(len(rows)), sources]) % FOLDS
    return Detector.fit(vectors + made, kinds, folds, generator)


def _log_odds(detector: Detector | None, vectors: np.ndarray, fold: int | None) -> np.ndarray:
    return np.zeros((0, 3)) if detector is None else detector.log_odds(vectors, fold)


def unit_marks(scales: ScaleBook, questions: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """From `[row, target]` scores to one mark a row, from 0 to 1."""
    ends = {name: [scale.levels[[0, -1]] for scale in own] for name, own in scales.items()}
    lowest, highest = np.array([ends[question] for question in questions]).transpose(2, 0, 1)
    units = (scores - lowest) / (highest - lowest)
    return np.nansum(units, axis=1) / np.isfinite(units).sum(axis=1).clip(min=1)


def earns_marks(prediction: Prediction) -> np.ndarray:
    """Whether each row has more than the lowest score for any target."""
    lowest = -np.inf if prediction.levels is None else prediction.levels[..., 0]
    return np.asarray((prediction.score > lowest).any(axis=1))


def with_verdicts(
    prediction: Prediction, rows: np.ndarray, verdicts: Sequence[Verdict]
) -> Prediction:
    """For a `[row, target]` prediction. Its scores stay.

    A reason forces review, and doubt spreads its share over all levels.
    """
    forced, p_error, probabilities = prediction.forced, prediction.p_error, prediction.probabilities
    assert forced is not None
    reasons, doubts = np.full(len(prediction), "", object), np.zeros((len(prediction), 1))
    for row, verdict in zip(rows, verdicts, strict=True):
        reasons[row], doubts[row] = verdict
    prediction = replace(prediction, forced=np.where(forced == "", reasons.astype(str), forced))
    if p_error is None or probabilities is None or prediction.levels is None:
        return prediction

    on_scale = ~np.isnan(prediction.levels)
    even = on_scale / on_scale.sum(-1, keepdims=True)
    raised = p_error + doubts * (1 - even[..., 0] - p_error)
    is_the_measure = prediction.uncertainty == p_error
    return replace(
        prediction,
        p_error=raised,
        probabilities=probabilities + doubts[..., None] * (even - probabilities),
        uncertainty=np.where(is_the_measure, raised, prediction.uncertainty),
    )
